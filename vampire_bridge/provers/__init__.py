"""Vampire and E behind one protocol."""
