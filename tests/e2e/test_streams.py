"""Streams: timing, usage, breaks, hang-ups and backpressure."""

import json
import threading
import time

import pytest

from tests.harness import answers
from tests.harness.answers import CHAT, GEMINI, encode
from tests.harness.process import eventually
from tests.harness.provider import BREAK


def test_each_event_goes_out_before_the_next_comes_in(proxy, provider, dialect):
    events = [b": waiting\n", *dialect.stream()]
    gates = [threading.Event() for _ in events]
    provider.reply([step for pair in zip(events, gates, strict=True) for step in pair])
    connection = proxy.open(*dialect.request(stream=True))
    response = connection.getresponse()
    for event, gate in zip(events, gates, strict=True):
        assert response.read(len(event)) == event
        gate.set()
    assert response.read() == b""
    connection.close()
    record = proxy.record(response)
    assert 0 < record["first_token_ms"] < record["duration_ms"]
    assert (record["outcome"], record["cost_usd"]) == ("ok", dialect.usd)


@pytest.mark.parametrize(
    ("options", "edited"),
    [
        (b"", b',"stream_options":{"include_usage":true}'),
        (b', "stream_options": null', b', "stream_options": {"include_usage":true}'),
        (b',"stream_options":{ "x":1 }', b',"stream_options":{ "x":1,"include_usage":true }'),
        (b',"stream_options":{"include_usage":false}', b',"stream_options":{"include_usage":true}'),
    ],
)
def test_usage_is_asked_for_and_hidden(proxy, provider, options, edited):
    start, events = b'{"stream": true, "model":"gpt-4o", "messages":[]', CHAT.stream()
    provider.reply(events)
    answer, record = proxy.call("/v1/chat/completions", start + options + b" }")
    assert provider.last.body == start + edited + b" }"
    assert answer.body == b"".join(events[:-2] + events[-1:])
    assert answer.headers["x-meterhouse-edits"] == "include_usage"
    assert (record["usage_source"], record["cost_usd"]) == ("reported", CHAT.usd)


def test_usage_beside_a_choice_is_not_hidden(proxy, provider):
    choice = {"delta": {"content": "Hi"}, "finish_reason": "stop"}
    chunk = {"model": "gpt-4o", "choices": [choice], "usage": answers.chat_usage((1000, 100))}
    events = [answers.event(chunk), b"data: [DONE]\n\n"]
    provider.reply(events)
    answer, record = proxy.call("/v1/chat/completions", {"model": "gpt-4o", "stream": True})
    assert (answer.body, record["cost_usd"]) == (b"".join(events), CHAT.usd)


def test_an_upstream_can_turn_the_edit_off(proxy, provider):
    body = {"model": "mistral-large-latest", "stream": True, "messages": [{"content": "Hi"}]}
    answer, record = proxy.call("/mistral/v1/chat/completions", body)
    assert (provider.last.json, answer.headers["x-meterhouse-edits"]) == (body, None)
    assert (record["usage_source"], record["output_tokens"]) == ("estimated", len(answers.WORDS))
    assert record["input_tokens"] == record["counted_input_tokens"] > 0


@pytest.mark.parametrize(
    "ending", [[b'data: {"half', BREAK], [BREAK], []], ids=["torn", "cut", "quiet"]
)
def test_a_broken_stream_ends_with_an_error_event(proxy, provider, dialect, ending):
    events = dialect.stream()[:5]
    provider.reply(events + ending)
    answer, record = proxy.call(*dialect.request(stream=True))
    assert answer.body.startswith(b"".join(events))
    added = answer.body.removeprefix(b"".join(events))
    assert "broke off" in json.loads(added.partition(b"data: ")[2])["error"]["message"]
    assert (record["status"], record["outcome"]) == (200, "upstream_error")
    assert record["usage_source"] == "estimated"
    assert min(record["input_tokens"], record["output_tokens"], float(record["cost_usd"])) > 0


def test_an_error_before_any_output_passes_and_is_free(proxy, provider, dialect):
    error = answers.typed("error", error={"type": "overloaded_error", "message": "Later."})
    events = [*(dialect.stream()[:1] if dialect is not GEMINI else []), error]
    provider.reply(events)
    answer, record = proxy.call(*dialect.request(stream=True))
    assert answer.body == b"".join(events)
    assert (record["outcome"], record["error"]) == ("upstream_error", "overloaded_error")
    assert record["cost_source"] == "free"


def test_a_hang_up_cancels_the_upstream_and_is_estimated(proxy, provider, dialect):
    events = dialect.stream()
    provider.reply([*events[:5], threading.Event(), *events[5:]])
    connection = proxy.open(*dialect.request(stream=True))
    with connection.getresponse() as response:
        response.read(sum(map(len, events[:5])))
    connection.close()
    eventually(lambda: provider.last.cancelled)
    record = proxy.record(response)
    assert (record["outcome"], record["usage_source"]) == ("disconnected", "estimated")
    assert 2 <= record["output_tokens"] <= 5
    reports_early = dialect.name in ("messages", "gemini")
    assert record["input_tokens"] == (1000 if reports_early else record["counted_input_tokens"])


def test_a_call_that_is_not_streamed_outlives_its_caller(proxy, provider, dialect, unique):
    gate = threading.Event()
    provider.reply(dialect.whole(), after=gate)
    connection = proxy.open(*dialect.request(), {"x-meterhouse-session": unique})
    eventually(lambda: provider.seen)
    connection.close()
    proxy.ready()
    gate.set()
    (record,) = proxy.wait_for_records(1, session=unique)
    assert (record["outcome"], record["status"]) == ("disconnected", 499)
    assert (record["usage_source"], record["cost_usd"]) == ("reported", dialect.usd)


def test_a_caller_that_leaves_after_the_closing_event_is_ok(proxy, provider):
    events = CHAT.stream()
    provider.reply([*events, threading.Event()])
    connection = proxy.open(*CHAT.request(stream=True))
    with connection.getresponse() as response:
        assert response.read(sum(map(len, events))).endswith(b"[DONE]\n\n")
    connection.close()
    eventually(lambda: provider.last.cancelled)
    assert proxy.record(response)["outcome"] == "ok"


def test_a_slow_reader_slows_the_upstream(proxy, provider):
    big, written = CHAT.stream(words=["x" * 2**18]), []
    steps = [step for _ in range(400) for step in (big[1], lambda: written.append(1))]
    provider.reply([*steps, *big[2:]])
    connection = proxy.open(*CHAT.request(stream=True))
    response = connection.getresponse()

    def has_stalled():
        before = len(written)
        time.sleep(0.5)
        return before == len(written) > 0

    eventually(has_stalled)
    assert len(written) < 200
    assert len(response.read()) == 400 * len(big[1]) + sum(map(len, big[2:]))
    connection.close()


def test_geminis_json_array(proxy, provider):
    path = f"/v1beta/models/{GEMINI.model}:streamGenerateContent"
    body = b"[" + b",\r\n".join(map(encode, answers.gemini_documents())) + b"\n]"
    as_json = {"Content-Type": "application/json"}
    provider.reply([body[:200], 0.01, body[200:]], headers=as_json)
    answer, record = proxy.call(path, GEMINI.request()[1])
    assert (answer.body, record["cost_usd"]) == (body, GEMINI.usd)
    provider.reply([body[:300], BREAK], headers=as_json)
    assert proxy.send(path, GEMINI.request()[1]).json[-1]["error"]["code"] == 502


@pytest.mark.parametrize(
    "body", [b"<html>Hello</html>", b'{"choices": 7, "usage": "lots"}', [b"data: what\n\n", b"?"]]
)
def test_an_answer_that_we_cannot_meter_is_delivered_and_estimated(proxy, provider, dialect, body):
    provider.reply(body)
    answer, record = proxy.call(*dialect.request(isinstance(body, list)))
    assert answer.body == (b"".join(body) if isinstance(body, list) else body)
    assert (record["outcome"], record["usage_source"]) == ("ok", "estimated")
    assert float(record["cost_usd"]) > 0


def test_a_silent_upstream_times_out(proxy, provider):
    path, body = CHAT.request(stream=True)
    provider.reply(b"", after=threading.Event())
    answer, record = proxy.call(f"/impatient{path}", body)
    assert (answer.error, record["usage_source"]) == ((504, "upstream_timeout"), "estimated")
    provider.reply([*CHAT.stream()[:3], threading.Event()])
    answer, record = proxy.call(f"/impatient{path}", body)
    assert b"upstream_timeout" in answer.body
    assert (record["status"], record["error"]) == (200, "upstream_timeout")
    eventually(lambda: all(seen.cancelled for seen in provider.seen))


def test_the_timeout_is_for_silence_and_not_for_length(proxy, provider):
    path, body = CHAT.request(stream=True)
    provider.reply([step for _ in range(30) for step in (b": ping\n\n", 0.04)] + CHAT.stream())
    assert proxy.call(f"/impatient{path}", body)[1]["outcome"] == "ok"


@pytest.mark.parametrize(
    "events", [[b": ping\n\n"], [*CHAT.stream()[:-2], b'data: {"usage": {"pro']]
)
def test_a_stream_that_ends_cleanly_but_too_soon_is_broken(proxy, provider, events):
    provider.reply(events)
    answer, record = proxy.call(*CHAT.request(stream=True))
    assert (b"broke off" in answer.body, b'"pro' in answer.body) == (True, False)
    assert record["outcome"] == "upstream_error"
