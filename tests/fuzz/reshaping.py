"""Changes one value of a JSON document. Changing bytes at random would seldom leave it JSON."""

import json

_ODD = [None, True, -1, 0, 1.5, 10**30, float("nan"), "", "\ud800", "a\nb", [], {}, [[]], [{}]]
_WORDS = """
type role content text parts name function tools tool_choice arguments input output system user
assistant tool tool_use tool_result image image_url input_image source url data inlineData mimeType
format json_schema schema response_format generationConfig responseSchema properties items anyOf
toolConfig functionCallingConfig mode allowedFunctionNames stop_sequences thinking reasoning error
usage iterations cached_tokens prompt_tokens_details cache_creation index id n metadata custom
""".split()  # noqa: SIM905


def reshaped(data, chance):
    """In a stream, one line is changed."""
    lines = data.split(b"\n")
    place = chance.choice([n for n, line in enumerate(lines) if b"{" in line] or [0])
    head, brace, rest = lines[place].partition(b"{")
    try:
        document = json.loads(brace + rest)
        slots = [*_slots(document)]
        values = [*_ODD, *chance.sample(_WORDS, 8), *(each[key] for each, key in slots)]
        holder, key = chance.choice(slots or [(document, "")])
        if type(holder) is dict and chance.random() < 0.4:
            key = chance.choice(_WORDS)
        holder[key] = json.loads(json.dumps(chance.choice(values)))
        lines[place] = head + json.dumps(document).encode()
    except (ValueError, RecursionError):
        return data
    return b"\n".join(lines)


def _slots(value):
    keys = value if type(value) is dict else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield value, key
        yield from _slots(value[key])
