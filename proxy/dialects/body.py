"""A JSON object whose fields are decoded only when asked for, and edited by splicing."""

import re
from typing import Any, Self

import msgspec
from msgspec import Raw

from proxy.dialects.loose import UNREADABLE, load, repair

_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_elements = msgspec.json.Decoder(list[Raw]).decode
_KEY = re.compile(rb'\s*[{,]\s*"(?:[^"\\]++|\\.)*+"\s*:\s*')
_END = re.compile(rb"\s*[{]?\s*}\s*")


class Body:
    __slots__ = ("_readable", "data", "fields")

    def __init__(self, data: bytes, readable: bytes) -> None:
        self.data = data
        self.fields = _fields(readable)
        self._readable = readable

    @classmethod
    def parse(cls, data: bytes) -> Self | None:
        """Return None unless `data` is a JSON object."""
        try:
            return cls(data, data)
        except UNREADABLE:
            try:
                return cls(data, repair(data))
            except UNREADABLE:
                return None

    def get(self, name: str, /) -> Any:
        raw = self.fields.get(name)
        return None if raw is None else load(raw)

    def elements(self, name: str) -> list[Raw]:
        """A field's elements, undecoded. A field that isn't an array is its own one element."""
        raw = self.fields.get(name)
        if raw is None:
            return []
        try:
            return _elements(raw)
        except UNREADABLE:
            return [raw]

    def splice(self, name: str, value: bytes) -> bytes | None:
        """Set one field, and leave every other byte alone.

        Returns None if a field is repeated, since there is no telling which the provider reads.
        """
        spans = self._spans()
        if spans is None:
            return None
        if name in spans:
            start, end = spans[name]
            return b"".join((self.data[:start], value, self.data[end:]))
        end = max((end for _, end in spans.values()), default=self.data.index(b"{") + 1)
        field = b'%s"%s":%s' % (b"," if spans else b"", name.encode(), value)
        return b"".join((self.data[:end], field, self.data[end:]))

    def _spans(self) -> dict[str, tuple[int, int]] | None:
        """Where each value lies. Walking the fields in order fails only if one was repeated."""
        spans, position = {}, 0
        for name, raw in self.fields.items():
            key = _KEY.match(self._readable, position)
            if key is None or not self._readable.startswith(raw, key.end()):
                return None
            position = key.end() + len(raw)
            spans[name] = key.end(), position
        return spans if _END.fullmatch(self._readable, position) else None
