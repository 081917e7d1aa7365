"""The one error that bad input raises, and the place in a file that it points to."""

from typing import NamedTuple


class Origin(NamedTuple):
    """Where something was written. Line 0 stands for the file as a whole."""

    file: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class InputError(Exception):
    """Bad or ambiguous input, or a host that lacks something. The message is for the user."""

    def __init__(self, cause: str, origin: Origin | None = None) -> None:
        super().__init__(f"{origin}: {cause}" if origin else cause)
        self.cause = cause
        self.origin = origin
