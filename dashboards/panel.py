"""The shape of a panel and of a view."""

from string import Template
from typing import Literal, NamedTuple

from msgspec import Struct

Unit = Literal["text", "time", "request", "usd", "count", "share", "change", "ms", "rate"]
"""`request` is a record's id, `share` and `change` are fractions, and `rate` is tokens a second."""


class Column(Struct, frozen=True):
    name: str
    title: str
    unit: Unit = "text"
    bar: Literal["", "relative", "gauge"] = ""
    """Drawn beside the number: against the column's greatest value, or against 100%."""


class Panel(Struct, frozen=True, kw_only=True):
    """A `stat` has one row: its figure, then what explains it. `bars` and `lines` have the
    columns `time`, `name` and `value`."""

    id: str
    title: str
    description: str
    kind: Literal["stat", "bars", "lines", "table"]
    columns: tuple[Column, ...]
    width: int
    """Of 24."""
    sql: str
    names: str = ""
    """The filter that a series' name is a value of, if any."""


class View(Struct, frozen=True):
    id: str
    title: str
    panels: tuple[Panel, ...]


class Scope(NamedTuple):
    """The SQL that stands for each `@name` in a panel's."""

    since: str
    until: str
    zone: str
    filters: str
    """A test of a record, or of one of its lines."""
    rollup_filters: str
    can_roll_up: str
    """Whether rollups have all that the filters ask about."""
    any_model: str
    """Whether no filter is on the model."""
    any_upstream: str
    tag: str
    """The name of the tag to group by."""

    def fill(self, sql: str) -> str:
        return _Sql(sql).substitute(self._asdict())


class _Sql(Template):
    delimiter = "@"


def series(title: str, unit: Unit) -> tuple[Column, ...]:
    return Column("time", "Time", "time"), Column("name", "Name"), Column("value", title, unit)
