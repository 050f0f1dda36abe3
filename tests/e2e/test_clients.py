"""The examples of docs/clients.md, as they are written, on the real libraries."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.harness.process import WAIT_S
from tests.harness.tools import TOOLS, tool

PAGE = (Path(__file__).parents[2] / "docs/clients.md").read_text()
EXAMPLES = re.findall(r"^## ([^\n]*)\n[^#`]*```(python|js)\n(.*?)```", PAGE, re.S | re.M)


def test_no_example_is_missed():
    assert len(EXAMPLES) == len(re.findall(r"```(?:python|js)", PAGE))


@pytest.mark.parametrize(("language", "code"), [pytest.param(*e[1:], id=e[0]) for e in EXAMPLES])
def test_an_example(proxy, provider, language, code):
    python = tool("clients-python", only_ours=True)
    command = (
        [python, "-c"] if language == "python" else [tool("node"), "--input-type=module", "-e"]
    )
    env = {"OPENAI_BASE_URL": f"{proxy.url}/v1", "ANTHROPIC_BASE_URL": proxy.url}
    env |= {"OPENAI_API_KEY": "sk-caller", "ANTHROPIC_API_KEY": "sk-caller"}
    before = len(proxy.records(**{"tags.feature": "search"}))
    done = subprocess.run(
        [*command, code], cwd=TOOLS, env=env, capture_output=True, text=True, timeout=WAIT_S
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Hello there, how are you?") == len(provider.seen) > 0
    records = proxy.records(**{"tags.feature": "search"})
    new = [(r["outcome"], r["input_tokens"], r["usage_source"]) for r in records][: -before or None]
    assert new == [("ok", 1000, "reported")] * len(provider.seen)
