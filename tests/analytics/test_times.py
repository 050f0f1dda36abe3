from datetime import UTC, datetime

import pytest

from analytics.errors import QueryError
from analytics.times import parse_moment, parse_zone

NOW = datetime(2026, 12, 2, 3, tzinfo=UTC)


@pytest.mark.parametrize(
    "text",
    [
        *("2026-12-01", "2026/12/1", "20261201", "2026-12", "1 DEC 2026", "December 1, 2026"),
        *("2026-11-30t15:00:00z", "2026-12-01T00:00:00 09:00", " 36H ", "yesterday"),
    ],
)
def test_spellings_of_one_moment(text):
    assert parse_moment("since", text, parse_zone("Asia/Tokyo"), NOW) == datetime(
        2026, 11, 30, 15, tzinfo=UTC
    )


@pytest.mark.parametrize("text", ["1/12/2026", "2026-13-01", "soon", "-1d"])
def test_what_is_doubtful_is_refused(text):
    with pytest.raises(QueryError, match="since"):
        parse_moment("since", text, UTC, NOW)
