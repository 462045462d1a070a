"""Generated configurations go to gin and to us, and must mean the same."""

import random
from dataclasses import dataclass
from typing import Any

import gin
import pytest

from tests.config import toys
from tf2rl_ports.config import CommonSettings, Part, choice
from tf2rl_ports.config.resolve import resolve
from tf2rl_ports.config.resolved import Config
from tf2rl_ports.config.statements import read_binding, read_stored
from tf2rl_ports.config.users_gin import callers_gin_set_aside
from tf2rl_ports.errors import BadInput

# A value refers only to those that come before its owner, so that every call ends.
NAMES = ["leaf", "Box", "branch", "root"]
SCOPES = ["", "", "", "a/", "b/", "a/b/", "b/a/", "M1/", "M2/"]
LITERALS = ["1", "-2.5", "1e3", "True", "None", "'text'", "'a:b'", "b'x'", "()", "%PAIR", "%toys.PAIR"]
FAULTS = [
    "leaf.z = 1",
    "absent.x = 1",
    "branch.y = 1",
    "root.x = @absent",
    "root.x = %ABSENT",
    "leaf.x = true",
]


@dataclass(frozen=True, kw_only=True)
class ToySettings(CommonSettings):
    part: Part | None = choice({}, None)
    value: Any = None


def spelt(rng, name):
    return rng.choice(SCOPES) + rng.choice(["", "", "toys.", "tests.config.toys."]) + name


def value_text(rng, level, depth=0):
    kind = rng.choice(["literal", "reference", "reference", "macro", "nest"] if depth < 2 else ["literal"])
    if kind == "reference" and level:
        return f"@{spelt(rng, rng.choice(NAMES[:level]))}{rng.choice(['', '()', '()'])}"
    if kind == "macro":
        return rng.choice(
            [f"%M{rng.randint(0, min(level, 2))}", "%OPAQUE", "@one/singleton()"][: 2 + (level > 0)]
        )
    if kind == "nest":
        one, other = value_text(rng, level, depth + 1), value_text(rng, level, depth + 1)
        return rng.choice(
            [f"[{one}, {other}]", f"({one}, {other})", f"({one},)", f"{{'k': {one}, (1, 2): {other}}}"]
        )
    return rng.choice(LITERALS)


def generated(seed):
    rng = random.Random(seed)
    lines = ["M0 = (0, 'zero')", "one/singleton.constructor = @a/leaf"]
    lines += [f"M{level} = {value_text(rng, level, 1).replace(f'%M{level}', '7')}" for level in (1, 1, 2, 2)]
    for _ in range(rng.randint(3, 14)):
        level = rng.randrange(len(NAMES))
        parameter = rng.choice({"branch": "x", "root": "xyz"}.get(NAMES[level], "xy"))
        owner, value = spelt(rng, NAMES[level]), value_text(rng, level)
        lines.append(
            f"{owner}:\n  {parameter} = {value}" if rng.random() < 0.1 else f"{owner}.{parameter} = {value}"
        )
    # Gin makes a macro's calls in the scope of its name, and not in that of the configurable that uses it.
    lines += [
        f"CALL = @{spelt(rng, 'leaf')}()",
        f"{rng.choice(['a', 'b', 'CALL'])}/leaf.y = 9",
        "root.w = %CALL",
    ]
    lines.append(f"toy_port.part = @{spelt(rng, 'root')}")
    lines.append(f"toy_port.value = (@{spelt(rng, 'branch')}(), [%M0, {rng.choice(LITERALS)}])")
    rng.shuffle(lines)
    return "\n".join(["import tests.config.toys", *lines, *rng.sample(FAULTS, rng.random() < 0.15)])


def by_gin(text):
    with callers_gin_set_aside():
        try:
            gin.parse_config(text)
            gin.finalize()
        except (ValueError, SyntaxError):
            return "refused"
        return toys.toy_port()


def meaning(config):
    with config.in_gin():
        return toys.described(config.settings.part("given")), toys.described(config.settings.value)


def compare(seeds):
    refused = 0
    for text in map(generated, seeds):
        expected = by_gin(text)
        if expected == "refused":
            refused += 1
            with pytest.raises(BadInput):
                resolve("toy_port", ToySettings, read_binding(text))
            continue
        config = resolve("toy_port", ToySettings, read_binding(text))
        stored = resolve("toy_port", ToySettings, read_stored(config.text(), "stored"), stored=True)
        for each in (config, stored, Config.unpack(config.pack())):
            assert repr(meaning(each)) == repr(expected), text
        assert stored.fixed_bindings() == config.fixed_bindings(), text
    assert 0 < refused < len(seeds) / 4


@pytest.mark.extended
def test_generated_configurations_mean_what_they_do_to_gin():
    compare(range(60))


@pytest.mark.slow
def test_many_more():
    compare(range(60, 2000))
