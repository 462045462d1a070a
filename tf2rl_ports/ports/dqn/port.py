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

_SCHEMES: dict[str, tuple[layers.Scheme, layers.Scheme]] = {
    "fast": (layers.orthogonal, layers.orthogonal),
    "nature": (lambda _: {}, lambda _: {}),
    "pytorch": (layers.orthogonal, layers.fan_in_uniform),
    "torch7": (layers.fan_in_uniform, layers.fan_in_uniform),
}
"""Of the convolutions and of the dense layers, by `network_type`."""


class DQNPort(OffPolicyPort[DQNSettings]):
    settings_type, agent_type = DQNSettings, DQN

    def network(self, settings: DQNSettings, spaces: Spaces) -> keras.Model:
        """Dense for flat observations, and convolutional for images."""
        actions = spaces.action_size
        if settings.network:
            return layers.users_network(settings.network, spaces.observation, actions, actions)
        kernels = [(8, settings.conv1_stride), *layers.NATURE_KERNELS[1 : len(settings.conv_filters)]]
        observation, features = layers.observation_input(spaces.observation, kernels)
        convolutional = layers.holds_images(spaces.observation)
        # The origin ignores `network_type` on CartPole, where it always takes Keras's default.
        of_conv, of_dense = _SCHEMES[settings.network_type if convolutional else "nature"]
        if len(features.shape) == 4:
            if not layers.fits(features.shape[1:], kernels):
                raise BadInput("The images are too small for this network. Lower dqn.conv1_stride to 4.")
            features = layers.conv_stack(features, settings.conv_filters, kernels, of_conv)
        widths, name = ([settings.fc_units], "fc") if convolutional else (settings.hidden_units, "dense")
        features = layers.dense_stack(features, widths, name, scheme=of_dense)
        q = layers.dense(features, actions, "pred", settings.q_activation, of_dense)
        if settings.dueling:
            q = layers.Dueling()(layers.dense(features, 1, "value", None, of_dense), q)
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
