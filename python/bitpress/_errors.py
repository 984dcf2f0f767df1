class Error(Exception):
    """The input or the machine is at fault. `file` and `tensor` say where, or are empty."""

    def __init__(self, message: str, file: str = "", tensor: str = "") -> None:
        super().__init__(message)
        self.file = file
        self.tensor = tensor


class UsageError(Error, ValueError):
    """The request is wrong, whatever the input."""


class BitpressWarning(UserWarning):
    """What the command line prints as a warning."""
