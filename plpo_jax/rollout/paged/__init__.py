"""The JAX sampler's engine. The host plans each pass over a flat list of tokens, and the devices run it.

`session` is the loop. On the host, `branches` holds the groups as trees, `pages` their keys and values, `drafts`
guesses their next tokens, and `planning` fills a pass within the `sizes`. On the devices are `programs` and `tiles`.
"""

__all__: list[str] = []
