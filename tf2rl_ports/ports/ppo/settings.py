"""Everything that binds as `ppo.<name>`."""

from dataclasses import dataclass
from typing import Annotated, Literal

from tf2rl_ports.config import Part, choice, used_only
from tf2rl_ports.loops.settings import OnPolicySettings
from tf2rl_ports.quantities import Count, Fault, Fraction, NonNegative, Positive, Width
from tf2rl_ports.training.optimizer_parts import keras_optimizer


@dataclass(frozen=True, kw_only=True)
class PPOSettings(OnPolicySettings):
    epochs: Width = 10
    minibatches: Width = 8
    normalize_rewards: bool = True
    # With the paper's shorter horizon, a lander learns to hover.
    gamma: Fraction = 0.997
    gae_lambda: Fraction = 0.97
    learning_rate: Positive = 5e-4

    normalize_at: Literal["update", "step"] = "update"
    """When the statistics of `normalize_observations` move: in updates, or at each step as in the origin."""
    normalizer_gamma: Annotated[
        Fraction | None, Fault(0.99, lambda settings: settings.normalize_rewards and settings.gamma != 0.99)
    ] = None
    """The discount of the return whose deviation scales the rewards; None is `gamma`."""

    network: Part | None = choice({}, None)
    """Your own `(observation_shape, action_size) -> keras.Model`, which gives logits or means, and a value."""
    hidden_units: tuple[Width, ...] = (64, 64)
    """The widths of the tanh layers, for observations that are not images."""
    value_network: Annotated[
        Literal["copy", "shared"], Fault("shared", lambda settings: not any(settings.plays_atari))
    ] = "copy"
    """Whether the value has such layers of its own. Convolutions and an LSTM are always shared."""
    lstm_units: Count | None = None
    """The width of an LSTM before the two heads; None or 0 leaves it out."""

    clip_range: Positive = 0.2
    """How far from 1 the ratio of an action's probabilities may move with profit."""
    final_clip_range: NonNegative | None = None
    """The range that is reached linearly at `total_steps`; None keeps the first."""
    value_clip: Annotated[Positive | Literal["clip_range"] | None, Fault("clip_range")] = None
    """The same limit for a value, in units of return; None, as in the paper, has none."""
    entropy_coef: NonNegative = 0.0
    """The weight of the entropy bonus."""
    value_coef: NonNegative = 0.5
    """The weight of half the value's squared error."""
    max_grad_norm: Positive = 0.5
    """The largest global norm of the gradients."""
    optimizer: Part | None = choice({"keras_optimizer": keras_optimizer}, None)
    """A Keras optimizer; None is TF1's Adam."""
    epsilon: Positive = 1e-5
    """What that Adam adds to the root of the mean square."""

    def unused(self) -> dict[str, str]:
        layers = ("hidden_units", "value_network", "lstm_units")
        return (
            super().unused()
            | used_only(not self.network, "to the built-in networks", *layers)
            | used_only(self.normalize_observations, "with normalize_observations", "normalize_at")
            | used_only(not self.optimizer, "with optimizer = None", "epsilon")
        )
