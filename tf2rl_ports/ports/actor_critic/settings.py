"""Everything that binds as `a3c.<name>` or `paac.<name>`, and the value losses, clippings and optimizers to choose."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import tensorflow as tf
from annotated_types import Ge, Gt, Le, Lt, MaxLen, MinLen

from tf2rl_ports.agents.actor_critic import elementwise
from tf2rl_ports.config import EnvName, Part, choice, free, used_only
from tf2rl_ports.config.parts import Options
from tf2rl_ports.envs import CATCH
from tf2rl_ports.envs.stages import playfield_atari
from tf2rl_ports.errors import BadInput
from tf2rl_ports.loops.settings import LoopSettings
from tf2rl_ports.ports.actor_critic.frames import origin_atari, paper_atari
from tf2rl_ports.ports.actor_critic.models import MODELS, Distance
from tf2rl_ports.quantities import (
    Count,
    Decay,
    Fault,
    Fraction,
    NonNegative,
    Positive,
    PositiveCount,
    Width,
    WorkerCount,
)
from tf2rl_ports.rl.distributions import LIKELIHOODS
from tf2rl_ports.rl.optimizers import Adam, Optimizer, RMSProp, clip_by_global_norm
from tf2rl_ports.training.optimizer_parts import OPTIMIZERS, keras_optimizer

Probability = Annotated[float, Gt(0), Lt(1)]
FrameSide = Annotated[int, Gt(0), Le(1024)]


def pairwise(values: tf.Tensor, returns: tf.Tensor, all_returns: tf.Tensor) -> tf.Tensor:
    """`sum_j (G[j] - V[i])^2`: the origin's broadcasting slip, which pulls each value to the mean return."""
    return tf.reduce_sum(tf.square(all_returns[None, :] - values[:, None]), axis=1)


def clip_by_average_norm(gradients: Sequence[tf.Tensor], limit: float) -> list[tf.Tensor]:
    """Holds each tensor's norm to `limit` times its number of elements, so it binds only on the smallest."""
    ceilings = [limit * gradient.shape.num_elements() for gradient in gradients]
    pairs = zip(gradients, ceilings, strict=True)
    return [gradient * (ceiling / tf.maximum(tf.norm(gradient), ceiling)) for gradient, ceiling in pairs]


def rmsprop(variables: Sequence[tf.Variable], settings: Any) -> Optimizer:
    return RMSProp(
        variables,
        decay=settings.rms_decay,
        epsilon=settings.rms_epsilon,
        initial_mean_square=settings.initial_mean_square,
    )


PIPELINES: Options = {
    "origin_atari": origin_atari,
    "paper_atari": paper_atari,
    "playfield_atari": playfield_atari,
}
VALUE_LOSSES: Options = {"pairwise": pairwise, "elementwise": elementwise}
CLIPPINGS: Options = {"average_norm": clip_by_average_norm, "global_norm": clip_by_global_norm}


@dataclass(frozen=True, kw_only=True)
class ActorCriticSettings(LoopSettings):
    flags: ClassVar[Mapping[str, str]] = {"env": "env", "workers": "n_threads"}
    # The origin reads neither initializer setting, and its two intervals pace console lines only.
    aliases: ClassVar[Mapping[str, str | None]] = dict.fromkeys(
        ("weight_init", "lpq_init", "stat_interval", "score_interval")
    )

    env: EnvName = "CartPole-v1"
    """The environment's id, or an Atari game's name."""
    atari: Annotated[Part, Fault("origin_atari")] = choice(PIPELINES, "paper_atari")
    """Atari's preprocessing: `@origin_atari`, `@paper_atari` or `@playfield_atari`."""
    im_h: FrameSide = 84
    """The height of Atari's and Catch's frames."""
    im_w: FrameSide = 84
    """The width of Atari's and Catch's frames."""
    stacked_frames: Annotated[int, Gt(0), Le(64)] = 4
    """How many of the latest frames make one observation."""
    catch_stale_frames: Annotated[bool, Fault(True)] = False
    """Whether a Catch episode opens with three frames of the one before, as in the origin."""
    reward_clip: Annotated[
        Positive | Literal["atari"] | None, Fault(1.0, lambda settings: not any(settings.plays_atari))
    ] = "atari"
    """Rewards are held within this of zero for learning. 'atari' is 1 on Atari and else None, for no limit."""
    reward_scale: Positive = 1.0
    """Multiplies rewards for learning, after clipping."""

    model: Part = choice(MODELS, "a3cff")
    """One of the origin's six architectures."""
    network: Part | None = choice({}, None)
    """A function of your own that builds the network, in place of `model`."""
    pixel_range: Annotated[
        tuple[float, float] | None, Fault(None, lambda settings: settings.env == CATCH)
    ] = (0.0, 1.0)
    """The network's inputs for uint8's 0 and 255; None takes the origin's."""
    conv_filters: Annotated[tuple[Width, ...], MinLen(1), MaxLen(3)] = (32, 64)
    """The filters of each convolution. A third entry adds the Nature network's 3x3 layer."""
    fc_units: Width = 256
    """The width of the dense layer after the convolutions."""
    hidden_units: tuple[Width, ...] = (64, 64)
    """The widths of the dense layers, for observations that are not images."""
    hidden_activation: Literal["relu", "tanh"] = "tanh"
    """The activation of those dense layers."""
    lstm_units: Annotated[int, Ge(0), Le(2**13)] | None = None
    """The width of an LSTM before the two heads; None or 0 leaves it out."""
    initial_deviation: Positive = 0.5
    """The first standard deviation of continuous actions, whose bounds are -1 and 1."""
    mean_limit: Positive | None = None
    """Squashes the means of continuous actions to within this of zero; None leaves them free."""
    ppa: Width = 16
    """LPQ's and GLPQ's prototypes per action."""
    lpq_distance_fn: Distance = "euc2"
    """The distance to a prototype: squared Euclidean, or Manhattan."""
    lpq_temp: Positive = 1.0
    """Multiplies LPQ's similarities."""
    lpq_p0: Probability = 0.9
    """The greatest probability that GLPQ can give an action at the start."""
    lpq_pN: Probability | None = None
    """That probability at `T_max`; None holds it at `lpq_p0`, as the origin does."""

    n_threads: WorkerCount = 8
    """A3C's threads, or PAAC's environments."""
    T_max: PositiveCount = 200_000
    """The agent steps after which the run ends."""
    t_max: Width = 10
    """The most steps that an environment takes between two updates."""
    gae_lambda: Fraction = 1.0
    """The lambda of generalised advantage estimation; 1 gives the paper's n-step returns."""
    likelihood: Annotated[Part, Fault("floored_softmax")] = choice(LIKELIHOODS, "categorical")
    """How a Discrete action's probability is computed: `@floored_softmax` or `@categorical`."""
    entropy_beta: NonNegative = 0.01
    """The weight of the entropy bonus."""
    value_loss: Annotated[Part, Fault("pairwise")] = choice(VALUE_LOSSES, "elementwise")
    """The origin's `@pairwise` value loss, or the paper's `@elementwise` one."""
    value_weight: NonNegative = 0.5
    """The weight of the value loss."""
    reduction: Literal["sum", "mean"] = "mean"
    """Whether the steps' losses are summed or averaged."""
    loss_scale: Positive = 1.0
    """Multiplies the whole loss."""

    clipping: Annotated[Part, Fault("average_norm")] = choice(CLIPPINGS, "global_norm")
    """How gradients are clipped: `@average_norm` or `@global_norm`."""
    clip_norm: Positive = 40.0
    """The limit of that clipping."""
    optimizer: Part = choice({"rmsprop": rmsprop, **OPTIMIZERS}, "rmsprop")
    """`@rmsprop`, `@adam` or `@keras_optimizer`. All of A3C's threads share its statistics."""
    lr: Positive = 1e-3
    """The first learning rate, which falls linearly towards zero at `T_max`, but not below `min_lr`."""
    min_lr: Annotated[NonNegative | None, Fault(None)] = 1e-4
    """A floor under the learning rate; None lets the last updates go backwards, as in the origin."""
    rms_decay: Decay = 0.99
    """The decay of RMSProp's mean squares."""
    rms_epsilon: Positive = 1e-5
    """RMSProp's epsilon, inside the root."""
    initial_mean_square: NonNegative = 0.0
    """Where RMSProp's mean squares start."""

    eval_interval: PositiveCount = 25_000
    """Agent steps between two evaluations."""
    eval_episodes: Count = 10
    """The episodes of each evaluation, and of the closing one; 0 turns them off."""
    render: bool = free(False)
    """Shows the screens of A3C's threads in one window."""

    def __post_init__(self) -> None:
        if not self.min_lr:
            self.require_steps_within("T_max")
        if self.model.name.rpartition("/")[2] not in MODELS:
            raise BadInput(
                f"model must be one of {', '.join(MODELS)}. Bind a network of your own to `network`."
            )
        if self.network and self.model.name != "a3cff":
            raise BadInput(f"The model {self.model.name} and a network of your own cannot both apply.")
        if self.network and self.lstm_units:
            raise BadInput(
                "lstm_units adds an LSTM to the built-in networks, and not to a network of your own."
            )

    def unused(self) -> dict[str, str]:
        head, frames = self.model().head, self.env == CATCH or all(self.plays_atari)
        layers = ("conv_filters", "fc_units", "hidden_units", "hidden_activation")
        rmsprop = self.optimizer.function not in (Adam, keras_optimizer)
        return (
            super().unused()
            | used_only(frames, "to Atari and Catch", "im_h", "im_w", "stacked_frames")
            | used_only(self.env == CATCH, "to Catch", "catch_stale_frames")
            | used_only(not all(self.plays_atari), "without images", "hidden_units", "hidden_activation")
            | used_only(not self.network, "to the built-in networks", *layers)
            | used_only(head != "dense", "to @a3clpq and @a3cglpq", "ppa", "lpq_distance_fn")
            | used_only(head == "lpq", "to @a3clpq", "lpq_temp")
            | used_only(head == "glpq", "to @a3cglpq", "lpq_p0", "lpq_pN")
            | used_only(rmsprop, "to @rmsprop", "rms_decay", "rms_epsilon", "initial_mean_square")
            | self.unused_without("eval_episodes")
        )

    def unused_for(self, images: bool) -> dict[str, str]:
        return used_only(images, "to images", "conv_filters", "fc_units")

    @property
    def reward_limit(self) -> float | None:
        if self.reward_clip == "atari":
            return 1.0 if all(self.plays_atari) else None
        return self.reward_clip

    def learning_rate_at(self, agent_steps: int) -> float:
        """By the origin's T, which starts at 1. Without a floor, the last few updates go backwards."""
        rate = self.lr * (1 - (agent_steps + 1) / self.T_max)
        return rate if self.min_lr is None else max(rate, self.min_lr)

    def is_finished_at(self, agent_steps: int) -> bool:
        return agent_steps + 1 >= self.T_max

    # The on-policy loop's names for the origin's.
    epochs = minibatches = 1
    num_envs = property(lambda self: self.n_threads)
    rollout_steps = property(lambda self: self.t_max)
    total_steps = property(lambda self: self.T_max)


@dataclass(frozen=True, kw_only=True)
class PAACSettings(ActorCriticSettings):
    env_processes: Count | None = free(None)
    """Processes that step the environments; None is one per core on Atari, and else none."""
