"""The one kind of error that the command line shows as a line of text, with no traceback."""


class Problem(Exception):
    """Something that the operator can put right. The message says what."""
