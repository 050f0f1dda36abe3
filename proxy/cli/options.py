"""The options that commands share."""

from pathlib import Path
from typing import Annotated

import typer

from proxy.config.loading import find_file, load
from proxy.config.settings import Settings
from proxy.problem import Problem

Config = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        envvar="METERHOUSE_CONFIG",
        help="Default: meterhouse.toml, here or in your configuration folder.",
    ),
]
DataDir = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Default: meterhouse in your data folder.")
]
Where = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=VALUE", help="Only these requests, such as user=ada. Repeatable."),
]


def settings_from(config: Path | None, data_dir: Path | None) -> Settings:
    return load(find_file(config), data_dir=data_dir)


def filters_from(where: list[str] | None) -> dict[str, str]:
    pairs = [condition.partition("=") for condition in where or ()]
    if not all(equals for _, equals, _ in pairs):
        raise Problem("--where takes NAME=VALUE, such as model=gpt-4o or tags.env=prod")
    filters = {name.strip(): value for name, _, value in pairs}
    if len(filters) < len(pairs):
        raise Problem("--where takes each name once")
    return filters
