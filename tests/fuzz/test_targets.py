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


def damaged(chance, samples):
    data = chance.choice(samples)
    for _ in range(chance.randint(0, 3)):
        at, other = chance.randint(0, len(data)), chance.choice(samples)
        borrowed = other[chance.randrange(len(other)) :][: chance.randint(1, 12)]
        piece = chance.choice([chance.choice(PIECES), chance.randbytes(1), borrowed])
        data = data[:at] + piece + data[at + chance.randint(0, 3) :]
    return data


@pytest.mark.parametrize("name", TARGETS)
def test_damaged_samples_are_read_rightly_or_refused(name):
    check, samples = TARGETS[name]
    chance = random.Random(1)
    for _ in range(40 if name == "job_hashes" else 1500):
        check(damaged(chance, samples))
