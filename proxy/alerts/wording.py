"""An alert as one sentence, for Slack, the log and the command line."""

from decimal import Decimal
from typing import Any

_SENTENCES = {
    "budget.threshold": "{budget} has passed {percent}%: {spent} of {limit} is spent.",
    "budget.exhausted": "{budget} can't pay for a request: {spent} of {limit} is spent.",
    "budget.forecast": "{budget} will run out by {exhausted_at}: {spent} of {limit} is spent.",
    "model.unpriced": "The model {model!r} on {upstream} has no price. Give it one in [prices].",
    "upstream.down": "The model {model!r} on {upstream} is failing ({error}).",
    "upstream.up": "The model {model!r} on {upstream} is answering again.",
    "loop.detected": "{caller} has {what} {repeats} times running, on {model!r}.{refused}",
}


def sentence(kind: str, data: dict[str, Any]) -> str:
    fields = dict(data)
    if kind.startswith("budget."):
        subject = f" of {data['subject']!r}" if data["subject"] else ""
        fields["budget"] = f"The budget {data['name']}{subject}"
        fields["spent"], fields["limit"] = _dollars(data["spent_usd"]), _dollars(data["limit_usd"])
    elif kind == "loop.detected":
        who = [f"{name} {data[name]!r}" for name in ("key", "user", "session") if data[name]]
        fields["caller"] = f"A caller ({', '.join(who) or 'with no key'})"
        fields["what"] = (
            "sent one request" if data["cause"] == "request" else "repeated its tool calls"
        )
        fields["refused"] = " It is refused." if data["action"] == "refuse" else ""
    return ("Test: " if data.get("test") else "") + _SENTENCES[kind].format_map(fields)


def _dollars(amount: str) -> str:
    usd = Decimal(amount)
    return f"${usd:,.2f}" if usd >= 1 or not usd else f"${usd.normalize():f}"
