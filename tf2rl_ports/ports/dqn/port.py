"""DQN behind the ports' contract."""

import functools
from pathlib import Path

import gymnasium as gym

from tf2rl_ports.compute.devices import Devices
from tf2rl_ports.envs.make import make_env
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.policy.policy import EpsilonGreedy, Policy
from tf2rl_ports.ports.dqn import agent as agents
from tf2rl_ports.ports.dqn import tf1
from tf2rl_ports.ports.dqn.ahead import UpdatesAhead
from tf2rl_ports.ports.dqn.fast import FastDQN, FastStepLoop, StepLoopAhead
from tf2rl_ports.ports.dqn.loop import EpisodicLoop, StepLoop
from tf2rl_ports.ports.dqn.networks import q_network
from tf2rl_ports.ports.dqn.overlap import OverlappingStepLoop
from tf2rl_ports.ports.dqn.pipeline import PipelinedStepLoop
from tf2rl_ports.ports.dqn.settings import DQNSettings
from tf2rl_ports.rl import weights
from tf2rl_ports.rl.optimizers import clip_by_global_norm, clip_by_value
from tf2rl_ports.rl.schedules import Linear
from tf2rl_ports.training.contract import Plan, Port, Trainer, build_agent, tricks_apply
from tf2rl_ports.training.off_policy import replay_bytes
from tf2rl_ports.training.optimizer_parts import build_optimizer
from tf2rl_ports.training.tf1 import Converted


class DQNPort(Port[DQNSettings]):
    settings_type = DQNSettings

    def make_env(self, settings: DQNSettings, *, render: bool = False) -> gym.Env:
        return make_env(
            settings.env_name,
            atari=settings.atari,
            wrappers=settings.wrappers,
            max_episode_steps=settings.max_episode_steps,
            render=render,
            handling=settings.env_handling,
        )

    def plan(self, settings: DQNSettings) -> Plan:
        spaces, protocol = self.probe(settings)
        spaces.require("dqn", discrete=True)
        return Plan(spaces, protocol, settings.num_frames, replay_bytes(self, settings), "memory_size")

    def policy(self, settings: DQNSettings, spaces: Spaces) -> Policy:
        return Policy(q_network(settings, spaces), spaces, EpsilonGreedy(settings.eval_epsilon))

    def spaces_for(self, settings: DQNSettings, env: gym.Env) -> Spaces:
        spaces = super().spaces_for(settings, env)
        spaces.require("dqn", discrete=True)
        return spaces

    def make_agent(self, settings: DQNSettings, spaces: Spaces, devices: Devices) -> agents.DQN:
        loss = settings.loss_fn()
        clips = {
            "norm": functools.partial(clip_by_global_norm, limit=settings.clip_norm),
            "by_value": functools.partial(clip_by_value, limit=settings.clip_value),
        }
        with devices.scope():
            model, target = q_network(settings, spaces), q_network(settings, spaces)
            if settings.target_init == "copy":
                weights.blend_into(target, model)
            return build_agent(
                FastDQN if tricks_apply(settings) else agents.DQN,
                settings,
                model,
                build_optimizer(settings.optimizer, model, settings),
                target=target,
                error_loss=loss.of_error,
                reduction=loss.reduction,
                double_q=settings.double_q,
                learning_rate=settings.learning_rate,
                clip=clips.get(settings.grad_clip_flg or ""),
                tau=settings.soft_update_tau if settings.update_hard_or_soft == "soft" else 1.0,
                target_period=max(settings.sync_freq // settings.train_freq, 1),
                exploration="boltzmann" if settings.policy_fn == "Boltzmann" else "epsilon_greedy",
                epsilon=Linear(settings.eps_start, settings.eps_end, settings.decay_steps),
                spaces=spaces,
                devices=devices,
            )

    def read_tf1(self, path: Path, settings: DQNSettings) -> Converted:
        return tf1.convert(path, settings)

    def trainer(self, settings: DQNSettings, plan: Plan, devices: Devices) -> Trainer[DQNSettings]:
        devices.require_rows(settings.batch_size, "dqn.batch_size")
        agent = self.make_agent(settings, plan.spaces, devices)
        if settings.loop == "episodic":
            return EpisodicLoop(self, settings, agent)
        if not isinstance(agent, FastDQN):
            return StepLoop(self, settings, agent)
        if PipelinedStepLoop.suits(agent):
            return PipelinedStepLoop(self, settings, agent)
        if agent.overlaps:
            return OverlappingStepLoop(self, settings, agent, agent.in_two)
        loop = StepLoopAhead if UpdatesAhead.suit(agent, settings.batch_size) else FastStepLoop
        return loop(self, settings, agent)
