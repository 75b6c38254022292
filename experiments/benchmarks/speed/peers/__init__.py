"""Each runs in its own environment, where of this project only `jobs` can be imported."""
