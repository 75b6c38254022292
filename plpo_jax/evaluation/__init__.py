"""Test-time search, and the figures that come from its attempts."""
