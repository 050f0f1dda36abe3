"""Which headers pass in each direction. All do, but for those named here."""

import re
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import unquote

from multidict import CIMultiDict, CIMultiDictProxy

CREDENTIAL_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
CODINGS = ("gzip", "deflate", "br", "zstd")

_READABLE = (*CODINGS, "identity", "")
_HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection"}
    | {"te", "trailer", "transfer-encoding", "upgrade", "http2-settings"}
)
_NOT_TO_UPSTREAM = _HOP_BY_HOP | {"host", "expect"}
_NOT_TO_CALLER = _HOP_BY_HOP | {"alt-svc"}
_QUERY_KEY = re.compile(r"(?:^|&)key=([^&]*)")


def to_upstream(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    passed = _passing(headers, _NOT_TO_UPSTREAM)
    if accepted := passed.get("accept-encoding"):
        passed["Accept-Encoding"] = _decodable(accepted)
    return passed


def to_caller(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    """The body that goes with these is decoded, if it could be."""
    passed = _passing(headers, _NOT_TO_CALLER)
    if passed.get("content-encoding", "-").lower() in _READABLE:
        del passed["content-encoding"]
        passed.popall("content-length", None)
    if error := headers.get("x-meterhouse-error"):  # from another Meterhouse, or from a loop
        passed["x-meterhouse-error"] = error
    return passed


def _passing(headers: CIMultiDictProxy[str], dropped: frozenset[str]) -> CIMultiDict[str]:
    passed = headers.copy()
    for name in _to_drop(tuple(headers), headers.get("connection", ""), dropped):
        passed.popall(name, None)
    return passed


@lru_cache(maxsize=256)
def _to_drop(names: tuple[str, ...], connection: str, dropped: frozenset[str]) -> list[str]:
    """A program sends the same names each time, so this is seldom worked out."""
    dropped |= {name.strip() for name in connection.lower().split(",")}
    return [n for n in map(str.lower, names) if n in dropped or n.startswith("x-meterhouse-")]


@lru_cache(maxsize=64)
def _decodable(accepted: str) -> str:
    """Ask only for codings that the meter can read."""
    offers = accepted.split(",")
    kept = [offer for offer in offers if offer.partition(";")[0].strip().lower() in CODINGS]
    return ",".join(kept).strip() or "identity"


def credential(headers: Mapping[str, str], query: str) -> str:
    """The credential, from wherever the caller's SDK puts it."""
    for name in CREDENTIAL_HEADERS:
        if value := headers.get(name, ""):
            if name == "authorization" and value[:6].lower() == "bearer":
                value = value[6:]
            if value := value.strip():
                return value
    in_query = _QUERY_KEY.search(query)
    return unquote(in_query[1]) if in_query else ""


def remove_credentials(headers: CIMultiDict[str], query: str) -> str:
    """Remove the caller's credentials from `headers`, and return `query` without its own."""
    for name in CREDENTIAL_HEADERS:
        headers.popall(name, None)
    return query and _QUERY_KEY.sub("", query).removeprefix("&")
