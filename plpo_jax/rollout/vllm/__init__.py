"""Sampling on vLLM servers. The trainer talks to them over HTTP, and never imports vLLM."""
