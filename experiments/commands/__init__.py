"""One module per command: an `Options` dataclass, and `run`, which does the slow imports."""
