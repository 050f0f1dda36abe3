"""LiteLLM and Portkey, each with one process, no database, and no keys or budgets of its own."""

import contextlib
import json
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

import psutil

from bench.gateways import ROOT, Gateway, free_port, running

_FOLDER = ROOT / ".tools" / "peers"
_LITELLM = _FOLDER / "litellm" / "bin" / "litellm"
_PORTKEY = _FOLDER / "portkey/node_modules/@portkey-ai/gateway/build/start-server.js"
_LOCAL = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)
_OFFLINE = {f"LITELLM_LOCAL_{name}": "True" for name in _LOCAL} | {
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_DISABLE_LATEST_RELEASE_CHECK": "true",
    "LITELLM_TELEMETRY_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


@contextlib.contextmanager
def litellm(upstream: str) -> Iterator[Gateway]:
    port, key = free_port(), "sk-bench-0123456789abcdef0123456789abcdef"
    target = {"model": "openai/gpt-4o", "api_base": f"{upstream}/v1", "api_key": "sk-stored"}
    config = {"model_list": [{"model_name": "gpt-4o", "litellm_params": target}]}
    env = _OFFLINE | {
        "LITELLM_MODE": "PRODUCTION",
        "LITELLM_LOG": "ERROR",
        "LITELLM_MASTER_KEY": key,
    }
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "config.yaml")).write_text(json.dumps(config))
        flags = ("--config", file, "--host", "127.0.0.1", "--port", str(port))
        with running(port, _LITELLM, *flags, env=env) as process:
            yield Gateway(
                "LiteLLM", port, process, headers={"Authorization": f"Bearer {key}"}, slowness=25
            )


@contextlib.contextmanager
def portkey(upstream: str) -> Iterator[Gateway]:
    port, env = free_port(), {"TRUSTED_CUSTOM_HOSTS": "127.0.0.1", "NODE_ENV": "production"}
    headers = {"x-portkey-provider": "openai", "x-portkey-custom-host": f"{upstream}/v1"}
    with running(port, "node", _PORTKEY, f"--port={port}", "--headless", env=env) as process:
        yield Gateway("Portkey", port, process, headers=headers, slowness=2)


def installed() -> list[Callable[[str], AbstractContextManager[Gateway]]]:
    """None, unless this process has no network but loopback."""
    names = (name for _, name in socket.if_nameindex())
    if any(_is_up(name) for name in names if name != "lo"):
        return []
    return [start for start, file in ((portkey, _PORTKEY), (litellm, _LITELLM)) if file.exists()]


def _is_up(interface: str) -> bool:
    found = psutil.net_if_stats().get(interface)
    return found is None or found.isup
