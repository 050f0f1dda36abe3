import json

import jsonschema

from tests.localmodel.worker import content, formatted, question, reason


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


WORD = {"type": "string", "maxLength": 8}
SMALL = {"type": "integer", "minimum": -5, "maximum": 120}
FLAG = {"type": "boolean"}
SCHEMAS = [
    record(name=WORD, age=SMALL),
    record(mood={"enum": ["glad", "triste", "嬉しい", None]}),
    record(code={"type": "string", "pattern": "^[A-Z]{2}-[0-9]{2}$"}),
    record(day={"type": "string", "format": "date"}),
    record(inner=record(ok=FLAG)),
    record(either={"anyOf": [SMALL, {"type": "null"}]}),
    {**record(a={"$ref": "#/$defs/n"}), "$defs": {"n": SMALL}},
    {"type": "array", "items": SMALL, "minItems": 2, "maxItems": 3},
    {"type": "array", "prefixItems": [FLAG, {"const": 'a"b'}], "items": False, "minItems": 2},
    {"type": "integer", "minimum": 10, "maximum": 900, "multipleOf": 7},
]


def test_fifty_sampled_answers_fit_their_schemas(worker):
    schemas = SCHEMAS * 5
    bodies = [
        question("Go.", response_format=formatted(schema), temperature=1, seed=n, max_tokens=80)
        for n, schema in enumerate(schemas)
    ]
    for schema, answer in zip(schemas, worker.chat_together(bodies), strict=True):
        assert reason(answer) == "stop"
        jsonschema.validate(
            json.loads(content(answer)), schema, format_checker=jsonschema.FormatChecker()
        )


def test_json_object_gives_an_object(worker):
    text = 'Repeat this exactly: {"name": "Ann"}'
    answer = worker.chat(question(text, response_format={"type": "json_object"}, max_tokens=60))
    assert isinstance(json.loads(content(answer)), dict)


def test_a_stop_sequence_does_not_cut_json_short(worker):
    body = question(
        "Yes?", response_format=formatted(record(a={"const": 1})), stop=[":"], max_tokens=20
    )
    assert json.loads(content(worker.chat(body))) == {"a": 1}
