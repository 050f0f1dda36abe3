"""One upstream: its address, its credential, its connections and its terms."""

from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from yarl import URL

from proxy.config.settings import Settings, UpstreamSettings
from proxy.metering.pricing import Account, Pricer
from proxy.upstreams.connections import Client

_REFUSES_STREAM_OPTIONS = ("api.mistral.ai",)
_SHORTEST_SECRET = 9
_KEY_HEADERS = {"azure": "api-key", "anthropic": "x-api-key", "gemini": "x-goog-api-key"}


class Upstream:
    def __init__(
        self, name: str, settings: UpstreamSettings, account: Account, shared: Settings
    ) -> None:
        self.name = name
        self.api = settings.api
        self.settings = settings
        self.account = account
        self.api_key = settings.api_key.get_secret_value() if settings.api_key else None
        self.masked_key = self.api_key if len(self.api_key or "") >= _SHORTEST_SECRET else None
        """What must not reach a caller. A short key is a placeholder, and may be a common word."""
        self.include_usage = settings.include_usage
        if self.include_usage is None:
            self.include_usage = urlsplit(settings.base_url).hostname not in _REFUSES_STREAM_OPTIONS
        self._base = URL(settings.base_url).raw_path.rstrip("/")
        if self.api == "azure":
            self._base = self._base.removesuffix("/v1").removesuffix("/openai")
        self.client = Client(
            settings.base_url, settings.ca_file or shared.ca_file, settings.connect_timeout_s
        )

    def target(self, path: str, query: str) -> str:
        if path.startswith("/v1/") or path == "/v1":
            if self.api == "openai":
                path = path[3:]
            elif self.api == "azure":
                path = "/openai" + path
        path = self._base + path or "/"
        return f"{path}?{query}" if query else path

    def key_header(self, path: str) -> tuple[str, str]:
        """The header that carries the stored credential."""
        if self.api == "openai" or (self.api == "gemini" and "/openai/" in path):
            return "Authorization", f"Bearer {self.api_key}"
        return _KEY_HEADERS[self.api], self.api_key or ""

    def allows(self, path: str) -> bool:
        return any(fnmatchcase(unquote(path), glob) for glob in self.settings.allow_paths)


class Target(NamedTuple):
    upstream: Upstream
    model: str

    @property
    def deployed_model(self) -> str:
        """The model itself, where `model` names an Azure deployment."""
        return self.upstream.settings.deployments.get(self.model, self.model)


def open_upstreams(settings: Settings, pricer: Pricer) -> dict[str, Upstream]:
    return {
        name: Upstream(name, table, pricer.account(name, table), settings)
        for name, table in settings.upstreams.items()
    }
