"""Exceptions that a user can cause. The command line prints them without a traceback."""

from egoview.core.formatting import escape_control_characters


class EgoviewError(Exception):
    """Base class of the errors that the user can fix."""

    def __str__(self) -> str:
        """Return the message, in which file names and labels cannot control a terminal."""
        return escape_control_characters(super().__str__(), allowed="\n")


class DataError(EgoviewError, ValueError):
    """A file or directory cannot be used. The message gives its path and the cause."""


class UnrecognizedDataError(DataError):
    """The files are in no known format of a world or of recordings."""


class EmptySplitError(DataError):
    """The requested split of the dataset is empty."""


class UsageError(EgoviewError, ValueError):
    """A setting, argument or action is invalid."""


class TrainingError(EgoviewError, RuntimeError):
    """Training cannot continue."""
