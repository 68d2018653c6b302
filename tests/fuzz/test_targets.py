"""Runs each fuzz target without the fuzzer, on its samples with random damage."""

import random

import pytest

from tests.fuzz.targets import TARGETS

PIECES = [
    b"",
    b"\0",
    b"\xff",
    b"\n",
    b"\r",
    b'"',
    b"\\",
    b"[",
    b"}",
    b",",
    b"-",
    b"9" * 30,
    b"1e999",
]


def damaged(rng, samples):
    """Return a random sample with up to three small insertions, removals or replacements."""
    data = rng.choice(samples)
    for _ in range(rng.randint(0, 3)):
        position, other = rng.randint(0, len(data)), rng.choice(samples)
        borrowed = other[rng.randrange(len(other)) :][: rng.randint(1, 12)]
        piece = rng.choice([rng.choice(PIECES), rng.randbytes(1), borrowed])
        data = data[:position] + piece + data[position + rng.randint(0, 3) :]
    return data


@pytest.mark.parametrize("name", TARGETS)
def test_damaged_samples_are_parsed_correctly_or_refused(name):
    check, samples = TARGETS[name]
    rng = random.Random(1)
    for _ in range(40 if name == "job_hashes" else 1500):
        check(damaged(rng, samples))
