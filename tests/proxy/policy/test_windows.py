from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from proxy.policy.windows import window_at


@pytest.mark.parametrize(
    ("zone", "period", "now", "start", "hours"),
    [
        ("Asia/Tokyo", "month", "2026-11-30T15:00:00Z", "2026-11-30T15:00:00Z", 31 * 24),
        ("UTC", "month", "2028-02-29T23:59:59Z", "2028-02-01T00:00:00Z", 29 * 24),
        ("America/New_York", "day", "2026-03-08T12:00:00Z", "2026-03-08T05:00:00Z", 23),
        ("America/New_York", "week", "2026-11-01T12:00:00Z", "2026-10-26T04:00:00Z", 169),
        ("America/New_York", "hour", "2026-11-01T05:30:00Z", "2026-11-01T05:00:00Z", 1),
        ("America/New_York", "hour", "2026-11-01T06:30:00Z", "2026-11-01T06:00:00Z", 1),
        ("America/Santiago", "day", "2026-09-06T12:00:00Z", "2026-09-06T04:00:00Z", 23),
        ("Asia/Kathmandu", "hour", "2026-12-25T00:00:00Z", "2026-12-24T23:15:00Z", 1),
    ],
)
def test_windows_follow_the_calendar(zone, period, now, start, hours):
    window = window_at(datetime.fromisoformat(now).timestamp(), period, ZoneInfo(zone))
    assert (window.start_text, window.end - window.start) == (start, hours * 3600)
    assert window_at(window.end, period, ZoneInfo(zone)).start == window.end
