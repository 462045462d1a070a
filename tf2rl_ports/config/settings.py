"""The settings that every port has, and the hooks by which a port's own class shapes its configuration."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator

from tf2rl_ports.config.parts import Part, choice, leaves
from tf2rl_ports.envs.names import atari_roms, canonical_name
from tf2rl_ports.envs.reading import Handling, Layout
from tf2rl_ports.errors import BadInput
from tf2rl_ports.quantities import Count, Positive, PositiveCount

EnvName = Annotated[str, AfterValidator(canonical_name)]


def free(default: Any, *, shapes_results: bool = False) -> Any:
    """Declares a setting that may differ between the attempts of one run.

    A report takes runs that differ in it for seeds of one experiment, unless it `shapes_results`.
    """
    return field(default=default, metadata={"free": True, "shapes_results": shapes_results})


def used_only(condition: object, when: str, *names: str) -> dict[str, str]:
    """For `unused`: these settings count only if `condition` holds, which `when` puts into words."""
    return {} if condition else dict.fromkeys(names, f"it applies only {when}")


@dataclass(frozen=True, kw_only=True)
class CommonSettings:
    """A port's subclass binds under the port's name. Raise `BadInput` in `__post_init__` for a bad combination."""

    flags: ClassVar[Mapping[str, str]] = {}
    """The settings that `--env` and `--workers` set, if the port takes those flags."""
    other_owners: ClassVar[tuple[str, ...]] = ()
    """Names under which the origin's own gin files bind these settings."""
    aliases: ClassVar[Mapping[str, str | None]] = {}
    """Other names of settings, as `name` or `owner.name`; None for one that the origin accepted and ignored."""

    seed: Count = 0
    """Seeds every random stream."""
    steps: PositiveCount | None = free(None)
    """Stops at this total of agent steps; None leaves it to the port's own rule."""
    gpu_id: Count | None = free(None)
    """The first GPU to use."""
    deterministic: bool = free(False)
    """Makes a GPU's operations repeatable, for exact resumes, at some cost in speed."""
    tensor_float_32: bool = free(False, shapes_results=True)
    """Lets a GPU round products to 10 bits: faster, but no longer the original's numbers."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """What the hidden layers multiply in during an update. Weights, outputs and acting stay float32."""
    checkpoint_seconds: Positive = free(600.0)
    """Seconds between checkpoints."""
    stall_seconds: Positive = free(600.0)
    """A step that takes longer fails the run, which names the line where it hangs."""
    eval_max_steps: PositiveCount = 27_000
    """An evaluation episode is cut off after this many steps, and counted as such."""
    eval_video: bool = free(False)
    """Films each evaluation in training into `videos/`."""
    execution: Literal["fast", "plain", "eager"] = free("fast")
    """`'plain'` leaves out every speed trick, and `'eager'` compilation too."""
    agent: Part | None = choice({}, None)
    """A subclass of the port's agent, to train in its place."""
    callbacks: tuple[Part, ...] = field(default=(), metadata={"options": {}, "free": True})
    """Callbacks that watch the run, such as `[@StopWhenGood()]`."""
    init_from: str | None = free(None, shapes_results=True)
    """The run whose weights a new run starts from. `{seed}` in it stands for this run's seed."""
    init_checkpoint: Count | str | None = free(None, shapes_results=True)
    """Which policy of `init_from` to take: `'best'` or a step; None takes its last."""
    frozen_layers: tuple[str, ...] = ()
    """The layers that do not learn, by name or by a pattern such as `'conv*'`."""
    stop_at_return: float | None = free(None)
    """Ends the run at an evaluation whose mean return reaches this."""
    keep_policy_every: PositiveCount | None = free(None)
    """Keeps a policy every so many agent steps, for `--checkpoint STEP`."""

    def unused(self) -> dict[str, str]:
        """The settings that the others leave without effect, each with why. Binding one brings a notice."""
        return used_only(self.init_from, "with init_from", "init_checkpoint")

    def unused_for(self, images: bool) -> dict[str, str]:
        """The same, once it is known whether the observations hold images."""
        return {}

    def require_steps_within(self, setting: str) -> None:
        """For the setting at whose step the learning rate reaches zero."""
        if (self.steps or 0) > (last := getattr(self, setting)):
            raise BadInput(
                f"--steps {self.steps:,} lies beyond {setting} = {last:,}, where the learning rate reaches zero. A "
                f"longer schedule is a new run: raise {setting}, and choose another folder."
            )

    def unused_without(self, episodes: str) -> dict[str, str]:
        """`eval_interval`, if the setting of that name leaves an evaluation no episodes."""
        evaluates = getattr(self, episodes) or self.stop_at_return is not None
        return used_only(evaluates, f"with {episodes} above 0", "eval_interval")

    def for_weights_of(self, trained: Self) -> Self:
        """These settings, mended to play weights that were trained under others. May raise `BadInput`."""
        return self

    def name_for_weight(self, name: str, source: "CommonSettings") -> str | None:
        """For `init_from`: our name for a weight, such as `fc/kernel`, of a run with those settings; or None."""
        return name


def _as_names(keys: Any) -> Any:
    if keys is None:
        return None
    return [str(key) for key in keys] if isinstance(keys, list | tuple) else [str(keys)]


@dataclass(frozen=True, kw_only=True)
class EnvSettings(CommonSettings):
    """Those of every port that takes a gymnasium environment."""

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
        may_apply = any(self.plays_atari) or not hasattr(self, "atari")
        return super().unused() | used_only(may_apply, "to Atari games", "atari")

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
