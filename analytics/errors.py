"""How the store fails. Each message is one line, fit to show to an operator."""


class StoreError(Exception):
    """ClickHouse could not be reached, or refused a statement."""


class NewerSchemaError(StoreError):
    """The data was written by a later release. Trying again won't help."""


class QueryError(ValueError):
    """A question that can't be asked: an unknown name, a bad date, a bad limit."""
