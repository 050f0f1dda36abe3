"""The fuzzer's checks, on seeded changes and on what it has found."""

import random

import pytest

from tests.fuzz import targets
from tests.fuzz.reshaping import reshaped


@pytest.mark.parametrize("target", targets.SEEDS, ids=lambda target: target.__name__)
def test_values_of_the_wrong_shape(target):
    chance = random.Random(1)
    for data in targets.SEEDS[target] * 10:
        for _ in range(6):
            target(data)
            data = reshaped(data, chance)
