"""A Flax decoder, and its conversion from and to Hugging Face folders."""
