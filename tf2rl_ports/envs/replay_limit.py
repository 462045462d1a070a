"""Progress and a bound for replaying a game on a resume. A variable sets the bound, since it reaches every process."""

import os
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from tf2rl_ports.errors import BadInput
from tf2rl_ports.rl.waiting import announced

T = TypeVar("T")

VARIABLE = "TF2RL_PORTS_REPLAY_SECONDS"
_DEFAULT_SECONDS = 60.0
_SAMPLE_SECONDS = 5.0


class TooSlow(Exception):
    pass


def replay_seconds() -> float:
    text = os.environ.get(VARIABLE, "").strip()
    try:
        if (seconds := float(text or _DEFAULT_SECONDS)) >= 0:
            return seconds
    except ValueError:
        pass
    raise BadInput(f"{VARIABLE} must be a number of seconds, or inf; not {text!r}.")


def in_time(actions: Sequence[T]) -> Iterator[T]:
    """Raises `TooSlow` at the limit, or as soon as it is plain that they would take over twice as long."""
    limit, began = replay_seconds(), time.monotonic()
    with announced("Replaying the game that was under way", len(actions), "steps") as advance:
        for done, action in enumerate(actions):
            spent = time.monotonic() - began
            expected = spent * len(actions) / max(done, 1)
            if done and (spent > limit or (spent > _SAMPLE_SECONDS and expected > 2 * limit)):
                raise TooSlow(
                    f"replaying its {len(actions):,} steps would take about {expected:,.0f} s, and {VARIABLE} "
                    f"allows {limit:g}"
                )
            yield action
            advance()
