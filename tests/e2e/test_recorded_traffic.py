"""Every recorded exchange, through a real process."""

import json
import random
from decimal import Decimal

from tests.harness.provider import Reply
from tests.harness.traffic import TOKENS, exchanges

ASKED_FOR_USAGE = b',"stream_options":{"include_usage":true}'


def _reply(row, chance):
    body = row["response"].encode()
    headers = row["response_headers"] | {"Content-Type": row["content_type"]}
    if row["stream"]:
        cuts = [0, *sorted(chance.sample(range(len(body)), 8)), len(body)]
        pieces = [body[start:end] for start, end in zip(cuts, cuts[1:], strict=False)]  # noqa: RUF007
        body = [step for piece in pieces for step in (piece, 0.001)]
    return Reply(body, row["status"], headers)


def _without_usage_chunk(stream):
    def is_usage_only(event):
        if not event.startswith(b"data: {"):
            return False
        chunk = json.loads(event[6:])
        return bool(chunk.get("usage")) and not chunk.get("choices")

    return b"\n\n".join(event for event in stream.split(b"\n\n") if not is_usage_only(event))


def test_bytes_and_tokens(new_proxy, provider):
    rows, chance = exchanges(), random.Random(1)
    config = "".join(
        f'[upstreams.r-{name}]\napi = "anthropic"\nbase_url = "PROVIDER"\n'
        for name in {row["provider"] for row in rows}
    )
    proxy = new_proxy("retry.base_s = 0.001\nloops = []\n" + config).start()
    sent = {}
    for row in rows:
        provider.answer = lambda seen, row=row: _reply(row, chance)
        body = None if row["request"] is None else json.dumps(row["request"]).encode()
        conversation = {"x-meterhouse-user": row["source"].rpartition("#")[0][-250:]}
        answer = proxy.send(f"/r-{row['provider']}{row['path']}", body, conversation, row["method"])
        received, expected = provider.last.body, row["response"].encode()
        if answer.headers["x-meterhouse-edits"] == "include_usage":
            received, expected = (
                received.replace(ASKED_FOR_USAGE, b""),
                _without_usage_chunk(expected),
            )
        assert (provider.last.path, received) == (row["path"], body or b""), row["id"]
        assert (answer.status, answer.body) == (row["status"], expected), row["id"]
        for name, value in row["response_headers"].items():
            assert answer.headers[name] == value
        sent[answer.headers["x-meterhouse-request-id"]] = row

    records = proxy.wait_for_records(len(rows))
    assert sorted(record["id"] for record in records) == sorted(sent)
    assert [record["flags"] for record in records if record["flags"]] == [], "none is a loop"
    assert "ERROR" not in proxy.log
    charged = set()
    for record in reversed(records):
        row = sent[record["id"]]
        expected = row["expected"]
        has_failed = row["status"] >= 400 or bool(row.get("stream_error"))
        assert record["outcome"] == ("upstream_error" if has_failed else "ok"), row["id"]
        got = [record[f"{kind}_tokens"] for kind in TOKENS]
        if row["method"] == "GET" and expected:
            is_repeat = row["path"].partition("?")[0] in charged
            charged.add(row["path"].partition("?")[0])
            expected = None if is_repeat else expected
        if not expected:
            assert got == [0] * 5 or record["usage_source"] == "estimated", row["id"]
        elif not expected.get("disputed"):
            assert got == [expected[f"{kind}_tokens"] for kind in TOKENS], row["id"]
            assert record["usage_source"] == "reported"
            assert record["model"] == (expected["model"] or record["requested_model"])
            if (stated := expected["provider_cost_usd"]) is not None:
                stated += expected.get("detail", {}).get("upstream_cost_usd", 0)
                assert abs(Decimal(record["cost_usd"]) - Decimal(stated)) < Decimal("1e-9")
                assert record["cost_source"] == "provider"
