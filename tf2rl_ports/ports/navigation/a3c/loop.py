"""What a worker of nav_a3c does again and again, in whichever thread takes it up."""

import math

import numpy as np

from tf2rl_ports.agents.nav_a3c import NavA3C, Rollout
from tf2rl_ports.policy.own_rule import own_action
from tf2rl_ports.ports.navigation.loop import Cycle, Worker
from tf2rl_ports.ports.navigation.settings import A3CSettings
from tf2rl_ports.rl.returns import discounted_returns


class A3CWorker(Worker[NavA3C, A3CSettings]):
    saved = (*Worker.saved, "max_value")

    def cycle(self, global_step: int) -> Cycle:
        agent, player, settings = self.agent, self.player, self.settings
        observations, actions, rewards = [], [], list[float]()
        terminated = truncated = False
        agent.synchronize()
        while len(rewards) < settings.rollout_length and not (terminated or truncated):
            observations.append(player.observation)
            actions.append(own_action(agent, player.observation, self.rng))
            self.max_value = max(float(self.max_value), agent.latest_value)
            _, reward, terminated, truncated = player.step(actions[-1])
            rewards.append(reward)

        is_final = terminated or (truncated and not settings.bootstrap_at_cap)
        bootstrap = 0.0 if is_final else agent.logits_and_value(player.observation)[1]
        limit = settings.reward_clip or math.inf
        returns = discounted_returns(np.clip(rewards, -limit, limit), settings.gamma, bootstrap)
        metrics = self.update(Rollout(observations, actions, returns))
        return Cycle(len(actions), [metrics], terminated or truncated)
