"""DDPG behind the ports' contract."""

from pathlib import Path

import gymnasium as gym
import keras

from tf2rl_ports.compute.devices import Devices
from tf2rl_ports.envs.make import make_env
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import BadInput
from tf2rl_ports.policy.policy import Deterministic, Policy
from tf2rl_ports.ports.ddpg import agent as agents
from tf2rl_ports.ports.ddpg import tf1
from tf2rl_ports.ports.ddpg.fast import FastDDPG, FastDDPGLoop
from tf2rl_ports.ports.ddpg.loop import DDPGLoop
from tf2rl_ports.ports.ddpg.networks import actor_network, critic_network
from tf2rl_ports.ports.ddpg.settings import DDPGSettings
from tf2rl_ports.rl import weights
from tf2rl_ports.rl.named_weights import Networks
from tf2rl_ports.rl.optimizers import Adam, Optimizer
from tf2rl_ports.run.checkpoints import Checkpoint
from tf2rl_ports.training.contract import Plan, Port, Trainer, build_agent, tricks_apply
from tf2rl_ports.training.off_policy import replay_bytes
from tf2rl_ports.training.optimizer_parts import build_optimizer
from tf2rl_ports.training.tf1 import Converted


class DDPGPort(Port[DDPGSettings]):
    settings_type = DDPGSettings

    def make_env(self, settings: DDPGSettings, *, render: bool = False) -> gym.Env:
        return make_env(
            settings.env_name,
            wrappers=settings.wrappers,
            max_episode_steps=settings.max_episode_steps,
            render=render,
            handling=settings.env_handling,
        )

    def plan(self, settings: DDPGSettings) -> Plan:
        spaces, protocol = self.probe(settings)
        _require_suitable(spaces)
        needed = replay_bytes(self, settings)
        return Plan(spaces, protocol, settings.num_frames, needed, "memory_size", weight_copies=8)

    def policy(self, settings: DDPGSettings, spaces: Spaces) -> Policy:
        return Policy(actor_network(settings, spaces), spaces, Deterministic())

    def spaces_for(self, settings: DDPGSettings, env: gym.Env) -> Spaces:
        return _require_suitable(super().spaces_for(settings, env))

    def make_agent(self, settings: DDPGSettings, spaces: Spaces, devices: Devices) -> agents.DDPG:
        with devices.scope():
            actor, target_actor = (actor_network(settings, spaces) for _ in range(2))
            critic, target_critic = (critic_network(settings, spaces) for _ in range(2))
            if settings.target_init == "copy":
                weights.blend_into(target_actor, actor)
                weights.blend_into(target_critic, critic)
            agent = build_agent(
                FastDDPG if tricks_apply(settings) else agents.DDPG,
                settings,
                actor,
                _optimizer(settings, actor),
                critic,
                _optimizer(settings, critic),
                learning_rate=settings.actor_learning_rate,
                critic_learning_rate=settings.critic_learning_rate,
                target_actor=target_actor,
                target_critic=target_critic,
                tau=settings.tau,
                l2=settings.L2_reg * settings.l2_coefficient,
                l2_on_biases=settings.l2_on_biases,
                noise=lambda previous, rng: settings.random_process(
                    previous, settings.mu, settings.sigma, rng
                ),
                action_clip=settings.action_clip,
                spaces=spaces,
                devices=devices,
            )
        if isinstance(agent, FastDDPG):
            agent.has_stock_critic = not settings.critic_network
        return agent

    def read_tf1(self, path: Path, settings: DDPGSettings) -> Converted:
        return tf1.convert(path)

    def further_networks(self, settings: DDPGSettings, spaces: Spaces, checkpoint: Checkpoint) -> Networks:
        critic = critic_network(settings, spaces)
        # The agent's training variables open with the critic's.
        weights.restore(critic.variables, checkpoint.read("state")["agent"][: len(critic.variables)])
        return {"critic/": critic}

    def trainer(self, settings: DDPGSettings, plan: Plan, devices: Devices) -> Trainer[DDPGSettings]:
        devices.require_rows(settings.batch_size, "ddpg.batch_size")
        agent = self.make_agent(settings, plan.spaces, devices)
        return (FastDDPGLoop if isinstance(agent, FastDDPG) else DDPGLoop)(self, settings, agent)


def _optimizer(settings: DDPGSettings, network: keras.Model) -> Optimizer:
    if settings.optimizer:
        return build_optimizer(settings.optimizer, network)
    return Adam(
        weights.trainable(network), beta1=settings.beta1, beta2=settings.beta2, epsilon=settings.epsilon
    )


def _require_suitable(spaces: Spaces) -> Spaces:
    spaces.require("ddpg", continuous=True)
    if not spaces.action.is_bounded():
        raise BadInput(
            f"ddpg scales its actor's output to the action bounds, and {spaces.action} is unbounded. "
            "Give the environment's action space finite bounds, or try paac."
        )
    return spaces
