"""The paper's two loops: each actor's (its Algorithm 1), and the learner's (its Algorithm 2)."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from tf2rl_ports.agents.apex import ApeX
from tf2rl_ports.envs.make import protocol_of
from tf2rl_ports.envs.rewards import RewardNormalizer
from tf2rl_ports.errors import require_finite
from tf2rl_ports.policy.own_rule import own_action
from tf2rl_ports.ports.apex.actor_env import ActorEnv
from tf2rl_ports.ports.apex.messages import Connection, Delivery, WeightVector
from tf2rl_ports.ports.apex.prefetch import Prefetcher
from tf2rl_ports.ports.apex.settings import ApexSettings
from tf2rl_ports.ports.apex.stages import TERMINAL
from tf2rl_ports.ports.apex.transitions import Rows, Step, Window, actors_errors, fold
from tf2rl_ports.rl.packing import Packer
from tf2rl_ports.rl.prioritised_replay import PrioritisedReplay
from tf2rl_ports.rl.schedules import Linear
from tf2rl_ports.rl.seeds import stream


class Actor:
    """Plays its environments with recent weights, and sends transitions to the learner."""

    def step(self) -> None:
        settings, envs = self._settings, self.envs
        weights_due = envs[0].tally.steps % (settings.weights_period or settings.trajectory) == 0
        if weights_due and (vector := self._learner.weights()) is not None:
            self.load(vector)
            self._look(envs)
        before, outcomes = [(env.state, env.previous_action, env.q) for env in envs], []
        for env in envs:
            env.previous_action = self.choose(env)
            outcomes.append(env.player.step(env.previous_action)[1:])
        self._look(envs)
        for env, situation, outcome in zip(envs, before, outcomes, strict=True):
            self._send(env, self._record(env, *situation, *outcome))

    def choose(self, env: ActorEnv) -> int:
        self.agent.epsilon, self.agent.previous_action = env.epsilon, env.previous_action
        return int(own_action(self.agent, env.player.observation, env.rng))

    def q_values(self, envs: Sequence[ActorEnv]) -> Iterable[np.ndarray]:
        for env in envs:
            self.agent.previous_action = env.previous_action
            yield self.agent.outputs(env.player.observation)

    def load(self, vector: np.ndarray) -> None:
        self._weights.load(vector)

    def _look(self, envs: Sequence[ActorEnv]) -> None:
        for env, q in zip(envs, self.q_values(envs), strict=True):
            env.state, env.q = env.packer.pack(env.player.observation), q

    def _record(
        self,
        env: ActorEnv,
        state: Any,
        previous: int,
        q: Any,
        reward: float,
        terminated: bool,
        truncated: bool,
    ) -> list[Window]:
        """The n-step windows that the latest step completes."""
        action, ended = env.previous_action, terminated or truncated
        env.tally.count_step(q, action, reward)
        if self._learner_normalizes:
            env.tally.count_return(reward, self._settings.discount_factor, ended)
        terminal = env.player.info.get(TERMINAL, terminated)
        step = Step(state, previous, action, reward, terminal, env.state, q[action], env.q.max())
        if ended:
            for score, length in env.player.reset():
                env.tally.count_game(score, length, env.epsilon)
            self.agent.reset()
            env.previous_action = 0
            self._look([env])
        return env.windows.add(step, episode_ends=ended)

    def _send(self, env: ActorEnv, windows: list[Window]) -> None:
        for batch in env.sender.add(windows):
            rows = fold(batch, self._settings.discount_factor, self._clipping)
            errors = actors_errors(batch, rows) if self._sets_priorities else None
            self._learner.push(env.tally.delivery(rows, errors))

    def __init__(
        self, settings: ApexSettings, index: int, envs: Sequence[gym.Env], agent: ApeX, learner: Connection
    ) -> None:
        self._settings, self.agent, self._learner, self._weights = (
            settings,
            agent,
            learner,
            WeightVector(agent),
        )
        numbered = enumerate(envs, start=index * len(envs))
        self.envs = [ActorEnv(settings, number, env, learner.welcome) for number, env in numbered]
        # Only the learner knows the rewards' scale, so it is then sent them raw, and sets the priorities.
        self._learner_normalizes = protocol_of(envs[0]).get("normalize_rewards", False)
        self._clipping = "abs_one" if settings.clips_rewards and not self._learner_normalizes else None
        self._sets_priorities = settings.priorities_from == "actors" and not self._learner_normalizes
        agent.reset()
        self._look(self.envs)


class Learner:
    """Takes batches into the replay, samples, updates, and renews the sampled priorities."""

    batches: Prefetcher
    updates_owed: float

    def step(self, take: Callable[[bool], Delivery | None]) -> dict[str, float] | None:
        """The metrics of the update, if there was one. `take` is told whether a batch is worth a short wait.

        The origin takes at most one batch, and updates regardless. A `replay_ratio` ties the two.
        """
        paced = self._settings.replay_ratio is not None
        if (not paced or self.updates_owed < 1) and (delivery := take(paced or not self.warm)):
            self.store(delivery)
        return self.update() if self.warm and (not paced or self.updates_owed >= 1) else None

    def store(self, delivery: Delivery) -> None:
        rows, errors = delivery.transitions, delivery.errors
        if self.normalizer and delivery.returns:
            self.normalizer.include(np.array(delivery.returns))
        if errors is None:
            errors = self.agent.priorities(self._normalized(rows).batch(self._packer))
        require_finite(float(errors.sum()))
        self.replay.add(rows._asdict(), errors)
        if self.warm:
            self.updates_owed += self._settings.updates_per_batch

    def update(self) -> dict[str, float]:
        began = time.perf_counter()
        slots, added, batch = self.batches.next()
        self.agent.learning_rate = self._learning_rate(self.agent.updates)
        metrics = self.agent.update(batch)
        require_finite(metrics["loss"])
        self.replay.reprioritise(slots, self.agent.latest["td_error"], added)
        self.updates_owed = max(self.updates_owed - 1, 0.0)
        return {**metrics, "seconds": time.perf_counter() - began}

    def _normalized(self, rows: Rows) -> Rows:
        return rows._replace(reward=self.normalizer.scaled(rows.reward)) if self.normalizer else rows

    @property
    def warm(self) -> bool:
        return self.replay.added > self._settings.warmup_batches * self._settings.trajectory

    def __init__(
        self, settings: ApexSettings, agent: ApeX, replay: PrioritisedReplay, packer: Packer
    ) -> None:
        self._settings, self.agent, self.replay, self._packer = settings, agent, replay, packer
        self._learning_rate = Linear(
            settings.start_learning_rate, settings.end_learning_rate, settings.learning_frame
        )
        self.rng, self.updates_owed = stream(settings.seed, "replay"), 0.0
        self.normalizer: RewardNormalizer | None = None
        self.batches = Prefetcher(
            replay,
            lambda: replay.sample(settings.batch_size, self.rng),
            lambda sample: self._normalized(Rows(**sample.rows)).batch(packer, sample.weights),
            settings.prefetch_batches,
        )
