"""Safety rules flag or block, and never keep what they match."""

import json

import pytest

from tests.harness.answers import CHAT
from tests.harness.provider import usual_reply

CARD = "4242 4242 4242 4242"
CONFIG = """
[[safety]]
name = "strict"
match.user = "strict"
on = "both"
detect = ["credentials", "cards"]
action = "block"

[[safety]]
name = "watch"
match.user = "watched"
patterns = ['(?i)falcon', '(a+)+$']
"""


@pytest.fixture
def proxy(configured, provider):
    return configured


STRICT, WATCHED = ({"x-meterhouse-user": user} for user in ("strict", "watched"))


@pytest.mark.parametrize(
    "secret", [CARD, "378282246310005", "AKIA" + "A" * 16, "\\nsk-" + "a1" * 20]
)
def test_a_prompt_is_blocked(proxy, provider, dialect, secret):
    answer, record = proxy.call(*dialect.request(text=f"Use\n{secret}, please."), STRICT)
    assert (answer.error, record["flags"], provider.seen) == ((400, "blocked"), ["strict"], [])
    assert secret not in answer.body.decode() + json.dumps(record) + proxy.log


@pytest.mark.parametrize("text", ["4242 4242 4242 4241", "0.4242424242424242", "a task-force"])
def test_what_only_looks_like_a_secret_passes(proxy, text):
    assert proxy.call(*CHAT.request(text=text), STRICT)[1]["flags"] == []


def test_escapes_hide_nothing_and_other_callers_are_untouched(proxy):
    path, body = CHAT.request(text=CARD)
    escaped = json.dumps(body).replace("42", "\\u00342").encode()
    assert (proxy.send(path, escaped, STRICT).status, proxy.send(path, escaped).status) == (
        400,
        200,
    )


def test_a_flag_lets_the_call_through_and_no_pattern_is_slow(proxy):
    answer, record = proxy.call(*CHAT.request(text="FALCON " + "a" * 200_000 + "!"), WATCHED)
    assert (answer.status, record["flags"]) == (200, ["watch"])


def test_an_answer_is_blocked_but_a_stream_only_flagged(proxy, provider, dialect, stream):
    words = [*["Some words. "] * 300, *CARD, *[" More words."] * 300]
    provider.answer = lambda seen: usual_reply(seen, words=words)
    answer, record = proxy.call(*dialect.request(stream), STRICT)
    assert (answer.status, record["flags"]) == (200 if stream else 400, ["strict"])
    assert (b"More words" in answer.body, record["output_tokens"]) == (stream, 100)
