"""Serves the admin routes: the two open probes, and the API behind a token."""

import hmac
from collections.abc import Sequence

import msgspec
from aiohttp import web

from proxy.admin import api
from proxy.books import Books
from proxy.dialects.errors import error_body
from proxy.failures import Failure
from proxy.pipeline.traffic import Traffic

PREFIX = "/meterhouse/"
API_PREFIX = PREFIX + "api/"
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class Admin:
    def __init__(self, books: Books, traffic: Traffic, tokens: Sequence[str]) -> None:
        self._books = books
        self._traffic = traffic
        self._tokens = [token.encode() for token in tokens]

    async def handle(self, request: web.BaseRequest) -> web.Response:
        path = request.raw_path.partition("?")[0]
        try:
            if path == PREFIX + "health":
                return _json({"status": "ok"})
            if path == PREFIX + "ready":
                return self._ready()
            if not path.startswith(API_PREFIX):
                raise Failure("not_found", "there is no such route")
            self._authorize(request)
            question = api.Question(request.method, path.removeprefix(API_PREFIX), _params(request))
            return _json(await api.answer(self._books, question))
        except Failure as failure:
            body = error_body("openai", failure.status, failure.code, str(failure))
            return _response(body, failure.status, failure.headers)

    def _authorize(self, request: web.BaseRequest) -> None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        given = token.strip().encode(errors="replace")
        is_known = any(hmac.compare_digest(given, known) for known in self._tokens)
        if scheme.lower() != "bearer" or not is_known:
            raise Failure(
                "invalid_key",
                "send Authorization: Bearer with the admin token",
                {"WWW-Authenticate": "Bearer"},
            )

    def _ready(self) -> web.Response:
        """Anyone may ask, so the body has states and no error texts."""
        books, traffic = self._books, self._traffic
        backlog = books.journal.backlog()
        ledger_is_up = backlog is not None and not books.database.error
        ready = ledger_is_up and not traffic.draining
        parts = {
            "proxy": {
                "state": "draining" if traffic.draining else "ok",
                "in_flight": len(traffic),
                "turned_away": traffic.turned_away,
            },
            "ledger": {"state": "ok" if ledger_is_up else "down", "backlog": backlog},
            "clickhouse": {"state": "down" if books.shipper.error else "ok"},
        }
        return _json({"ready": ready, "parts": parts}, 200 if ready else 503)


def _params(request: web.BaseRequest) -> dict[str, str]:
    params = dict(request.query)
    if len(params) < len(request.query):
        raise Failure("invalid_request", "a parameter is repeated: give each once")
    return params


def _json(document: object, status: int = 200) -> web.Response:
    return _response(msgspec.json.encode(document), status, {})


def _response(body: bytes, status: int, headers: dict[str, str]) -> web.Response:
    return web.Response(
        body=body, status=status, headers=_HEADERS | headers, content_type="application/json"
    )
