"""Hostile callers and upstreams. How quickly each is dealt with is measured in bench/abuse.py."""

import contextlib
import gzip
import re
import signal
import socket
import time
from decimal import Decimal
from pathlib import Path

import psutil
import pytest

from tests.harness import answers
from tests.harness.answers import CHAT
from tests.harness.process import ADMIN_TOKEN, eventually, free_port
from tests.harness.provider import BREAK

CONFIG = 'budgets = [{ name = "all", usd = 1000, window = "total" }]'
PATH = CHAT.request()[0]
_START = b'{"model":"gpt-4o","messages":[{"role":"user","content":"Hi"}'


@pytest.mark.parametrize(
    ("rest", "status", "cause"),
    [
        pytest.param(b",{}" * 10**6 + b"]}", 413, "1,000,000 values", id="values"),
        pytest.param((b"," + b"[" * 400 + b"]" * 400) * 3000 + b"]}", 413, "values", id="lists"),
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


def test_a_dense_body_that_runs_no_model_is_passed_on_unread(configured, provider):
    body = _START + b",{}" * 10**6 + b"]}"
    answer, record = configured.call("/v1/messages/count_tokens", body)
    assert (answer.status, provider.last.body == body) == (200, True)
    assert record["counted_input_tokens"] == 0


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


def test_stalls_in_uploads_and_admin_routes_are_the_callers(new_proxy):
    proxy = new_proxy("caller_timeout_s = 1").start()
    rest = f"Host: localhost\r\nAuthorization: Bearer {ADMIN_TOKEN}\r\nContent-Length: 99\r\n\r\n{{"
    for path in ("/v1/files", "/meterhouse/api/keys"):
        with socket.create_connection(("127.0.0.1", proxy.port), timeout=30) as caller:
            caller.sendall(f"POST {path} HTTP/1.1\r\n{rest}".encode())
            assert caller.recv(12) == b"HTTP/1.1 408"
    assert [record["error"] for record in proxy.wait_for_records(1)] == ["request_timeout"]
    with socket.create_connection(("127.0.0.1", proxy.port), timeout=30) as deaf:
        deaf.sendall(b"GET /meterhouse/chart.js HTTP/1.1\r\nHost: localhost\r\n\r\n" * 1500)
        assert deaf.recv(12) == b"HTTP/1.1 200"
        ours = deaf.getsockname()
        connections = psutil.Process(proxy.process.pid).net_connections
        eventually(lambda: ours not in [each.raddr for each in connections()])
    assert "ERROR" not in proxy.log


def test_a_caller_that_reads_slowly_gets_all_of_a_large_answer(new_proxy, provider):
    proxy = new_proxy('upstreams.openai = { base_url = "PROVIDER/v1", timeout_s = 3 }').start()
    whole = answers.encode(CHAT.whole(words=["x" * 30 * 10**6]))
    provider.reply(whole)
    with contextlib.closing(proxy.open(*CHAT.request())) as caller:
        answer, size = caller.getresponse(), 0
        while piece := answer.read(500_000):
            size += len(piece)
            time.sleep(0.1)
    assert size == len(whole)


def test_no_request_outlives_its_answer(new_proxy, provider):
    """A collection may be thousands of requests away, and each can have a body of 64 MB."""
    proxy = new_proxy(
        f"""
        max_body_mb = 1
        budgets = [{{ name = "none", match = {{ user = "poor" }}, usd = 0 }}]
        limits = [{{ name = "few", match = {{ user = "quick" }}, tpm = 1 }}]
        routes.two.targets = ["dead/gpt-4o", "openai/gpt-4o"]
        upstreams.dead.base_url = "http://127.0.0.1:{free_port()}/v1"
        """,
        {"PYTHONPATH": str(Path(answers.__file__).with_name("uncollected"))},
    ).start()
    path, body = CHAT.request()
    provider.reply([*CHAT.stream()[:3], BREAK])
    sent = [
        proxy.send(*CHAT.request(stream=True)),
        proxy.send(path, body | {"model": "two"}),
        proxy.send(path, body, {"x-meterhouse-user": "poor"}),
        proxy.send(path, body, {"x-meterhouse-user": "quick"}),
        proxy.send(path, gzip.compress(b" " * 2**21), {"Content-Encoding": "gzip"}),
        proxy.send(f"/dead{path}", body),
        proxy.send("/dead/v1/files", b"a file", {"Content-Type": "text/plain"}),
    ]
    assert [answer.status for answer in sent] == [200, 200, 429, 429, 413, 502, 502]
    provider.reply([*CHAT.stream()[:3], 30])
    with contextlib.closing(proxy.open(*CHAT.request(stream=True))) as caller:
        caller.getresponse().close()
    proxy.wait_for_records(len(sent) + 1)
    proxy.process.send_signal(signal.SIGUSR1)
    eventually((proxy.folder / "kept").exists)
    assert (proxy.folder / "kept").read_text() == "[]"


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
