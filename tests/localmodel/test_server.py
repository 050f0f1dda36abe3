import json
import time
from contextlib import ExitStack

import pytest

from tests.localmodel.worker import (
    MAX_BATCH,
    MAX_QUEUE,
    MODEL,
    PATIENCE_S,
    formatted,
    question,
    reason,
)

IMAGE = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}]
ENDLESS = formatted({"type": "string", "pattern": "^([0-9],){2000}$"})


def test_the_list_of_models_has_the_real_one(worker):
    with worker.send(None, "GET", "/v1/models") as response:
        assert [model["id"] for model in json.load(response)["data"]] == [MODEL]


@pytest.mark.parametrize(
    ("fields", "clue"),
    [
        ({"messages": [{"role": "user", "content": IMAGE}]}, "image_url"),
        ({"messages": [{"role": "user", "content": "\ud800"}]}, "Invalid request"),
        ({"messages": []}, "messages"),
        ({"tools": [{"type": "web_search"}]}, "web_search"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"n": 2}, "n above 1"),
        ({"temperature": -1}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"response_format": formatted({"type": "array", "uniqueItems": True})}, "uniqueItems"),
        ({"response_format": formatted({"$ref": "#/$defs/missing"})}, "missing"),
        ({"response_format": formatted({"enum": []})}, "schema"),
    ],
)
def test_what_cannot_be_served_is_refused_before_the_stream(worker, fields, clue):
    error = worker.chat(question("Hi", stream=True, **fields), status=400)["error"]
    assert error["type"] == "invalid_request_error"
    assert clue in error["message"]


@pytest.mark.parametrize("words", [1300, 1_000_000])
def test_too_long_a_prompt_is_refused(worker, words):
    error = worker.chat(question("word " * words), status=400)["error"]
    assert error["code"] == "context_length_exceeded"


def test_a_cap_is_lowered_to_what_the_context_leaves(worker):
    answer = worker.chat(question("word " * 1210, response_format=ENDLESS, max_tokens=10**6))
    assert (reason(answer), answer["usage"]["total_tokens"]) == ("length", 1280)


def test_a_full_queue_is_refused_until_callers_hang_up(worker):
    endless = question("Hi", response_format=ENDLESS, max_tokens=None, stream=True)
    with ExitStack() as callers:
        for _ in range(MAX_BATCH + MAX_QUEUE):
            assert callers.enter_context(worker.send(endless)).status == 200
        with worker.send(question("Hi")) as refused:
            assert (refused.status, refused.headers["Retry-After"]) == (503, "2")
            assert json.load(refused)["error"]["code"] == "queue_full"
    for _ in range(PATIENCE_S * 10):
        with worker.send(question("Hi", max_tokens=1)) as response:
            if response.status != 503:
                break
        time.sleep(0.1)
    assert response.status == 200
