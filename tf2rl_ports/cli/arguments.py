"""The kinds of argument, and those that several commands share."""

import argparse
import re
from collections.abc import Callable, Sequence
from operator import methodcaller
from pathlib import Path
from typing import Any

Argument = methodcaller
"""Adds itself to the parser that it is called with."""


class Commands(dict[str, Any]):
    """Decorates the functions of some commands. A function's docstring is its command's help."""

    def __call__(self, name: str, *own: Argument) -> Callable[[Callable[..., None]], Any]:
        return lambda function: self.setdefault(name, (function, own))[0]

    def add_to(self, subparsers: argparse._SubParsersAction) -> None:
        for name, (function, own) in self.items():
            about = function.__doc__ or ""
            parser = subparsers.add_parser(name, help=about.partition("\n")[0], description=about)
            parser.set_defaults(handler=function)
            for add_to in own:
                add_to(parser)


def text(names: str, metavar: str, help: str, **options: Any) -> Argument:
    return methodcaller("add_argument", *names.split(), metavar=metavar, help=help, **options)


def path(name: str, metavar: str, help: str) -> Argument:
    """A shell leaves the tilde of `--out=~/room.h5` as it is."""
    return text(name, metavar, help, type=lambda word: Path(word).expanduser())


def number(name: str, help: str, default: int | None = None) -> Argument:
    shown = help if default is None else f"{help} (default: {default})"
    return text(name, "N", shown, type=count, default=default)


def repeatable(names: str, metavar: str, help: str, **options: Any) -> Argument:
    return text(names, metavar, f"{help} (repeatable)", action="append", default=[], **options)


def switch(name: str, help: str) -> Argument:
    return methodcaller("add_argument", name, help=help, action="store_true")


def count(word: str) -> int:
    """A whole number, also as `1e6` or `1_000_000`."""
    try:
        return int(word)
    except ValueError:
        if not float(word).is_integer():
            raise
        return int(float(word))


def truth(word: str) -> bool:
    """The origin's `--google_colab` takes a value."""
    return ("false", "true", "0", "1").index(word.lower()) % 2 == 1


def label(word: str) -> tuple[str, str]:
    # The labels of variants have equals signs of their own, inside their closing brackets.
    if not (found := re.fullmatch(r"([^=]+ \(.*?\)|[^=]+)=(.+)", word)):
        raise argparse.ArgumentTypeError(f"write NAME=TEXT, as in runs/old=Baseline; not {word!r}")
    return found[1].strip(), found[2].strip()


def one_flag_per_binding(words: Sequence[str]) -> list[str]:
    """The origins take `--gin_params A B`. With `nargs="+"`, a target that follows would be taken for a binding."""
    spread: list[str] = []
    after_binding = False
    for word in words:
        further = after_binding and bool(re.match(r"\s*([\w./]+\s*=|(import|include|from)\s)", word))
        after_binding = further or spread[-1:] in (["-p"], ["--gin_param"], ["--gin_params"])
        spread.append(f"--gin_param={word}" if further else word)
    return spread


BINDINGS = repeatable("-p --gin_param --gin_params", "BINDING", "such as dqn.batch_size=64", dest="bindings")
TRUST = switch("--trust", "import and call the code that someone else's run names")
SEED = number("--seed", "the seed of every random stream")
STEPS = number("--steps", "stop a run at this total of agent steps")
SETTINGS = [
    text("--env", "ID", "an Atari game, a gymnasium id, or module:Id"),
    number("--workers", "threads, environments, actors or ranks"),
    repeatable("--gin_file", "FILE", "a gin file to apply on top"),
    BINDINGS,
    TRUST,
]
CONFIGURATION = [
    text("target", "TARGET", "a preset (dqn/cartpole), .gin file, run folder, port's name or module:Class"),
    SEED,
    STEPS,
    *SETTINGS,
    text("--config", "FILE", "apex: the origin's config.json"),
]
POLICY = [
    text("run", "RUN", "a run folder, or pretrained:PRESET"),
    text("--checkpoint", "best|STEP", "the policy of the best evaluation, or of a step (default: the last)"),
    TRUST,
]
REPORT = [
    text("--title", "TEXT", "the page's heading"),
    number("--last_episodes", "score a seed by its last N training episodes (default: the run's last tenth)"),
    repeatable("--label", "NAME=TEXT", "rename the runs of a label, a preset or a folder", type=label),
    text("--baseline", "LABEL", "test the other arms against this one only"),
    switch("--trust_wrappers", "compare runs whatever their wrappers: none changes the game"),
]
