"""Runs the workers of either port in threads. All count towards one global step."""

import collections
import functools
import threading
import zlib
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from tf2rl_ports.agents.base import Agent
from tf2rl_ports.agents.holdings import without_weights
from tf2rl_ports.errors import BadInput, require_finite
from tf2rl_ports.loops.base import EvaluationSchedule
from tf2rl_ports.parallel.threads import Threads
from tf2rl_ports.policy.policy import Policy
from tf2rl_ports.ports.navigation.tasks import Task
from tf2rl_ports.ports.navigation.worker import Cycle, S, Worker
from tf2rl_ports.rl import weights
from tf2rl_ports.run.run import Run
from tf2rl_ports.state import State
from tf2rl_ports.training.contract import Port
from tf2rl_ports.training.old_states import upgraded_agent
from tf2rl_ports.training.trainer import Trainer

_STEPS_PER_LOG = 1000


class NavigationTrainer(Trainer[S]):
    """`agent` holds the global weights and their optimizer. Worker i plays `tasks[i]`."""

    def __init__(
        self,
        port: Port[S],
        settings: S,
        agent: Agent,
        policy: Policy,
        workers: Sequence[Worker],
        tasks: Sequence[Task],
    ) -> None:
        super().__init__(port, settings)
        self.agent, self.policy, self.workers, self.tasks = agent, policy, workers, tasks
        self.schedule = EvaluationSchedule(
            settings.eval_interval, settings.eval_episodes, settings.eval_episodes
        )
        self._waiting = collections.deque(range(len(workers)))
        self._learning_rate, self._last_step = settings.learning_rate, settings.steps or settings.max_steps
        self._counting = threading.Lock()
        self._unlogged: list[dict[str, float]] = []

    def train(self, run: Run) -> None:
        cycles = [functools.partial(self.cycle, run)] * self.settings.threads
        with Threads(cycles, self.settings.stall_seconds) as threads:
            while threads.working() and run.proceed(threads.paused):
                if self.schedule.is_due(run.agent_steps):
                    with threads.paused():
                        if run.agent_steps < self._last_step:  # else the closing evaluation follows
                            self.evaluate_if_due(run)
        self._log_metrics(run)

    def cycle(self, run: Run) -> bool:
        """One rollout and update of the worker that has waited longest. False once the run has all its steps."""
        began = run.agent_steps
        if began >= self._last_step:
            return False
        index = self._waiting.popleft()
        self.workers[index].agent.learning_rate = self._learning_rate(began)
        cycle = self.workers[index].cycle(began)
        self._waiting.append(index)
        require_finite(cycle.metrics[-1]["loss"])
        with self._counting:
            self._record(run, cycle, index, began)
        return True

    def state(self) -> State:
        return {
            "optimizer": weights.values_of(self.agent.optimizer.slots),
            "workers": [worker.state() for worker in self.workers],
            "scenes": self._scene_prints(),
            "evaluated_at": self.schedule.last_eval_step,
            "waiting": list(self._waiting),
            "agents": [without_weights(agent.state()) for agent in self._agents()],
        }

    def restore(self, state: State) -> None:
        for name, (checksum, sample) in self._scene_prints().items():
            saved_checksum, saved_sample = state["scenes"][name]
            if checksum != saved_checksum or not np.allclose(sample, saved_sample, atol=1e-2):
                raise BadInput(
                    f"The scene {name} in {self.settings.scene_dir} is not the one that this run was trained "
                    "on. Put that file back, or start a new run in another folder."
                )
        weights.restore(self.agent.optimizer.slots, state["optimizer"])
        for worker, saved in zip(self.workers, state["workers"], strict=True):
            worker.restore(saved)
        self.schedule.last_eval_step = state["evaluated_at"]
        self._waiting = collections.deque(state.get("waiting", self._waiting))
        for agent, rest in zip(self._agents(), state.get("agents", ()), strict=False):
            agent.restore(upgraded_agent(rest, agent))

    def adopt_weights(self) -> None:
        self.agent.reset_targets()
        for worker in self.workers:
            with worker.synchronized():
                worker.agent.reset_targets()

    def close(self) -> None:
        """Nothing stays open: the threads end with `train`, and the scenes lie in memory."""

    def _record(self, run: Run, cycle: Cycle, index: int, began: int) -> None:
        before, task = run.agent_steps, self.tasks[index].name
        run.agent_steps += cycle.agent_steps
        self.agent.updates = run.updates = run.updates + len(cycle.metrics)
        for episode in cycle.episodes:
            run.record_game(episode, index, task)
            tags = {f"{task}/Episode_Reward": episode.score, f"{task}/Episode_Length": episode.length}
            if cycle.max_value is not None:
                tags[f"{task}/Episode_Max_Q"] = cycle.max_value
            run.board.scalars(tags, began)
        self._unlogged += cycle.metrics
        if run.agent_steps // _STEPS_PER_LOG > before // _STEPS_PER_LOG:
            self._log_metrics(run)

    def _log_metrics(self, run: Run) -> None:
        """The means over all workers' updates since the last time."""
        if updates := self._unlogged:
            run.log({name: fmean(each[name] for each in updates if name in each) for name in updates[-1]})
            self._unlogged = []

    def _agents(self) -> list[Agent]:
        """Those with state beyond weights and slots, which only a subclass's have."""
        return [self.agent, *(worker.agent for worker in self.workers)] if self.settings.agent else []

    def _scene_prints(self) -> dict[str, tuple[int, np.ndarray]]:
        """The graph's checksum, and some features: their last bits may differ where the room was made anew."""
        scenes = {task.scene_name: task.scene for task in self.tasks}
        return {
            name: (zlib.crc32(scene.graph.tobytes(), scene.features.shape[1]), scene.features[0, 0, :256])
            for name, scene in scenes.items()
        }
