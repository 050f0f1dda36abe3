"""meterhouse serve"""

from pathlib import Path
from typing import Annotated

import typer

from proxy.cli.options import Config, DataDir
from proxy.config.loading import find_file, load
from proxy.config.settings import Settings
from proxy.ledger.folder import DataFolder


def serve(
    config: Config = None,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Default: 127.0.0.1:4100.")
    ] = None,
    data_dir: DataDir = None,
) -> None:
    """Run the proxy."""
    file = find_file(config)
    settings = load(file, listen=listen, data_dir=data_dir)

    import uvloop

    from proxy import server

    uvloop.run(server.serve(settings, lambda url: print(_banner(settings, file, url), flush=True)))


def _banner(settings: Settings, file: Path | None, url: str) -> str:
    token_file = DataFolder(settings.data_dir).admin_token
    lines = [
        f"Meterhouse is listening on {url}",
        f"  Configuration  {file or 'none, so the defaults'}",
        f"  Data           {settings.data_dir}",
        f"  Upstreams      {', '.join(settings.upstreams)}",
        f"  Admin token    {'as configured' if settings.admin_token else token_file}",
        "",
        "Point your programs at it:",
        f"  export OPENAI_BASE_URL={url}/v1",
        f"  export ANTHROPIC_BASE_URL={url}",
        f"  export GOOGLE_GEMINI_BASE_URL={url}",
    ]
    if any(upstream.api == "azure" for upstream in settings.upstreams.values()):
        lines.append(f"  export AZURE_OPENAI_ENDPOINT={url}")
    return "\n".join([*lines, "", "Then see what they cost with: meterhouse report"])
