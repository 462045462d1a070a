"""Everything that binds as `ddpg.<name>`, and the exploration noises that it can choose.

A noise maps its previous value, zero at an episode's start, to the next.
"""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np

from tf2rl_ports.config import EnvName, Part, choice, used_only
from tf2rl_ports.loops.settings import OffPolicySettings
from tf2rl_ports.quantities import Count, Decay, Fault, Fraction, NonNegative, Positive, Width
from tf2rl_ports.training.optimizer_parts import keras_optimizer


def ou(
    previous: np.ndarray,
    mu: float,
    sigma: float,
    rng: np.random.Generator,
    *,
    theta: NonNegative = 0.15,
    dt: Annotated[Positive, Fault(0.01)] = 1.0,
) -> np.ndarray:
    """One step of an Ornstein-Uhlenbeck process.

    theta: How strongly the noise is drawn back to its mean.
    dt: The time that one step stands for.
    """
    pull = theta * (mu - previous) * dt
    return previous + pull + sigma * math.sqrt(dt) * rng.standard_normal(len(previous))


def gaussian(
    previous: np.ndarray,
    mu: float,
    sigma: float,
    rng: np.random.Generator,
    *,
    shared_draw: Annotated[bool, Fault(True)] = False,
) -> np.ndarray:
    """Noise that is drawn anew at each step.

    shared_draw: Whether all dimensions get the same number, as in the origin.
    """
    return np.full(len(previous), mu) + sigma * rng.standard_normal(1 if shared_draw else len(previous))


@dataclass(frozen=True, kw_only=True)
class DDPGSettings(OffPolicySettings):
    other_owners: ClassVar[tuple[str, ...]] = ("train_eval",)

    seed: Count = 123

    env_name: EnvName = "Pendulum-v1"
    """The environment, which must have bounded continuous actions."""

    random_process: Part = choice({"ou": ou, "gaussian": gaussian}, "ou")
    """The exploration noise that is added to the actor's action."""
    mu: Annotated[float, Fault(0.3)] = 0.0
    """The noise's mean."""
    sigma: NonNegative = 0.2
    """The noise's scale."""
    action_clip: Annotated[Positive | None, Fault(None)] = 1.0
    """Clips the noisy action to this size, where 1 is the space's bound; None does not clip."""
    hot_start_range: Annotated[Literal["bounds", "unit"], Fault("bounds")] = "unit"
    """Draws the first random actions within the bounds, which then scale them again, or within [-1, 1]."""

    actor_network: Part | None = choice({}, None)
    """Your own `(observation_shape, action_size) -> keras.Model`, with actions in [-1, 1]."""
    critic_network: Part | None = choice({}, None)
    """Your own `(observation_shape, action_size) -> keras.Model`, from `[observation, action]` to a value."""
    hidden_units: tuple[Width, Width] = (400, 300)
    """The widths of the two hidden layers of the actor, and of the critic."""
    initializer: Literal["orthogonal", "paper"] = "paper"
    """The first weights: orthogonal, or uniform as in the paper."""
    batch_norm: bool = False
    """Whether the networks have the paper's batch normalisation."""
    target_init: Annotated[Literal["independent", "copy"], Fault("independent")] = "copy"
    """Whether a target network starts with random weights of its own, or as a copy."""

    tau: Fraction = 0.01
    """The share of the online weights that each update gives the targets."""
    L2_reg: NonNegative = 0.0
    """The critic's penalty is `L2_reg * l2_coefficient * sum(w^2)`."""
    l2_coefficient: NonNegative = 0.01
    """The penalty's second factor."""
    l2_on_biases: Annotated[bool, Fault(True)] = False
    """Whether the penalty covers the critic's biases too."""
    optimizer: Part | None = choice({"keras_optimizer": keras_optimizer}, None)
    """A Keras optimizer for the actor and another for the critic; None is TF1's Adam."""
    actor_learning_rate: Positive = 1e-4
    """The actor's learning rate."""
    critic_learning_rate: Positive = 1e-3
    """The critic's learning rate."""
    beta1: Decay = 0.9
    """Adam's decay of the mean gradient."""
    beta2: Decay = 0.999
    """Adam's decay of the mean square."""
    epsilon: Positive = 1e-8
    """What Adam adds to the root of the mean square."""

    def unused(self) -> dict[str, str]:
        built_in = not (self.actor_network and self.critic_network)
        return (
            super().unused()
            | used_only(built_in, "to the built-in networks", "hidden_units", "initializer", "batch_norm")
            | used_only(not self.optimizer, "with optimizer = None", "beta1", "beta2", "epsilon")
            | used_only(self.L2_reg, "with an L2_reg above 0", "l2_coefficient", "l2_on_biases")
            | used_only(self.hot_start, "with a hot_start", "hot_start_range")
        )
