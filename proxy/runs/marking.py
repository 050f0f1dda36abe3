"""How a run's calls are told apart and held to its budget, with no help from the command."""

import re
import secrets
from decimal import Decimal
from typing import Literal

from proxy.config.policies import BudgetSettings

PREFIX = "/meterhouse/run/"
TAG = "run"
PATH = re.compile(rf"{PREFIX}([hsn][0-9a-f]{{16}})(?=/|\Z)")
"""An id's first letter says whether its run has a hard budget, a soft one, or none."""

_NAMES: dict[Literal["hard", "soft"], str] = {"hard": "(run)", "soft": "(soft run)"}
BUDGETS: dict[str, BudgetSettings] = {
    enforce: BudgetSettings.model_construct(
        name=name,
        match={f"tags.{TAG}": [f"{enforce[0]}*"]},
        per=f"tags.{TAG}",
        usd=Decimal(0),
        window="total",
        enforce=enforce,
        alert_at=[],
    )
    for enforce, name in _NAMES.items()
}
"""Each run sets its own limit, as an override. No configured budget can have these names."""


def new_run(enforce: str | None) -> str:
    return (enforce or "none")[0] + secrets.token_hex(8)
