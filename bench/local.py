"""The local model's speed: one request against transformers' `generate()`, and eight against one.

Each figure is new tokens over the whole time of the call, reading the prompt included. The worker's
also include HTTP. The three are measured in turn, round after round, so that a busy moment on the
machine falls on all alike, and each ratio is the median of the rounds' own.
"""

import argparse
import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import aiohttp
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging

from localmodel import devices

TOPICS = ["rivers", "bread", "chess", "volcanoes", "sailing", "bees", "clocks", "glass"]
CHATS = [[{"role": "user", "content": f"Write a long essay about {topic}."}] for topic in TOPICS]


class Baseline:
    def __init__(self, name: str, device: str) -> None:
        self._network: Any = AutoModelForCausalLM.from_pretrained(name, dtype=devices.dtype(device))
        self._network.to(device)
        tokenizer: Any = AutoTokenizer.from_pretrained(name)
        self._inputs = tokenizer.apply_chat_template(
            CHATS[0], add_generation_prompt=True, return_tensors="pt", enable_thinking=False
        ).to(device)

    def rate(self, tokens: int) -> float:
        start = time.perf_counter()
        output = self._network.generate(**self._inputs, do_sample=False, max_new_tokens=tokens)
        count: int = len(output[0].tolist()) - self._inputs["input_ids"].shape[1]
        return count / (time.perf_counter() - start)


@contextmanager
def worker(name: str, device: str) -> Iterator[str]:
    """Starts a worker with as many threads as this process has, and yields its socket."""
    with tempfile.TemporaryDirectory() as folder:
        socket = f"{folder}/socket"
        command = [sys.executable, "-m", "localmodel", "--socket", socket, "--model", name]
        command += ["--device", device, "--threads", str(torch.get_num_threads())]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            reports = map(json.loads, process.stdout or [])
            outcome = next((report for report in reports if report["state"] != "loading"), {})
            if outcome.get("state") != "ready":
                sys.exit(f"The worker didn't start: {outcome.get('detail', 'it gave no reason')}")
            yield socket


async def worker_rate(socket: str, requests: int, tokens: int) -> float:
    async def ask(messages: list[dict[str, str]]) -> int:
        body = {"messages": messages, "temperature": 0, "max_tokens": tokens}
        async with session.post("http://localhost/v1/chat/completions", json=body) as response:
            response.raise_for_status()
            return int((await response.json())["usage"]["completion_tokens"])

    async with aiohttp.ClientSession(connector=aiohttp.UnixConnector(socket)) as session:
        start = time.perf_counter()
        counts = await asyncio.gather(*map(ask, CHATS[:requests]))
        return sum(counts) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.local", description=__doc__)
    parser.add_argument("--device", choices=["auto", "cuda", "mps", "cpu"], default="auto")
    parser.add_argument("--model", help="a hub name or a folder; by default, the worker's own")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--tokens", type=int, default=128, help="new tokens for each request")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    logging.disable_progress_bar()
    device = devices.choose(options.device)
    devices.use_threads(options.threads)
    name = options.model or devices.default_model(device)

    with worker(name, device) as socket:
        baseline = Baseline(name, device)

        def measure(tokens: int) -> list[float]:
            served = (asyncio.run(worker_rate(socket, n, tokens)) for n in (1, len(CHATS)))
            return [baseline.rate(tokens), *served]

        measure(2)  # to warm up
        print(f"{name} on {device}, {torch.get_num_threads()} thread(s), {options.tokens} tokens")
        print("tokens a second:  generate()  one request  eight at once")
        rounds = []
        for number in range(1, options.rounds + 1):
            rounds.append(measure(options.tokens))
            print("round {:<10}{:12.1f}{:13.1f}{:15.1f}".format(number, *rounds[-1]), flush=True)

    alone = statistics.median(one / generate for generate, one, _ in rounds)
    batched = statistics.median(eight / one for _, one, eight in rounds)
    print(f"one request / generate():    {alone:.2f} x (target 0.9)")
    print(f"eight at once / one request: {batched:.2f} x (target 3)")


if __name__ == "__main__":
    main()
