"""The learner's loop, which is the paper's Algorithm 2."""

import collections
import contextlib
import re
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from tf2rl_ports.agents.apex import ApeX
from tf2rl_ports.envs.normalizers import RewardNormalizer
from tf2rl_ports.envs.player import Game
from tf2rl_ports.errors import BadInput, RunFailure, require_finite
from tf2rl_ports.loops.base import EvaluationSchedule, Loop
from tf2rl_ports.policy.evaluation import Evaluation
from tf2rl_ports.ports.apex.cluster.roles import Endpoint
from tf2rl_ports.ports.apex.cluster.service import LearnerService, Queued, Source
from tf2rl_ports.ports.apex.cluster.supervisor import LocalSupervisor, Supervisor
from tf2rl_ports.ports.apex.games import game_of
from tf2rl_ports.ports.apex.messages import Delivery, WeightVector, Welcome
from tf2rl_ports.ports.apex.settings import ApexSettings
from tf2rl_ports.ports.apex.transitions import Rows, column_types
from tf2rl_ports.rl.packing import Columns, Packer
from tf2rl_ports.rl.prioritised_replay import Prioritisation, PrioritisedReplay
from tf2rl_ports.rl.schedules import linear
from tf2rl_ports.rl.seeds import stream
from tf2rl_ports.rl.transitions import WeightedTransitions
from tf2rl_ports.run.run import Run
from tf2rl_ports.state import State
from tf2rl_ports.training.contract import Plan

_IDLE_SECONDS = 0.05
_TAGS = {"loss": "data/loss", "seconds": "data/time", "td_error": "data/td_error"}


class Learner(Loop):
    """Takes the actors' batches into the replay, samples, updates, and renews the sampled priorities."""

    agent: ApeX
    saved = ("replay", "replay_rng", "updates_owed", "reward_normalizer")

    def __init__(self, settings: ApexSettings, plan: Plan, agent: ApeX, endpoint: Endpoint | None) -> None:
        """Without an `endpoint`, it starts the actors itself."""
        episodes, capacity = settings.num_eval_episodes, settings.replay_capacity
        super().__init__(agent, EvaluationSchedule(settings.eval_interval, episodes, episodes))
        assert agent.spaces
        self.settings, self._endpoint, self._packer = settings, endpoint, Packer(agent.spaces.observation)
        self.types, row_bytes = column_types(self._packer), plan.replay_bytes // capacity
        betas = settings.beta_start, settings.beta_increment
        rule = Prioritisation(settings.alpha, settings.priority_epsilon, *betas)
        self.replay = PrioritisedReplay(capacity, self.types, row_bytes, rule)
        self.replay_rng, self.updates_owed = stream(settings.seed, "replay"), 0.0
        self.reward_normalizer = RewardNormalizer.if_asked(plan.protocol, settings.discount_factor)
        self._games: collections.Counter[int] = collections.Counter()
        self._unpackers = ThreadPoolExecutor(max(settings.prefetch_batches, 1), "prefetch")
        self._prefetched: collections.deque[tuple[np.ndarray, int, Future]] = collections.deque()
        self._supervisor: Supervisor | None = None

    @property
    def warm(self) -> bool:
        return self.replay.added > self.settings.warmup_batches * self.settings.trajectory

    def advance(self, run: Run) -> None:
        """The origin takes at most one batch, and updates regardless. A `replay_ratio` ties the two."""
        if not self._actors_ready(run):
            time.sleep(_IDLE_SECONDS)
            return
        paced = self.settings.replay_ratio is not None
        patience = _IDLE_SECONDS if paced or not self.warm else 0.0
        if (not paced or self.updates_owed < 1) and (queued := self._service.take(patience)):
            self._count_steps_and_games(run, queued)
            self.store(queued.delivery)
        if self.warm and (not paced or self.updates_owed >= 1):
            # A subclass's further metrics keep their names.
            tags = {_TAGS.get(name, name): value for name, value in self.update().items()}
            run.updates += 1
            run.metrics.update(tags)
            run.logs.board("learner").scalars(tags, run.updates)

    def store(self, delivery: Delivery) -> None:
        rows, errors = delivery.transitions, delivery.errors
        if self.reward_normalizer and delivery.returns:
            self.reward_normalizer.include(np.array(delivery.returns))
        if errors is None:
            errors = self.agent.priorities(self._unpacked(rows._asdict(), np.ones(len(rows.action))))
        require_finite(float(errors.sum()))
        self.replay.add(rows._asdict(), errors)
        if self.warm:
            self.updates_owed += self.settings.updates_per_batch

    def update(self) -> dict[str, float]:
        began, settings = time.perf_counter(), self.settings
        slots, added, batch = self._next_batch()
        rates = settings.start_learning_rate, settings.end_learning_rate
        self.agent.learning_rate = linear(*rates, settings.learning_frame, self.agent.updates)
        metrics = self.agent.update(batch)
        require_finite(metrics["loss"])
        self.replay.reprioritise(slots, self.agent.latest["td_error"], added)
        self.updates_owed = max(self.updates_owed - 1, 0.0)
        return {**metrics, "seconds": time.perf_counter() - began}

    @contextlib.contextmanager
    def running(self, run: Run) -> Iterator[None]:
        self.agent.updates, self._first_step = run.updates, run.agent_steps
        source = Source(
            lambda index: Welcome(self.settings.num_actors, run.agent_steps, self._games[index]),
            lambda: run.updates,
            WeightVector(self.agent).read,
        )
        self._service = LearnerService(run.config, self.types, source)
        if self._endpoint:
            self._supervisor = Supervisor(run.config, self._service, self._endpoint)
        else:
            self._supervisor = LocalSupervisor(run.config, self._service)
        try:
            self._supervisor.start()
            yield
        except Exception as error:
            self._supervisor.dismiss(str(error) or type(error).__name__)
            raise
        self._supervisor.dismiss()

    def is_finished(self, run: Run) -> bool:
        return run.agent_steps >= self.settings.total_steps

    def log_evaluation(self, run: Run, evaluation: Evaluation) -> None:
        scores = {f"eval/score/{game}": part.mean_return for game, part in evaluation.games.items()}
        run.logs.board("learner").scalars(scores or {"eval/score": evaluation.mean_return}, run.updates)

    def state(self) -> State:
        return {**super().state(), "games": sorted(self._games.items())}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._games = collections.Counter(dict(state["games"]))
        if not self.warm:  # The replay was discarded.
            self.updates_owed = 0.0

    def close(self) -> None:
        self._unpackers.shutdown(cancel_futures=True)
        if self._supervisor:
            self._supervisor.dismiss()
            self._supervisor.close()

    def _next_batch(self) -> tuple[np.ndarray, int, WeightedTransitions]:
        """Its slots, how many rows the replay had been given when they were drawn, and the batch itself."""
        while len(self._prefetched) <= self.settings.prefetch_batches:
            slots, rows, importance = self.replay.sample(self.settings.batch_size, self.replay_rng)
            if not self.settings.prefetch_batches:
                return slots, self.replay.added, self._unpacked(rows, importance)
            unpacking = self._unpackers.submit(self._unpacked, rows, importance)
            self._prefetched.append((slots, self.replay.added, unpacking))
        slots, added, unpacking = self._prefetched.popleft()
        return slots, added, unpacking.result()

    def _unpacked(self, columns: Columns, importance: np.ndarray) -> WeightedTransitions:
        batch, normalizer = Rows(**columns).batch(self._packer, importance), self.reward_normalizer
        return batch._replace(reward=normalizer.scaled(batch.reward)) if normalizer else batch

    def _actors_ready(self, run: Run) -> bool:
        assert self._supervisor
        try:
            return self._supervisor.ready()
        except (BadInput, RunFailure):
            # The trouble lies with the actors, so what has been learnt is sound.
            if run.agent_steps > self._first_step:
                run.save()
            raise

    def _count_steps_and_games(self, run: Run, queued: Queued) -> None:
        index, game = queued.actor, game_of(self.settings, queued.actor)
        label, folder = game if len(set(self.settings.env)) > 1 else "", re.sub(r"[^\w-]", "_", game)
        for report in queued.delivery.reports:
            ended_at = run.agent_steps + report.ended_at
            run.record_game(Game(report.score, report.episode_step), index, label, ended_at)
            run.logs.board(f"{folder}/actor_{index}").scalars(report.tags(), self._games[index])
            self._games[index] += 1
        run.agent_steps += queued.delivery.steps
