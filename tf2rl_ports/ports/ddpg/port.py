"""Builds DDPG's agent from its settings."""

from collections.abc import Callable
from pathlib import Path

import keras

from tf2rl_ports.agents.ddpg import DDPG
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.ports.ddpg import tf1
from tf2rl_ports.ports.ddpg.loop import DDPGLoop
from tf2rl_ports.ports.ddpg.networks import actor_network, critic_network
from tf2rl_ports.ports.ddpg.settings import DDPGSettings
from tf2rl_ports.rl import weights
from tf2rl_ports.rl.optimizers import Adam, Optimizer
from tf2rl_ports.training.gym_port import OffPolicyPort
from tf2rl_ports.training.optimizer_parts import build_optimizer
from tf2rl_ports.training.tf1 import Converted


class DDPGPort(OffPolicyPort[DDPGSettings]):
    settings_type, agent_type, loop_type = DDPGSettings, DDPG, DDPGLoop
    actions, weight_copies = ("bounded",), 8

    def network(self, settings: DDPGSettings, spaces: Spaces) -> keras.Model:
        return actor_network(settings, spaces)

    def create_agent(
        self, settings: DDPGSettings, spaces: Spaces, model: keras.Model, make: Callable[..., DDPG]
    ) -> DDPG:
        target_actor = self.network(settings, spaces)
        critic, target_critic = (critic_network(settings, spaces) for _ in range(2))
        agent = make(
            model,
            _optimizer(settings, model),
            critic,
            _optimizer(settings, critic),
            learning_rate=settings.actor_learning_rate,
            critic_learning_rate=settings.critic_learning_rate,
            target_actor=target_actor,
            target_critic=target_critic,
            tau=settings.tau,
            l2=settings.L2_reg * settings.l2_coefficient,
            l2_on_biases=settings.l2_on_biases,
            noise=lambda previous, rng: settings.random_process(previous, settings.mu, settings.sigma, rng),
            action_clip=settings.action_clip,
        )
        if settings.target_init == "copy":
            agent.reset_targets()
        return agent

    def read_tf1(self, path: Path, settings: DDPGSettings) -> Converted:
        return tf1.convert(path)


def _optimizer(settings: DDPGSettings, network: keras.Model) -> Optimizer:
    if settings.optimizer:
        return build_optimizer(settings.optimizer, network)
    return Adam(
        weights.trainable(network), beta1=settings.beta1, beta2=settings.beta2, epsilon=settings.epsilon
    )
