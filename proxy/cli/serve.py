"""meterhouse serve"""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from proxy.cli.options import Config, DataDir
from proxy.config.loading import find_file, load
from proxy.config.policies import BudgetSettings
from proxy.config.settings import Settings
from proxy.ledger.folder import DataFolder

if TYPE_CHECKING:
    from proxy.runtime import Runtime

_BUDGETS_SHOWN = 10


def serve(
    config: Config = None,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Default: 127.0.0.1:4100.")
    ] = None,
    data_dir: DataDir = None,
    local: Annotated[bool, typer.Option("--local", help="Run the local fallback model.")] = False,
    local_model: Annotated[
        str | None, typer.Option(metavar="NAME", help="A hub's name or a folder. Implies --local.")
    ] = None,
) -> None:
    """Run the proxy."""
    file = find_file(config)
    table: dict[str, str] | None = {} if local else None
    if local_model:
        folder = Path(local_model)
        table = {"model": str(folder.resolve()) if folder.is_dir() else local_model}
    read = partial(load, file, listen=listen, data_dir=data_dir, local=table)
    settings = read()

    import uvloop

    from proxy import server

    def announce(url: str, runtime: "Runtime") -> None:
        print(_banner(settings, file, url, runtime), flush=True)

    uvloop.run(server.serve(settings, read, announce))


def _budget(budget: BudgetSettings) -> str:
    each = f" for each {budget.per}" if budget.per else ""
    span = {"total": "in all", "hour": "an hour"}.get(budget.window, f"a {budget.window}")
    return f"{budget.name}: ${budget.usd:,f} {span}{each}, {budget.enforce}"


def _banner(settings: Settings, file: Path | None, url: str, runtime: "Runtime") -> str:
    budgets = [_budget(budget) for budget in settings.budgets[:_BUDGETS_SHOWN]] or ["none"]
    if len(settings.budgets) > _BUDGETS_SHOWN:
        budgets.append(f"and {len(settings.budgets) - _BUDGETS_SHOWN} more")
    needs_key = runtime.books.keys.ever_defined and not settings.allow_anonymous
    token_file = DataFolder(settings.data_dir).admin_token
    pass_ = f"#token={runtime.viewer_token}" if sys.stdout.isatty() else ""  # never in a log
    lines = [
        f"Meterhouse is listening on {url}",
        f"  Configuration  {file or 'none, so the defaults'}",
        f"  Data           {settings.data_dir}",
        f"  Upstreams      {', '.join(settings.upstreams)}",
        f"  Callers        {'need a Meterhouse key' if needs_key else 'need no Meterhouse key'}",
        "  Budgets        " + ("\n" + " " * 17).join(budgets),
        f"  Admin token    {'as configured' if settings.admin_token else token_file}",
        f"  Console        {url}/meterhouse/{pass_}",
        "",
        "Point your programs at it:",
        f"  export OPENAI_BASE_URL={url}/v1",
        f"  export ANTHROPIC_BASE_URL={url}",
        f"  export GOOGLE_GEMINI_BASE_URL={url}",
    ]
    if settings.local:
        lines.insert(4, f"  Local model    {settings.local.model or 'the default'}, loading")
    if any(upstream.api == "azure" for upstream in settings.upstreams.values()):
        lines.append(f"  export AZURE_OPENAI_ENDPOINT={url}")
    return "\n".join(
        [*lines, "", "Then see what they cost in the console, or with: meterhouse report"]
    )
