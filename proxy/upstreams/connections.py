"""An HTTP client that adds nothing to a request, verifies TLS, and honours HTTPS_PROXY."""

import ssl
import urllib.request
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import certifi
from yarl import URL

from proxy.config.problems import ConfigError
from proxy.config.values import is_loopback

_MAX_HEADER_BYTES = 65536
_IDLE_S = 30
"""Below providers' idle limits, so that a connection isn't reused just as it is closed."""


class Client:
    """Its settings are checked at once, and its session is opened on first use."""

    def __init__(self, url: str, ca_file: Path | None, connect_timeout_s: float) -> None:
        self._tls = _tls(ca_file)
        self._proxy = _proxy_for(url)
        self._timeout = aiohttp.ClientTimeout(total=None, sock_connect=connect_timeout_s)

    @cached_property
    def session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._tls, keepalive_timeout=_IDLE_S),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=self._timeout,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            proxy=self._proxy,
            max_line_size=_MAX_HEADER_BYTES,
            max_field_size=_MAX_HEADER_BYTES,
        )

    async def close(self) -> None:
        await self.session.close()


@cache
def _tls(ca_file: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    context.set_alpn_protocols(["http/1.1"])
    if ca_file:
        try:
            context.load_verify_locations(ca_file)
        except OSError:
            raise ConfigError(f"ca_file: {ca_file} has no certificates in PEM form") from None
    return context


def _proxy_for(url: str) -> URL | None:
    """Looked up once. aiohttp would do so in a thread for each request, and read ~/.netrc too."""
    parts = urlsplit(url)
    proxies = urllib.request.getproxies()
    proxy = proxies.get(parts.scheme)
    is_local = parts.scheme == "http" and is_loopback(parts.hostname or "")
    if not proxy or is_local or urllib.request.proxy_bypass(parts.netloc):
        return None
    try:
        found = URL(proxy if "://" in proxy else f"http://{proxy}")
    except ValueError:
        found = URL()
    if found.scheme not in ("http", "https") or not found.host:
        raise ConfigError(f"{parts.scheme.upper()}_PROXY must be an http:// or https:// URL")
    return found


def connection_fault(error: BaseException) -> str:
    """Why a call failed, in words that can't quote the request."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        reason = getattr(error.certificate_error, "verify_message", "")
        return f"its certificate is not trusted ({reason}); for a private CA, set ca_file"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the outbound proxy answered {error.status}"
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return "the outbound proxy can't be reached"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its host name was not found"
    if isinstance(error, aiohttp.ClientConnectorError):
        refused = isinstance(error.os_error, ConnectionRefusedError)
        return "the connection was refused" if refused else error.strerror or "no connection"
    if isinstance(error, TimeoutError):
        return "connecting took too long"
    if isinstance(error, aiohttp.ClientResponseError):
        return "its answer is not valid HTTP"
    return "it closed the connection"


def was_never_sent(error: BaseException) -> bool:
    return isinstance(
        error,
        aiohttp.ClientConnectorError
        | aiohttp.ConnectionTimeoutError
        | aiohttp.ClientHttpProxyError,
    )
