"""The origin's Q-networks, and how DQN's agent and loop are built from its settings."""

import functools
from collections.abc import Callable
from pathlib import Path

import keras
import tensorflow as tf

from tf2rl_ports.agents.dqn import DQN
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import BadInput
from tf2rl_ports.ports.dqn.loop import EpisodicLoop, StepLoop
from tf2rl_ports.ports.dqn.settings import DQNSettings
from tf2rl_ports.rl import layers
from tf2rl_ports.rl.optimizers import clip_by_global_norm
from tf2rl_ports.rl.schedules import linear
from tf2rl_ports.training.contract import Plan
from tf2rl_ports.training.gym_port import OffPolicyPort
from tf2rl_ports.training.optimizer_parts import build_optimizer
from tf2rl_ports.training.tf1 import Converted, OldCheckpoint, read_eager, require_setting


class DQNPort(OffPolicyPort[DQNSettings]):
    settings_type, agent_type = DQNSettings, DQN

    def network(self, settings: DQNSettings, spaces: Spaces) -> keras.Model:
        """Dense for flat observations, and convolutional for images."""
        if settings.network:
            return layers.users_network(
                settings.network, spaces.observation, spaces.action_size, spaces.action_size
            )
        observation, features = layers.observation_input(spaces.observation, _kernels_and_strides(settings))
        convolutional = layers.holds_images(spaces.observation)
        # The origin ignores `network_type` on CartPole, where it always takes Keras's default.
        scheme = settings.network_type if convolutional else "nature"

        def dense(inputs: keras.KerasTensor, units: int, activation: str, name: str) -> keras.KerasTensor:
            initializers = _initializers(scheme, inputs.shape[-1], convolution=False)
            return keras.layers.Dense(units, activation, name=name, **initializers)(inputs)

        if convolutional:
            features = _convolutions(features, settings) if len(features.shape) == 4 else features
            features = dense(features, settings.fc_units, "relu", "fc1")
        else:
            for number, units in enumerate(settings.hidden_units, start=1):
                features = dense(features, units, "relu", f"dense{number}")
        q = dense(features, spaces.action_size, settings.q_activation, "pred")
        if settings.dueling:
            q = layers.Dueling()(dense(features, 1, "linear", "value"), q)
        return keras.Model(observation, q, name="q_network")

    def create_agent(
        self, settings: DQNSettings, spaces: Spaces, model: keras.Model, make: Callable[..., DQN]
    ) -> DQN:
        loss, limit = settings.loss_fn(), settings.clip_value
        clips = {
            "norm": functools.partial(clip_by_global_norm, limit=settings.clip_norm),
            "by_value": lambda gradients: [tf.clip_by_value(each, -limit, limit) for each in gradients],
        }
        agent = make(
            model,
            build_optimizer(settings.optimizer, model, settings),
            target=self.network(settings, spaces),
            error_loss=loss.of_error,
            reduction=loss.reduction,
            double_q=settings.double_q,
            learning_rate=settings.learning_rate,
            clip=clips.get(settings.grad_clip_flg or ""),
            tau=settings.soft_update_tau if settings.update_hard_or_soft == "soft" else 1.0,
            target_period=max(settings.sync_freq // settings.train_freq, 1),
            exploration="boltzmann" if settings.policy_fn == "Boltzmann" else "epsilon_greedy",
            epsilon=functools.partial(linear, settings.eps_start, settings.eps_end, settings.decay_steps),
            eval_epsilon=settings.eval_epsilon,
        )
        if settings.target_init == "copy":
            agent.reset_targets()
        return agent

    def make_loop(self, settings: DQNSettings, plan: Plan, agent: DQN) -> StepLoop:
        loop_type = EpisodicLoop if settings.loop == "episodic" else StepLoop
        return loop_type(settings, agent, self.make_env(settings))

    def read_tf1(self, path: Path, settings: DQNSettings) -> Converted:
        """The origin's layers have our names, under `model/`."""
        converted = read_eager(OldCheckpoint(path))
        if not settings.network:
            require_setting("dqn.q_activation", settings.q_activation, "linear")
            # A stride is not in the file. The shapes tell the origin's 8 from the paper's 4, but not from 7.
            if "conv1/kernel" in converted.weights and settings.conv1_stride != 4:
                require_setting("dqn.conv1_stride", settings.conv1_stride, 8)
        return converted


def _kernels_and_strides(settings: DQNSettings) -> list[tuple[int, int]]:
    return [(8, settings.conv1_stride), (4, 2), (3, 1)][: len(settings.conv_filters)]


def _convolutions(features: keras.KerasTensor, settings: DQNSettings) -> keras.KerasTensor:
    shapes = zip(settings.conv_filters, _kernels_and_strides(settings), strict=True)
    for number, (filters, (kernel, stride)) in enumerate(shapes, start=1):
        if min(features.shape[1:3]) < kernel:
            raise BadInput("The images are too small for this network. Lower dqn.conv1_stride to 4.")
        initializers = _initializers(settings.network_type, kernel**2 * features.shape[-1], convolution=True)
        layer = keras.layers.Conv2D(
            filters, kernel, stride, activation="relu", name=f"conv{number}", **initializers
        )
        features = layer(features)
    return layers.flattened(features)


def _initializers(scheme: str, fan_in: int, *, convolution: bool) -> dict[str, keras.Initializer]:
    if scheme == "fast" or (scheme == "pytorch" and convolution):
        return layers.orthogonal()
    return {} if scheme == "nature" else layers.fan_in_uniform(fan_in)
