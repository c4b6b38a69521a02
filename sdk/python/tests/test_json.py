import json
import random
from decimal import Decimal

import pytest

from gapless._json import _Unusual, loads


def test_fractions_keep_every_digit():
    assert str(loads(b"9007199254740993.10")) == "9007199254740993.10"


def test_integers_beyond_the_limit_of_int():
    digits = "9" * 5000
    numbers = loads(f"[{digits}, 9007199254740993, 0.10]".encode())
    assert [str(n) for n in numbers] == [digits, "9007199254740993", "0.10"]
    assert [type(n) for n in numbers] == [Decimal, int, Decimal]


def value(rng, depth):
    size = range(rng.randrange(4))
    kind = rng.randrange(3 if depth else 1)
    if kind == 1:
        return [value(rng, depth - 1) for _ in size]
    if kind == 2:
        return {f"k{n}": value(rng, depth - 1) for n in size}
    return rng.choice([None, True, -1, 1.5, "", '"],'])


@pytest.mark.parametrize("seed", range(5))
def test_the_slow_reader_agrees_with_the_standard_one(seed):
    rng = random.Random(seed)
    for _ in range(500):
        text = json.dumps(value(rng, 4), indent=rng.choice([None, 1]))
        if rng.random() < 0.5:
            at = rng.randrange(len(text))
            damage = rng.choice(["", *"[]{},:"])
            text = text[:at] + damage + text[at + rng.randrange(2):]
        try:
            want = json.loads(text, parse_float=Decimal)
        except ValueError:
            with pytest.raises(ValueError):
                _Unusual(text).read()
        else:
            assert _Unusual(text).read() == want
