"""Errors whose text is written for the user: commands print them without a traceback."""

from os import PathLike


class UserError(Exception):
    """Something that the user can put right. Commands exit with status 2."""


class InputError(UserError):
    """A file that cannot be used, with the place and the cause."""

    def __init__(self, path: str | PathLike[str], line: int | None, cause: str) -> None:
        super().__init__(f"{path}:{line}: {cause}" if line else f"{path}: {cause}")
        self.path, self.line, self.cause = path, line, cause


class BadRequest(UserError):
    """An OTLP request that no retry will mend."""


class TooLarge(BadRequest):
    """A request past the size limit."""


class StoreUnavailable(UserError):
    """The store cannot be used just now. A sender still holds its spans and should try again."""
