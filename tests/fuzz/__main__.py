"""Fuzzes one of targets.py with atheris. `scripts/fuzz` runs this."""

import random
import sys
from pathlib import Path

import atheris

from tests.fuzz.reshaping import reshaped

with atheris.instrument_imports(include=["proxy"]):
    from tests.fuzz import targets


def _mutate(data, most, seed):
    chance = random.Random(seed)
    return (reshaped(data, chance) if seed % 3 else atheris.Mutate(data, most))[:most]


name, seconds = sys.argv[1:]
target, corpus = getattr(targets, name), Path(".tools", "fuzz", name)
corpus.mkdir(parents=True, exist_ok=True)
for number, seed in enumerate(targets.SEEDS[target]):
    (corpus / f"seed{number}").write_bytes(seed)
limits = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=1500", "-max_len=8192"]
flags = [name, str(corpus), f"-artifact_prefix={corpus}-", "-verbosity=0", "-print_final_stats=1"]
atheris.Setup([*flags, *limits], target, custom_mutator=_mutate)
atheris.Fuzz()
