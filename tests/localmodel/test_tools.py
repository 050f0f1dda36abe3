import json

import jsonschema
import pytest
from transformers import AutoTokenizer

from localmodel.answer import Answer, Call, End
from localmodel.prompt import Prompter
from localmodel.request import parse
from localmodel.vocabulary import Vocabulary
from tests.localmodel.worker import MODEL, content, formatted, question, reason

CITY = {"type": "object", "properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": CITY}}
CLOCK = {"type": "function", "function": {"name": "clock"}}
PARIS, ROME = (
    f'<tool_call>\n{{"name": "weather", "arguments": {{"city": "{city}"}}}}\n</tool_call>'
    for city in ("Paris", "Rome")
)


def test_a_required_call_has_valid_arguments(worker):
    body = question("Weather in Paris?", tools=[WEATHER], tool_choice="required", max_tokens=40)
    answer = worker.chat(body)
    assert (content(answer), reason(answer)) == (None, "tool_calls")
    function = answer["choices"][0]["message"]["tool_calls"][0]["function"]
    assert function["name"] == "weather"
    jsonschema.validate(json.loads(function["arguments"]), CITY)


def test_a_named_call_is_streamed(worker):
    body = question("Weather in Paris?", tools=[WEATHER, CLOCK], tool_choice=CLOCK, max_tokens=40)
    _, chunk, last = worker.stream(body)
    [call] = chunk["choices"][0]["delta"]["tool_calls"]
    assert (call["index"], call["function"]) == (0, {"name": "clock", "arguments": "{}"})
    assert reason(last) == "tool_calls"


def test_tools_that_may_not_be_called_change_nothing(worker):
    plain = question("Weather in Paris?", max_tokens=3)
    first, second = worker.chat_together(
        [plain, {**plain, "tools": [CLOCK], "tool_choice": "none"}]
    )
    assert (first["choices"], first["usage"]) == (second["choices"], second["usage"])


def test_tools_and_their_history_reach_a_template_that_ignores_them(tokenizer):
    call = {"id": "1", "function": {"name": "weather", "arguments": '{"city":"Paris"}'}}
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Weather?"}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Hail"},
    ]
    request = parse(json.dumps({"messages": messages, "tools": [WEATHER]}).encode())
    prompt = tokenizer.decode(Prompter(tokenizer, 1000).tokens(request))
    for part in ("system\nBe brief.", json.dumps(CITY), "Weather?", PARIS, "<tool_response>\nHail"):
        assert part in prompt


def test_a_template_that_knows_tools_is_given_them():
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.chat_template = (
        "{{ tools[0].function.name }}<tool_call>"
        "{{ messages[0].tool_calls[0].function.arguments.city }} {{ messages[1].role }}"
    )
    call = {"function": {"name": "weather", "arguments": '{"city":"Paris"}'}}
    messages = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "Hail"}]
    request = parse(json.dumps({"messages": messages, "tools": [CLOCK]}).encode())
    prompt = tokenizer.decode(Prompter(tokenizer, 1000).tokens(request))
    assert prompt == "clock<tool_call>Paris tool"


@pytest.fixture(
    scope="module", params=[[], ["<tool_call>", "</tool_call>"]], ids=["spelt", "whole"]
)
def dictate(request):
    """Feeds an answer a script, since so small a model seldom calls a tool unless it must."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.add_tokens(request.param)
    vocabulary = Vocabulary(tokenizer, len(tokenizer), None)

    def dictate(script, **fields):
        body = question("?", tools=[WEATHER], **{"max_tokens": 200, **fields})
        answer, events = Answer(parse(json.dumps(body).encode()), vocabulary, 200), []
        tokens = iter(tokenizer.encode(script + tokenizer.eos_token))
        while not answer.ended:
            token, allowed = next(tokens), answer.allowed()
            assert allowed is None or allowed[token]
            events += answer.take(token)
        assert isinstance(events[-1], End)
        cities = [json.loads(e.arguments)["city"] for e in events if isinstance(e, Call)]
        return "".join(e for e in events if isinstance(e, str)), cities, events[-1].reason

    return dictate


@pytest.mark.parametrize(
    ("script", "fields", "expected"),
    [
        ("No need: 1 <tool", {}, ("No need: 1 <tool", [], "stop")),
        (f"Wait. {PARIS}\n{ROME}", {}, ("Wait. ", ["Paris", "Rome"], "tool_calls")),
        (f"{PARIS}\n{ROME}", {"parallel_tool_calls": False}, ("", ["Paris"], "tool_calls")),
        (f"{PARIS}\n{PARIS}\n{ROME}", {}, ("", ["Paris"], "tool_calls")),
        (f"{PARIS} It is sunny.", {"stop": "Paris"}, ("", ["Paris"], "tool_calls")),
        (PARIS, {"max_tokens": 12}, ("", [], "length")),
        (PARIS, {"response_format": formatted({"type": "null"})}, ("", ["Paris"], "tool_calls")),
        ("null", {"response_format": formatted({"type": "null"})}, ("null", [], "stop")),
    ],
)
def test_the_model_chooses_whether_to_call(dictate, script, fields, expected):
    assert dictate(script, **fields) == expected


def test_only_a_strict_tool_is_refused_for_a_keyword_that_cannot_be_enforced(worker):
    parameters = {
        "properties": {
            "ids": {"type": "array", "uniqueItems": True},
            "at": {"type": "string", "format": "path"},
        }
    }
    for strict, status in ((False, 200), (True, 400)):
        tool = {
            "type": "function",
            "function": {"name": "f", "parameters": parameters, "strict": strict},
        }
        answer = worker.chat(question("Hi", tools=[tool], max_tokens=1), status=status)
        assert ("error" in answer) == strict
