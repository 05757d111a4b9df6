"""Failures that a user can act on. The command line prints their message and no traceback."""


class ChamlError(Exception):
    """A mistake in the input or the settings. The message names the cause and, where there is one, the remedy."""


class UnreadableError(ChamlError):
    """A file or its store failed, which says nothing of what the file holds."""
