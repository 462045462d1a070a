"""The evaluation of one policy on several games, whose scores have no common scale."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tf2rl_ports.policy.evaluation import Evaluation


@dataclass
class SeveralGames(Evaluation):
    """Every mean is NaN, and null in JSON: the figures are in `games`."""

    mean_return = std_return = mean_length = math.nan

    @classmethod
    def of(cls, games: Mapping[str, Evaluation]) -> Evaluation:
        """A single game's evaluation comes back as it is."""
        parts = list(games.values())
        if len(parts) == 1:
            return parts[0]
        return cls(
            [value for part in parts for value in part.returns],
            [value for part in parts for value in part.lengths],
            sum(part.cut_off for part in parts),
            dict(games),
        )

    @property
    def games(self) -> dict[str, Evaluation]:
        return self.tasks

    def as_dict(self) -> dict[str, Any]:
        return super().as_dict() | dict.fromkeys(("mean_return", "std_return", "mean_length"))

    def summary(self) -> str:
        return "; ".join(self._lines())

    def text(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> list[str]:
        return [f"{game}: {part.summary()}" for game, part in self.games.items()]
