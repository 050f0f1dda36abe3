"""The routes under /meterhouse/api/, as functions from a question to a JSON answer."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import unquote

from analytics.errors import QueryError, StoreError
from analytics.listing import Listing, find_record
from analytics.spend import Spend
from proxy.books import Books
from proxy.failures import Failure

Answer = dict[str, Any]


@dataclass(frozen=True)
class Question:
    method: str
    path: str
    """What follows /meterhouse/api/, undecoded."""
    params: Mapping[str, str] = field(default_factory=dict)


async def _requests(books: Books, question: Question) -> Answer:
    return await books.read(Listing.parse(question.params).run)


async def _request(books: Books, question: Question, record_id: str) -> Answer:
    record = await books.read(partial(find_record, record_id=record_id.strip().lower()))
    if record is None:
        raise Failure("not_found", "no request has that id")
    return record


async def _spend(books: Books, question: Question) -> Answer:
    return await books.read(Spend.parse(question.params).run)


_ROUTES: list[tuple[str, str, Callable[..., Awaitable[Answer]]]] = [
    ("GET", "requests", _requests),
    ("GET", "requests/([^/]+)", _request),
    ("GET", "spend", _spend),
]


async def answer(books: Books, question: Question) -> Answer:
    allowed = []
    for method, pattern, route in _ROUTES:
        if not (found := re.fullmatch(pattern, question.path.rstrip("/"))):
            continue
        if method != question.method:
            allowed.append(method)
            continue
        try:
            return await route(books, question, *map(unquote, found.groups()))
        except QueryError as error:
            raise Failure("invalid_request", str(error)) from None
        except StoreError as error:
            raise Failure("store_unavailable", str(error)) from None
    if allowed:
        raise Failure("method_not_allowed", f"use {allowed[0]}", {"Allow": ", ".join(allowed)})
    raise Failure("not_found", "there is no such route")
