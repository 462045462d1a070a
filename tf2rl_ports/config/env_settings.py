"""The settings of every port that takes a gymnasium environment."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from tf2rl_ports.config.parts import leaves
from tf2rl_ports.config.settings import CommonSettings, free, used_only
from tf2rl_ports.envs.names import atari_roms
from tf2rl_ports.envs.reading import Handling, Layout
from tf2rl_ports.quantities import Positive


def _as_names(keys: Any) -> Any:
    if keys is None:
        return None
    return [str(key) for key in keys] if isinstance(keys, list | tuple) else [str(keys)]


@dataclass(frozen=True, kw_only=True)
class EnvSettings(CommonSettings):
    env_kwargs: dict[str, Any] = field(default_factory=dict, hash=False)
    """Keyword arguments for the environment's class or factory."""
    observation_keys: Annotated[tuple[str, ...] | None, BeforeValidator(_as_names)] = None
    """The parts of a Dict or Tuple observation to use, as in ['image', 'arm.angle']; None for all."""
    observation_layout: Layout = "auto"
    """Whether arrays are images, and where their channels lie; 'auto' judges by shape and bounds."""
    observation_scale: Positive | None = None
    """What the observation, or each image in it, is multiplied by; None goes by its bounds."""
    normalize_observations: bool = False
    """Whether the network standardises observations by running statistics."""
    normalize_rewards: bool = False
    """Whether rewards are divided, for learning, by the running deviation of the discounted return."""
    observation_rules: Literal[1, 2, 3] = free(3)
    """The edition of the rules by which observations are read. A stored run keeps its own."""

    def unused(self) -> dict[str, str]:
        return super().unused() | used_only(
            any(self.plays_atari) or not hasattr(self, "atari"), "to Atari games", "atari"
        )

    @property
    def plays_atari(self) -> list[bool]:
        """For each of the run's environments."""
        names = leaves(getattr(self, self.flags.get("env", ""), ()))
        return [str(name).rpartition(":")[2] in atari_roms() for name in names]

    @property
    def env_handling(self) -> Handling:
        return Handling(
            self.env_kwargs,
            self.observation_keys,
            self.observation_layout,
            self.observation_scale,
            self.normalize_observations,
            self.normalize_rewards,
            self.observation_rules,
        )
