"""Everything that binds as `dqn.<name>`, and the losses, optimizers and wrappers that it can choose."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, SupportsFloat

import gymnasium as gym
import tensorflow as tf
from pydantic import BeforeValidator

from tf2rl_ports.config import EnvName, Part, choice, choices, used_only
from tf2rl_ports.config.parts import Options
from tf2rl_ports.envs.wrappers import WRAPPERS
from tf2rl_ports.loops.settings import ATARI_PIPELINES, OffPolicySettings
from tf2rl_ports.quantities import Count, Decay, Fault, Fraction, NonNegative, Positive, PositiveCount, Width
from tf2rl_ports.rl import losses
from tf2rl_ports.rl.optimizers import Adam, Optimizer, RMSProp
from tf2rl_ports.training.optimizer_parts import OPTIMIZERS, keras_optimizer

Reduction = Literal["mean", "sum"]

_CONVOLUTIONAL = ("network_type", "conv_filters", "conv1_stride", "fc_units")
_OriginsCartPole = BeforeValidator(lambda name: "CartPole-v0" if str(name).lower() == "cartpole" else name)
_QuotedNone = BeforeValidator(lambda value: None if value == "None" else value)


class Loss(NamedTuple):
    """The gradient is that of the batch's `reduction`; the logged loss is always the mean."""

    of_error: Callable[[tf.Tensor], tf.Tensor]
    reduction: Reduction


def huber_loss(*, reduction: Reduction = "mean") -> Loss:
    """Squared up to an error of 1, and linear beyond.

    reduction: Whether the gradient is that of the batch's mean loss or of its sum.
    """
    return Loss(losses.huber, reduction)


def mean_squared_error() -> Loss:
    return Loss(tf.square, "mean")


def rmsprop(
    variables: Sequence[tf.Variable], settings: Any, *, initial_mean_square: NonNegative = 0.0
) -> Optimizer:
    """TensorFlow 1's, with the port's `decay`, `momentum`, `epsilon` and `centered`.

    initial_mean_square: Where the running mean squares start.
    """
    return RMSProp(
        variables,
        decay=settings.decay,
        momentum=settings.momentum,
        epsilon=settings.epsilon,
        centered=settings.centered,
        initial_mean_square=initial_mean_square,
    )


def positional_adam(variables: Sequence[tf.Variable], settings: Any) -> Optimizer:
    """The origin hands RMSProp's constants to any optimizer by position, so they become Adam's betas."""
    return Adam(variables, beta1=settings.decay, beta2=settings.momentum, epsilon=settings.epsilon)


class PenaliseLastStep(gym.Wrapper):
    """The episodic variant's -1 for an episode's last step.

    at_time_limit: Whether an episode that reaches its time limit is penalised too.
    """

    def __init__(self, env: gym.Env, *, at_time_limit: Annotated[bool, Fault(True)] = False) -> None:
        super().__init__(env)
        self._at_time_limit = at_time_limit

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        penalised = terminated or (truncated and self._at_time_limit)
        return observation, -1.0 if penalised else reward, terminated, truncated, info


LOSSES: Options = {
    "huber_loss": huber_loss,
    "mean_squared_error": mean_squared_error,
    "MSE": mean_squared_error,
    "tf.losses.huber_loss": huber_loss,
    "tf.losses.mean_squared_error": mean_squared_error,
}
_OPTIMIZERS: Options = {
    "rmsprop": rmsprop,
    **OPTIMIZERS,
    "tf.train.RMSPropOptimizer": rmsprop,
    "tf.train.AdamOptimizer": positional_adam,
}


@dataclass(frozen=True, kw_only=True)
class DQNSettings(OffPolicySettings):
    other_owners: ClassVar[tuple[str, ...]] = ("train_eval",)
    aliases: ClassVar[Mapping[str, str | None]] = {
        # The origin passes `centered` by position, where TF1 takes it for `use_locking`.
        "train_eval.centered": None,
        "learning_start": "hot_start",
        "epsilon_start": "eps_start",
        "epsilon_end": "eps_end",
    }

    seed: Count = 123
    n_step: Width = 3

    env_name: Annotated[EnvName, _OriginsCartPole] = "CartPole-v1"
    """The environment; a bare `cartpole` is `CartPole-v0`, as in the origin."""
    atari: Part = choice(ATARI_PIPELINES, "deepmind_atari")
    """The pipeline that an Atari game goes through."""
    wrappers: tuple[Part, ...] = choices({**WRAPPERS, "penalise_last_step": PenaliseLastStep})

    loop: Annotated[Literal["steps", "episodic"], Fault("episodic")] = "steps"
    """Whether updates follow steps, or there is one at each episode's end, as in the origin's older program."""
    train_freq: PositiveCount = 2
    sync_freq: PositiveCount = 250
    """Agent steps between syncs of the target network."""
    sync_probability: Fraction = 0.5
    """The episodic loop's chance of a sync after each episode."""
    update_hard_or_soft: Literal["hard", "soft"] = "hard"
    """Whether a sync copies the weights, or moves the target by `soft_update_tau` towards them."""
    soft_update_tau: Fraction = 0.01
    """The share of the online weights that a soft sync gives the target."""
    target_init: Annotated[Literal["independent", "copy"], Fault("independent")] = "copy"
    """Whether a target network starts with random weights of its own, or as a copy."""

    policy_fn: Literal["Eps", "Boltzmann"] = "Eps"
    """Exploration in training: epsilon-greedy, or a draw from the softmax of the Q-values."""
    eps_start: Fraction = 1.0
    """The first chance of a random action."""
    eps_end: Fraction = 0.02
    """The final chance of a random action."""
    decay_steps: PositiveCount = 10_000
    """How long epsilon takes to fall from `eps_start` to `eps_end`."""
    decay_unit: Literal["steps", "episodes"] = "steps"
    """What `decay_steps` counts."""
    eval_epsilon: Fraction = 0.0
    """The chance of a random action in evaluation."""

    network: Part | None = choice({}, None)
    """Your own `(observation_shape, num_actions) -> keras.Model`, with one value for each action."""
    network_type: Literal["fast", "nature", "pytorch", "torch7"] = "fast"
    """First weights for images: orthogonal, Glorot, a mix of the first and last, or uniform by fan-in."""
    hidden_units: tuple[Width, ...] = (64, 64)
    """The widths of the dense layers, for observations without images."""
    conv_filters: tuple[Width, Width, Width] | tuple[Width, Width] = (32, 64, 64)
    """The filters of the two or three convolutions."""
    conv1_stride: Annotated[Width, Fault(8)] = 4
    """The first convolution's stride."""
    fc_units: Width = 512
    """The width of the dense layer after the convolutions."""
    q_activation: Annotated[Literal["linear", "relu"], Fault("relu")] = "linear"
    """The activation of the layer that gives the Q-values."""
    dueling: bool = False
    """Whether the network has separate value and advantage heads (Wang et al. 2016)."""

    double_q: bool = True
    """Whether the online network chooses the action that the target network values (van Hasselt et al. 2016)."""
    loss_fn: Part = choice(LOSSES, "mean_squared_error")
    """The loss of a temporal-difference error."""
    grad_clip_flg: Annotated[Literal["norm", "by_value"] | None, _QuotedNone] = "norm"
    """Clips the gradients by their global norm or element by element; None does not clip."""
    clip_norm: Positive = 10.0
    """The largest global norm of the gradients."""
    clip_value: Positive = 1.0
    """The largest size of a gradient's element."""
    optimizer: Annotated[Part, Fault("tf.train.AdamOptimizer")] = choice(_OPTIMIZERS, "adam")
    """The rule that turns gradients into steps."""
    learning_rate: Positive = 5e-4
    """The first learning rate."""
    final_learning_rate: Positive | None = None
    """The rate that is reached linearly at `num_frames`; None keeps the first."""
    decay: Decay = 0.95
    """RMSProp's decay of the mean square; the origin's Adam takes it for beta 1."""
    momentum: Decay = 0.0
    """RMSProp's momentum; the origin's Adam takes it for beta 2."""
    epsilon: Positive = 1e-5
    """The epsilon of RMSProp, inside the root, and of the origin's Adam. `@adam` has `adam.epsilon`."""
    centered: bool = False
    """Whether RMSProp subtracts the square of the mean gradient."""

    def unused(self) -> dict[str, str]:
        optimizer, soft = self.optimizer.function, self.update_hard_or_soft == "soft"
        # An optimizer of the user's is handed these settings, and may read any.
        constants = optimizer not in (Adam, keras_optimizer)
        built_in = ("dueling", "hidden_units", "q_activation", *_CONVOLUTIONAL)
        epsilon = ("eps_start", "eps_end", "decay_steps", "decay_unit")
        return (
            super().unused()
            | used_only(self.loop == "steps", "with loop = 'steps'", "train_freq", "sync_freq")
            | used_only(self.loop == "episodic", "with loop = 'episodic'", "sync_probability")
            | used_only(soft, "with update_hard_or_soft = 'soft'", "soft_update_tau")
            | used_only(self.policy_fn == "Eps", "with policy_fn = 'Eps'", *epsilon)
            | used_only(not self.network, "to the built-in networks", *built_in)
            | used_only(self.grad_clip_flg == "norm", "with grad_clip_flg = 'norm'", "clip_norm")
            | used_only(self.grad_clip_flg == "by_value", "with grad_clip_flg = 'by_value'", "clip_value")
            | used_only(constants, "to @rmsprop and @tf.train.AdamOptimizer", "decay", "momentum", "epsilon")
            | used_only(constants and optimizer is not positional_adam, "to @rmsprop", "centered")
        )

    def unused_for(self, images: bool) -> dict[str, str]:
        dense = used_only(not images, "to observations without images", "hidden_units")
        return dense | used_only(images, "to images", *_CONVOLUTIONAL)
