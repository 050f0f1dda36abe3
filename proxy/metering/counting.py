"""Counts a prompt by part. Counts are cached by hash, so a conversation pays only for its tail."""

import asyncio
import secrets
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from msgspec import Raw
from xxhash import xxh3_64_intdigest

from proxy.dialects.body import Body
from proxy.dialects.dialect import Dialect
from proxy.dialects.loose import load
from proxy.dialects.parts import Kind, Prompt, Speller
from proxy.dialects.reading import CHARACTERS_PER_TOKEN
from proxy.metering import tokens

INLINE_BYTES = 8192
"""More new text than this is counted off the event loop."""
EXACT_CHARACTERS = 4 * 2**20
"""New text beyond this, which no model can read, is counted by its length."""
_INLINE_BODY_BYTES = 2**20
_INLINE_PARTS = 2000
_EXACT_PARTS = 20_000
_GENERATION = 50_000


class Counted(NamedTuple):
    total: int
    parts: dict[str, int]
    open_ended: bool = False
    has_media: bool = False


_Part = tuple[Kind, int, bool]


class Counter:
    def __init__(self) -> None:
        self._seed = secrets.randbits(63)
        self._recent: dict[int, _Part] = {}
        self._older: dict[int, _Part] = {}
        self._threads = ThreadPoolExecutor(2, thread_name_prefix="tokenize")

    def count(self, dialect: Dialect, body: Body, model: str) -> Counted | asyncio.Future[Counted]:
        """Count at once if that is quick, and else return a future."""
        encoding = tokens.encoding_for(model)
        if len(body.data) <= _INLINE_BODY_BYTES and tokens.is_loaded(encoding):
            prompt = dialect.prompt(body, model)
            if len(prompt.parts) <= _INLINE_PARTS:
                keys = self._keys(prompt, encoding)
                if len(body.data) <= INLINE_BYTES or self._new_bytes(prompt, keys) <= INLINE_BYTES:
                    return self._sum(prompt, keys, encoding)
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(self._threads, self.count_now, dialect, body, model)

    def count_now(self, dialect: Dialect, body: Body, model: str) -> Counted:
        encoding = tokens.encoding_for(model)
        parts, extra = dialect.prompt(body, model)
        extra += sum(len(raw) for _, raw in parts[:-_EXACT_PARTS]) // CHARACTERS_PER_TOKEN
        prompt = Prompt(parts[-_EXACT_PARTS:], extra)
        return self._sum(prompt, self._keys(prompt, encoding), encoding)

    def _keys(self, prompt: Prompt, encoding: str) -> list[int]:
        seed = self._seed ^ abs(hash(encoding))
        return [xxh3_64_intdigest(raw, seed ^ id(speller)) for speller, raw in prompt.parts]

    def _new_bytes(self, prompt: Prompt, keys: list[int]) -> int:
        return sum(
            len(raw)
            for (_, raw), key in zip(prompt.parts, keys, strict=True)
            if key not in self._recent and key not in self._older
        )

    def _sum(self, prompt: Prompt, keys: list[int], encoding: str) -> Counted:
        parts: dict[str, int] = {}
        room = EXACT_CHARACTERS
        kind, count, open_ended, has_media = "", 0, False, False
        for (speller, raw), key in zip(prompt.parts, keys, strict=True):
            known = self._recent.get(key)
            if known is None:
                known = self._older.get(key)
                if known is None:
                    known, room = _count_part(speller, raw, encoding, room)
                if room > 0:
                    self._remember(key, known)
            kind, count, is_open = known
            if is_open:
                open_ended, has_media = True, has_media or kind != "tools"
            parts[kind] = parts.get(kind, 0) + count
        if kind == "history":
            parts["history"] -= count
            parts["last_turn"] = count
        total = max(sum(parts.values()) + prompt.extra, 0)
        return Counted(
            total, {kind: count for kind, count in parts.items() if count}, open_ended, has_media
        )

    def _remember(self, key: int, known: _Part) -> None:
        if len(self._recent) >= _GENERATION:
            self._older, self._recent = self._recent, {}
        self._recent[key] = known


def _count_part(speller: Speller, raw: Raw, encoding: str, room: int) -> tuple[_Part, int]:
    """Return what is cached of a part, and how many more characters may be encoded."""
    try:
        kind, texts, count, open_ended = speller(load(raw))
    except RecursionError:
        return ("history", len(raw) // CHARACTERS_PER_TOKEN, True), room
    for text in texts:
        exact = text[:room]
        count += tokens.count_tokens(encoding, exact) if exact else 0
        count += (len(text) - len(exact)) // CHARACTERS_PER_TOKEN
        room = max(room - len(text) - CHARACTERS_PER_TOKEN, 0)
    return (kind, count, open_ended), room
