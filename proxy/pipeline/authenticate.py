"""Who is calling, as far as the headers say."""

import re
from functools import lru_cache
from hashlib import blake2b
from urllib.parse import urlsplit

from aiohttp import web

from proxy.caller import Caller
from proxy.config.settings import Settings
from proxy.config.values import is_loopback
from proxy.failures import Failure
from proxy.pipeline.context import Context
from proxy.upstreams.headers import credential

_PROGRAM = re.compile(r"[\w.+-]{1,48}(?:/(?!v?\d)[\w.+-]{1,15})?", re.ASCII)


def authenticate(ctx: Context) -> None:
    request = ctx.request
    headers = request.headers
    _refuse_foreign(request, ctx.services.settings)
    secret = credential(headers, request.raw_path.partition("?")[2])
    is_login = secret.startswith("sk-ant-oat") or (
        secret.startswith("eyJ") and "chatgpt-account-id" in headers
    )
    ctx.caller = Caller(
        key=fingerprint(secret, ctx.services.secret) if secret else "",
        client=_program(headers.get("user-agent", "")),
        billing="subscription" if is_login else "api",
    )


def fingerprint(secret: str, key: bytes) -> str:
    return "fp_" + blake2b(secret.encode(errors="replace"), key=key, digest_size=8).hexdigest()


def _refuse_foreign(request: web.BaseRequest, settings: Settings) -> None:
    """Keep web pages, which can reach a loopback port, from spending a stored credential."""
    allowed = settings.allowed_hosts
    origin = request.headers.get("origin")
    if origin is not None and not _is_ours(origin, allowed):
        raise Failure("not_allowed", "This Origin is foreign. Add its host to allowed_hosts.")
    host = request.headers.get("host")
    if host and (allowed or settings.listen.is_loopback) and not _is_ours(f"//{host}", allowed):
        raise Failure("not_allowed", "This Host is foreign. Add it to allowed_hosts.")


def _is_ours(url: str, allowed: list[str]) -> bool:
    host = _host(url)
    return is_loopback(host) or host in allowed


@lru_cache(maxsize=64)
def _host(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


@lru_cache(maxsize=64)
def _program(user_agent: str) -> str:
    """`OpenAI/Python 3.1` is OpenAI/Python, and `curl/8.5` is curl."""
    program = _PROGRAM.match(user_agent)
    return program[0] if program else ""
