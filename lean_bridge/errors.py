"""What can go wrong, apart from a proof being wrong."""


class BadInput(ValueError):
    """A file, a setting or an import that the user must correct. The message says how."""


class LeanFailure(RuntimeError):
    """Lean itself failed. This says nothing about the proof, so it must never become a reward."""
