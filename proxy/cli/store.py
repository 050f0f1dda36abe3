"""meterhouse store"""

import asyncio

import typer

from proxy.cli.options import Config, DataDir, settings_from
from proxy.config.settings import Settings
from proxy.ledger.folder import DataFolder
from proxy.problem import Problem

app = typer.Typer(help="Look after the stored records.", no_args_is_help=True)


@app.command("rebuild-rollups")
def rebuild(config: Config = None, data_dir: DataDir = None) -> None:
    """Sum the records again, after changing some by hand. Stop the proxy first."""
    records = asyncio.run(_rebuild(settings_from(config, data_dir)))
    print(f"The rollups are rebuilt from {records:,} records.")


async def _rebuild(settings: Settings) -> int:
    from analytics.errors import StoreError
    from analytics.shipper import SourceError
    from analytics.writes import rebuild_rollups
    from proxy.books import open_books

    folder = DataFolder(settings.data_dir)
    folder.lock("store")
    async with open_books(settings, folder) as books:
        try:
            await books.shipper.flush()
            return await books.store.write(rebuild_rollups)
        except (StoreError, SourceError) as error:
            raise Problem(str(error)) from None
