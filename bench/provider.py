"""A fake chat provider. `max_tokens` asks for a stream of that many chunks, 10 ms apart."""

import asyncio
import json
import re

from aiohttp import web

from bench.serving import serve

PACE_S = 0.01
_CHUNKS = re.compile(rb'"max(?:_completion)?_tokens": ?(\d+)')
_LARGE = 100_000
_HEAD = {
    "object": "chat.completion",
    "id": "chatcmpl-B9MBs8CjcvOU2jLn4n570S5qMJKcT",
    "created": 1,
    "model": "gpt-4o-2024-08-06",
}
_USAGE = {
    "prompt_tokens": 210,
    "completion_tokens": 60,
    "total_tokens": 270,
    "prompt_tokens_details": {"cached_tokens": 0, "audio_tokens": 0},
    "completion_tokens_details": {"reasoning_tokens": 0, "audio_tokens": 0},
}


def _document(choices: list[object], usage: object) -> bytes:
    fields = {**_HEAD, "service_tier": "default", "choices": choices, "usage": usage}
    return json.dumps(fields, separators=(",", ":")).encode()


def _chunk(delta: dict[str, str], finish: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
    return b"data: %s\n\n" % _document([choice], None)


_MESSAGE = {"role": "assistant", "content": "Here is a short answer. " * 10}
_WHOLE = _document([{"index": 0, "message": _MESSAGE, "finish_reason": "stop"}], _USAGE)
_PIECES = [_chunk({"content": f" word{n}"}) for n in range(10)]  # LiteLLM stops one that repeats
_END = _chunk({}, "stop") + b"data: %s\n\ndata: [DONE]\n\n" % _document([], _USAGE)


def _cached_answer(tokens: int) -> bytes:
    usage = {"prompt_tokens": tokens, "prompt_tokens_details": {"cached_tokens": tokens - 256}}
    return _document([{"index": 0, "message": _MESSAGE, "finish_reason": "stop"}], _USAGE | usage)


async def handle(request: web.BaseRequest) -> web.StreamResponse:
    size = len(body := await request.content.read())
    if request.path == "/v1/traces":
        return web.Response()
    if size > _LARGE:
        return web.Response(body=_cached_answer(size // 4), content_type="application/json")
    if b'"stream"' not in body or not (asked := _CHUNKS.search(body)):
        return web.Response(body=_WHOLE, content_type="application/json")
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for number in range(int(asked[1])):
        await response.write(_PIECES[number % len(_PIECES)])
        await asyncio.sleep(float(request.headers.get("x-pace-s", PACE_S)))
    await response.write_eof(_END)
    return response


if __name__ == "__main__":
    serve(handle)
