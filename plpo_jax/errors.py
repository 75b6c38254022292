"""Errors whose message is all that a user needs."""


class UsageError(ValueError):
    """A file, a model or a setting that the user must correct."""


class RunStopped(RuntimeError):
    """A run cannot go on. Its last checkpoint is intact."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UsageError(message)
