"""What is remembered between requests has a bound, and anatomy loses no nano-dollar."""

import tracemalloc
from array import array

from hypothesis import given
from hypothesis import strategies as st

from proxy.insights import conversations, loops
from proxy.insights.anatomy import anatomy, scaled_parts
from proxy.insights.conversations import Conversations, Turn

PARTS = st.sampled_from(["tools", "system", "history", "tool_results", "last_turn"])


def _turn(number, length):
    hashes = dict.fromkeys(("account", "tools", "tools_unordered", "system"), hash(str(number)))
    tokens = dict.fromkeys(("input_tokens", "read_tokens", "written_tokens"), 9999 + number)
    messages = array("Q", range(number, number + length))
    return Turn(
        time=number / 2,
        model=f"m{number}",
        messages=messages,
        has_marker=False,
        lifetime_s=1,
        **hashes,
        **tokens,
    )


def test_conversations_stay_within_their_bytes(monkeypatch):
    monkeypatch.setattr(conversations, "MAX_BYTES", 2**20)
    kept = Conversations()
    tracemalloc.start()
    try:
        for number in range(8000):
            kept.add(
                number % 4000,
                number % 3 == 0,
                _turn(number, 1 + number % 7 * (number // 4000) * 99),
                None,
            )
        assert tracemalloc.get_traced_memory()[1] < 1.2 * 2**20
    finally:
        tracemalloc.stop()
    assert len(kept) > 50


def test_the_oldest_repeat_is_forgotten_first(monkeypatch):
    monkeypatch.setattr(loops, "MAX_REMEMBERED", 2)
    repeats = loops.Repeats()
    for request in (1, 2, 1, 3):
        repeats.note(request, repeats.before(request, 0), 0)
    assert [repeats.before(request, 0) for request in (1, 2, 3)] == [2, 0, 1]
    assert repeats.before(1, loops.REPEAT_GAP_S + 1) == 0


@given(
    st.dictionaries(PARTS, st.integers(1, 10**6), min_size=1),
    st.integers(1, 10**6),
    st.integers(0, 10**6),
    st.dictionaries(
        st.sampled_from(["input", "cache_read", "cache_write"]), st.integers(0, 10**10)
    ),
)
def test_parts_add_up(counted, billed, cached, kinds):
    costs = anatomy(counted, billed, cached, kinds)
    assert (sum(costs.values()), min(costs.values()) >= 0) == (sum(kinds.values()), True)
    assert sum(scaled_parts(counted, billed).values()) == billed


def test_a_cache_makes_the_start_of_a_prompt_cheap():
    counted = {"system": 10, "tools": 10, "history": 15, "tool_results": 5, "last_turn": 10}
    costs = anatomy(counted, 100, 60, {"cache_read": 60, "input": 400, "output": 9})
    assert costs == {
        "tools": 20,
        "system": 20,
        "history": 165,
        "tool_results": 55,
        "last_turn": 200,
    }
