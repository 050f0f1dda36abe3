"""The pieces that panels' SQL is made of."""

HOUR_S, DAY_S = 3600, 86400
OTHER, NONE = "(other)", "(none)"
SERIES = 7
"""A chart names this many, and the rest are one."""

_FINE_S = 3 * HOUR_S
_STEPS = (
    (_FINE_S, 60, "toStartOfMinute({at}, zone)"),
    (30 * HOUR_S, 900, "toStartOfFifteenMinutes({at}, zone)"),
    (8 * DAY_S, HOUR_S, "toStartOfHour({at}, zone)"),
)
"""Up to each length of range: the length of a chart's step, and its start. Then it is a day."""

RANGE = "WITH @since AS t0, @until AS t1, @zone AS zone"
RECORDS = "requests WHERE requests.time >= t0 AND requests.time < t1 AND @filters"
PAID = "billing != 'subscription'"
REQUESTS = (
    "multiIf(@any_model AND @any_upstream, requests, @any_model, requests_by_upstream, "
    "@any_upstream, requests_by_model, requests_by_target)"
)
"""In `lines`, what counts each request once."""


def step_s(range_s: int) -> int:
    return next((step for longest, step, _ in _STEPS if range_s <= longest), DAY_S)


def slot(at: str) -> str:
    """The start of the chart's step that has this time."""
    cases = "".join(f"t1 - t0 <= {longest}, {start}, " for longest, _, start in _STEPS)
    return f"toDateTime(multiIf({cases}toStartOfDay({{at}}, zone)), 'UTC')".format(at=at)


def lines(columns: str, where: str = PAID, since: str = "t0", until: str = "t1") -> str:
    """A table of spend, whose time is `at`. Whole quarter hours come from the rollups, and the
    ragged ends from the records."""
    first = f"toStartOfFifteenMinutes({since} + 899)"
    last = f"if(@can_roll_up AND {until} - ({since}) > {_FINE_S}, "
    last += f"toStartOfFifteenMinutes({until}), {first})"
    return f"""(
  SELECT bucket AS at, {columns} FROM _spend_rollups
  WHERE bucket >= {first} AND bucket < {last} AND {where} AND @rollup_filters
  UNION ALL
  SELECT toDateTime(time, 'UTC') AS at, {columns} FROM _spend_lines
  WHERE time >= {since} AND time < {until} AND (time < {first} OR time >= {last})
    AND {where} AND @filters
)"""


def top_series(source: str, value: str, rank: str | None = None) -> str:
    """`source` has `at` and `label`. The labels that aren't among the top by `rank` are one."""
    return f"""{RANGE}
SELECT {slot("at")} AS time, name, {value} AS value FROM (
  SELECT *, multiIf(label NOT IN (
    SELECT label FROM {source} GROUP BY label ORDER BY {rank or value} DESC, label LIMIT {SERIES}
  ), '{OTHER}', label = '', '{NONE}', CAST(label AS String)) AS name FROM {source}
) GROUP BY time, name ORDER BY time, name"""


def share(part: str, whole: str) -> str:
    """Null of nothing."""
    return f"toFloat64({part}) / nullIf(toFloat64({whole}), 0)"
