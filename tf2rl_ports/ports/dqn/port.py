"""Builds DQN's agent and loop from its settings."""

import functools
from collections.abc import Callable
from pathlib import Path

import keras

from tf2rl_ports.agents.dqn import DQN
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.ports.dqn import tf1
from tf2rl_ports.ports.dqn.loop import EpisodicLoop, StepLoop
from tf2rl_ports.ports.dqn.networks import q_network
from tf2rl_ports.ports.dqn.settings import DQNSettings
from tf2rl_ports.rl.optimizers import clip_by_global_norm, clip_by_value
from tf2rl_ports.rl.schedules import Linear
from tf2rl_ports.training.contract import Plan
from tf2rl_ports.training.gym_port import OffPolicyPort
from tf2rl_ports.training.optimizer_parts import build_optimizer
from tf2rl_ports.training.tf1 import Converted


class DQNPort(OffPolicyPort[DQNSettings]):
    settings_type, agent_type = DQNSettings, DQN

    def network(self, settings: DQNSettings, spaces: Spaces) -> keras.Model:
        return q_network(settings, spaces)

    def create_agent(
        self, settings: DQNSettings, spaces: Spaces, model: keras.Model, make: Callable[..., DQN]
    ) -> DQN:
        loss = settings.loss_fn()
        clips = {
            "norm": functools.partial(clip_by_global_norm, limit=settings.clip_norm),
            "by_value": functools.partial(clip_by_value, limit=settings.clip_value),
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
            epsilon=Linear(settings.eps_start, settings.eps_end, settings.decay_steps),
            eval_epsilon=settings.eval_epsilon,
        )
        if settings.target_init == "copy":
            agent.reset_targets()
        return agent

    def make_loop(self, settings: DQNSettings, plan: Plan, agent: DQN) -> StepLoop:
        loop_type = EpisodicLoop if settings.loop == "episodic" else StepLoop
        return loop_type(settings, agent, self.make_env(settings))

    def read_tf1(self, path: Path, settings: DQNSettings) -> Converted:
        return tf1.convert(path, settings)
