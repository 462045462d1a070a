"""Arguments that several commands share."""

import argparse
import re
from collections.abc import Sequence


def count(text: str) -> int:
    """A whole number, also as `1e6` or `1_000_000`."""
    try:
        return int(text)
    except ValueError:
        if not float(text).is_integer():
            raise
        return int(float(text))


def one_flag_per_binding(words: Sequence[str]) -> list[str]:
    """The origins take `--gin_params A B`. With `nargs="+"`, a target that follows would be taken for a binding."""
    spread: list[str] = []
    after_binding = False
    for word in words:
        further = after_binding and bool(re.match(r"\s*([\w./]+\s*=|(import|include|from)\s)", word))
        after_binding = further or spread[-1:] in (["-p"], ["--gin_param"], ["--gin_params"])
        spread.append(f"--gin_param={word}" if further else word)
    return spread


def add_bindings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-p",
        "--gin_param",
        "--gin_params",
        dest="bindings",
        action="append",
        default=[],
        metavar="BINDING",
        help="one gin binding, such as 'dqn.batch_size = 64' (repeatable)",
    )


def add_trust(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trust", action="store_true", help="import and call the code that someone else's run names"
    )


def add_configuration(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        metavar="TARGET",
        help="a preset (dqn/cartpole), a .gin file, a run folder, a port's name, or module:Class for your own port",
    )
    parser.add_argument("--seed", type=count, metavar="N", help="the seed of every random stream")
    parser.add_argument("--steps", type=count, metavar="N", help="stop at this total of agent steps")
    parser.add_argument("--env", metavar="ID", help="an Atari game, a gymnasium id, or module:Id")
    parser.add_argument("--workers", type=count, metavar="N", help="threads, environments, actors or ranks")
    parser.add_argument(
        "--gin_file",
        action="append",
        default=[],
        metavar="FILE",
        help="a gin file to apply on top (repeatable)",
    )
    add_bindings(parser)
    add_trust(parser)
    parser.add_argument("--config", metavar="FILE", help="apex: the origin's config.json")
