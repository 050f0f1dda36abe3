import json

import pytest

from tests.harness import answers
from tests.harness.answers import CHAT, MESSAGES

FEE = "[prices.acme]\ninput_mtok = 1\noutput_mtok = 2\nrequests_kcount = 10"


@pytest.fixture(scope="module")
def proxy(configured, _provider):
    _provider.reset()
    for model in ("gpt-4o", "gpt-4o", "acme", "acme"):
        configured.send(*CHAT.request(model=model))
    for tokens in (150_000, 150_000, 250_000):  # either side of a long context's rate
        _provider.reply(answers.message("claude-sonnet-4-5", (tokens, 100)))
        configured.send(*MESSAGES.request(model="claude-sonnet-4-5"))
    return configured


CONFIG = ""


def _rows(proxy, *arguments):
    rows = json.loads(proxy.output("what-if", "--json", *arguments))["rows"]
    return {
        row["model"]: (row["priced_as"], float(row["what_if_usd"]), float(row["change_usd"]))
        for row in rows
    }


def test_another_model(proxy):
    before = proxy.records()
    rows = _rows(proxy, "--model", "GPT-4*=claude-haiku-4-5", "--model", "acme=openai/gpt-5")
    assert rows == {
        "claude-sonnet-4-5": ("claude-sonnet-4-5", 2 * 0.4515 + 1.50225, 0),
        "gpt-4o": ("claude-haiku-4-5", 0.003, -0.004),
        "acme": ("gpt-5", 0.0045, 0.0045),
    }
    printed = proxy.output("what-if", "--model", "gpt-4o=gpt-4o-mini")
    assert "tokenizers" in printed
    assert "+ unpriced" in printed
    assert proxy.records() == before


def test_the_present_configuration(proxy):
    proxy.configure(FEE)  # which the running proxy has not read
    try:
        assert _rows(proxy, "--where", "model=acme") == {"acme": ("acme", 0.0224, 0.0224)}
    finally:
        proxy.configure("")


@pytest.mark.parametrize(
    ("swap", "said"),
    [
        ("gpt-4o", "A=B"),
        ("gpt-4o=nonesuch", "no upstream has a price"),
        ("o3=gpt-5", "no recorded call"),
    ],
)
def test_a_mistake_is_named(proxy, swap, said):
    done = proxy.run("what-if", "--model", swap)
    assert (done.returncode, said in done.stderr) == (1, True)
