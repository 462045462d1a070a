"""What a run played, reduced to the facts that decide whether two scores can be compared."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

ATARI_STARTS = {(0.0, 30): "noop", (0.25, 0): "sticky"}
# Half an hour of play, the field's usual cap. Longer ones hardly bear on the score.
WHOLE_GAME_FRAMES, WHOLE_GAME_STEPS = 108_000, 27_000


@dataclass(frozen=True)
class Protocol:
    """Runs share a pair of axes only if their protocols are equal."""

    name: str
    step_limit: int | None = None
    """In agent steps; on Atari in frames, and only if it cuts games short."""
    sticky_actions: float | None = None
    """None outside Atari."""
    noop_max: int = 0
    goals: str = ""
    """Navigation: which states of the scenes are sought."""
    changes: str = ""
    """The options, wrappers and rewards that may make it another game than its name says."""

    @classmethod
    def of(cls, environment: Mapping[str, Any], goals: str = "", changes: str = "") -> "Protocol":
        name = str(environment["name"]).removeprefix("tf2rl_ports/")
        limit = environment.get("max_episode_steps")
        if environment.get("sticky_actions") is not None:
            starts = float(environment["sticky_actions"]), int(environment.get("noop_max") or 0)
            return cls(name, _atari_cut(environment), *starts, changes=changes)
        if name in ("CartPole-v0", "CartPole-v1"):  # They differ in nothing but the limit.
            name = "CartPole-v0" if limit == 200 else "CartPole-v1"
        return cls(name, None if limit is None else int(limit), goals=goals, changes=changes)

    @property
    def is_atari(self) -> bool:
        return self.sticky_actions is not None

    @property
    def alterations(self) -> list[str]:
        """Why no figure that others measured under this name compares with it."""
        cut = self.is_atari and self.step_limit and f"episodes cut at {self.step_limit:,} frames"
        return [str(part) for part in (cut, self.changes) if part]

    @property
    def unit(self) -> str:
        """The column that measures progress. Atari ports differ in frames per step, so frames count there."""
        return "env_frames" if self.is_atari else "agent_steps"

    @property
    def unit_words(self) -> str:
        return "frames" if self.is_atari else "agent steps"

    @property
    def starts(self) -> str:
        """The word for this way of starting episodes in the reference files."""
        if self.sticky_actions is None:
            return "default"
        return ATARI_STARTS.get((self.sticky_actions, self.noop_max), "other")

    @property
    def rules(self) -> str:
        parts: list[Any]
        if self.is_atari:
            parts = [
                f"sticky actions {self.sticky_actions:g}" if self.sticky_actions else "no sticky actions",
                f"up to {self.noop_max} no-ops" if self.noop_max else "no no-op starts",
            ]
        else:
            limit = self.step_limit and f"{self.step_limit:,}-step limit"
            parts = [self.goals and f"goals {self.goals}", limit]
        return ", ".join(filter(None, [*parts, *self.alterations]))

    def __str__(self) -> str:
        return f"{self.name} ({self.rules})" if self.rules else self.name


def without_version(name: str) -> str:
    return re.sub(r"-v\d+$", "", name)


def _atari_cut(environment: Mapping[str, Any]) -> int | None:
    """The lower of the time limit and the emulator's own cap, in frames, if games do not count as whole."""
    steps = environment.get("max_episode_steps") or math.inf
    by_steps = steps * environment["frames_per_step"] if steps < WHOLE_GAME_STEPS else math.inf
    frames = min(by_steps, environment.get("emulator", {}).get("max_num_frames_per_episode") or math.inf)
    return round(frames) if frames < WHOLE_GAME_FRAMES else None
