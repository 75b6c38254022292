"""The papers' claims at a laptop's scale. The comparisons share a folder, and with it their model and runs."""
