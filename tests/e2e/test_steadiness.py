"""Hostile callers and upstreams. How quickly each is dealt with is measured in bench/abuse.py."""

import contextlib
import re
import socket
from decimal import Decimal
from pathlib import Path

import pytest

from tests.harness import answers
from tests.harness.answers import CHAT
from tests.harness.process import ADMIN_TOKEN, eventually

CONFIG = 'budgets = [{ name = "all", usd = 1000, window = "total" }]'
PATH = CHAT.request()[0]
_START = b'{"model":"gpt-4o","messages":[{"role":"user","content":"Hi"}'


@pytest.mark.parametrize(
    ("rest", "status", "cause"),
    [
        pytest.param(b",{}" * 10**6 + b"]}", 413, "1,000,000 values", id="values"),
        pytest.param(
            b"]" + b"".join(b',"%d":0' % n for n in range(1000)) + b"}",
            400,
            "over 1,000 fields",
            id="fields",
        ),
        pytest.param(b"]" + b',"x":0' * 5000 + b"}", 400, "repeats", id="one field"),
        pytest.param(b"," + b"[" * 10**5 + b"]" * 10**5 + b"]}", 400, "JSON", id="nesting"),
    ],
)
def test_a_body_past_a_limit_is_refused_with_the_cause(configured, provider, rest, status, cause):
    answer = configured.send(PATH, _START + rest)
    assert (answer.status, provider.seen) == (status, [])
    assert cause in answer.json["error"]["message"]


@pytest.mark.parametrize("letter", [b" ", b"a", b"\xff"])
def test_a_million_of_one_byte_is_relayed_and_counted(configured, provider, letter):
    body = _START.replace(b"Hi", letter * 10**6) + b"]}"
    answer, record = configured.call(PATH, body)
    assert (answer.status, provider.last.body == body) == (200, True)
    assert 5000 < record["counted_input_tokens"] <= 10**6


def test_an_endless_line_is_passed_on_and_estimated(configured, provider):
    steps = [CHAT.stream()[1], b"data: ", *[b"x" * 2**20] * 70]
    provider.reply(steps)
    answer, record = configured.call(*CHAT.request(stream=True))
    assert answer.body == b"".join(steps)
    assert record["usage_source"] == "estimated"


def test_callers_that_stall_or_never_read_hold_up_nobody(configured, provider):
    head = f"POST {PATH} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999\r\n\r\n{{".encode()
    stalled = [socket.create_connection(("127.0.0.1", configured.port)) for _ in range(100)]
    for number, each in enumerate(stalled):
        each.sendall(head if number % 2 else head[:30])
    provider.reply(CHAT.stream(words=["x" * 10**4] * 3000))
    stalled.append(configured.open(*CHAT.request(stream=True)))
    eventually(lambda: configured.ready()["proxy"]["in_flight"] == 51 and provider.seen)
    assert configured.send(*CHAT.request()).status == 200
    for each in stalled:
        each.close()
    eventually(lambda: configured.ready()["proxy"]["in_flight"] == 0)
    assert configured.budget("all")["held"] == 0


def test_callers_that_stall_or_never_read_are_cut_off(new_proxy, provider):
    upstream = 'upstreams.openai = { base_url = "PROVIDER/v1", timeout_s = 1 }'
    proxy = new_proxy(f"caller_timeout_s = 1\n{CONFIG}\n{upstream}").start()
    head = f"POST {PATH} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999\r\n\r\n{{".encode()
    for sent, heard in ((b"", b""), (head[:30], b""), (head, b"HTTP/1.1 408")):
        with socket.create_connection(("127.0.0.1", proxy.port), timeout=30) as caller:
            caller.sendall(sent)
            assert caller.recv(12) == heard
    provider.reply(CHAT.stream(words=["x" * 10**4] * 3000))
    with contextlib.closing(proxy.open(*CHAT.request(stream=True))):
        deaf, stalled = proxy.wait_for_records(2)
    assert (stalled["status"], stalled["error"]) == (408, "request_timeout")
    assert (deaf["error"], deaf["usage_source"]) == ("request_timeout", "estimated")
    assert proxy.budget("all")["held"] == 0
    provider.reply(CHAT.stream()[:2] + [b": ping\n\n", 0.4] * 4 + CHAT.stream()[2:])
    assert proxy.call(*CHAT.request(stream=True))[1]["outcome"] == "ok"


def test_endless_names_of_models_raise_few_alerts_and_few_labels(new_proxy, provider):
    proxy = new_proxy().start()
    for number in range(300):
        path, body = CHAT.request()
        assert proxy.send(path, body | {"model": f"made-up-{number}"}).status == 200
    assert proxy.log.count("has no price") == 100
    metrics = proxy.send("/metrics", None, {"Authorization": f"Bearer {ADMIN_TOKEN}"})
    assert len(set(re.findall(rb"made-up-\d+", metrics.body))) == 200


def test_a_clock_that_jumps_loses_no_spend(new_proxy, provider, tmp_path):
    (shift := tmp_path / "shift").touch()
    shifted = Path(answers.__file__).with_name("shifted")
    proxy = new_proxy(CONFIG, {"PYTHONPATH": str(shifted), "CLOCK_SHIFT": str(shift)}).start()
    records = []
    for days in (400, -400, 0):
        (new := tmp_path / "new").write_text(str(days * 86400))
        provider.reply(CHAT.whole(), after=lambda new=new: new.replace(shift))
        records.append(proxy.call(*CHAT.request())[1])
    assert {(r["outcome"], 0 <= r["duration_ms"] < 10**6) for r in records} == {("ok", True)}
    assert proxy.budget("all")["spent"] == sum(Decimal(r["cost_usd"]) for r in records) > 0
