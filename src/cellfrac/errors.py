"""Errors that are meant for users. Each message names the cause and the remedy."""


class CellfracError(Exception):
    """A job cannot be done. The command line prints the message, with no traceback."""


class InputError(CellfracError, ValueError):
    """A file, object or option cannot be used as given."""


class LimitError(InputError):
    """Input is past a stated limit."""


class NotFoundError(InputError):
    """The store holds nothing of that name."""
