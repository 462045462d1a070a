"""The origin's two loops, with its files and tags.

A3C's threads each play up to `t_max` steps and update; PAAC does so for all at once.
"""

import ast
import contextlib
import pprint
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import tf2rl_ports
from tf2rl_ports.agents.actor_critic import ActorCritic
from tf2rl_ports.agents.base import Agent
from tf2rl_ports.errors import require_finite
from tf2rl_ports.loops.asynchronous import AsynchronousLoop
from tf2rl_ports.loops.base import EvaluationSchedule, Loop
from tf2rl_ports.loops.collector import Collector
from tf2rl_ports.loops.on_policy import OnPolicyLoop
from tf2rl_ports.parallel.resources import core_count
from tf2rl_ports.policy.evaluation import Evaluation
from tf2rl_ports.ports.actor_critic.models import GLPQ, glpq_temperature
from tf2rl_ports.ports.actor_critic.settings import ActorCriticSettings, PAACSettings
from tf2rl_ports.ports.actor_critic.window import Window
from tf2rl_ports.rl.rollouts import Rollout
from tf2rl_ports.rl.schedules import linear
from tf2rl_ports.run.files import write_text
from tf2rl_ports.run.run import Run

_LOG_EVERY_UPDATES = 50


class Worker(Collector):
    saved = ("rng", "updates")
    updates = 0
    last_step = 0
    """The run's step count after this worker's last rollout."""


class ScoredLoop(Loop):
    """The origin's evaluations: the first follows the first update, and all are numbered in `scores.csv`."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.evaluations, self.schedule.last_eval_step = 0, -1

    @contextlib.contextmanager
    def running(self, run: Run) -> Iterator[None]:
        if not (path := run.folder / "hyper_parameters.txt").exists():
            write_text(path, _hyper_parameters(run))
        self._scores = run.logs.file("scores.csv", "Episode,Score")
        with super().running(run):
            yield

    def may_evaluate(self, run: Run) -> bool:
        return super().may_evaluate(run) and run.updates > 0

    def log_evaluation(self, run: Run, evaluation: Evaluation) -> None:
        self._scores.row(self.evaluations, evaluation.mean_return)
        run.log({"Evaluation/Score": evaluation.mean_return}, self.evaluations)
        self.evaluations += 1


class A3CLoop(ScoredLoop, AsynchronousLoop[Worker]):
    saved, trains_during_evaluation = ("evaluations", "reward_normalizer"), True

    def __init__(self, settings: ActorCriticSettings, agent: ActorCritic, workers: Sequence[Worker]) -> None:
        episodes = settings.eval_episodes
        schedule = EvaluationSchedule(settings.eval_interval, episodes, episodes)
        # Any environment but the emulator may wait for something, and must not hold up the others.
        only_computes = settings.execution == "fast" and all(settings.plays_atari) and not settings.wrappers
        threads = min(len(workers), core_count() + 1) if only_computes else len(workers)
        super().__init__(agent, schedule, workers, threads, settings.stall_seconds)
        self.settings, self.reward_normalizer = settings, workers[0].rule.normalizer

    def cycle(self, run: Run, index: int) -> bool:
        settings, worker = self.settings, self.workers[index]
        if run.agent_steps >= settings.steps if settings.steps else settings.is_finished_at(worker.last_step):
            return False
        rollout = worker.collect(run)
        if rollout is None:
            return False
        worker.last_step = run.agent_steps
        worker.agent.learning_rate = settings.learning_rate_at(run.agent_steps)
        metrics = worker.agent.update(rollout)
        require_finite(metrics["loss"])
        anneal(settings, self.agent, run)
        # A worker that waits for its turn has this copy, so its gradient is as stale as a free thread's.
        worker.agent.synchronize()
        if index == min(1, settings.n_threads - 1):
            _log_update(run, "CombinedLoss_1/Agent1", worker.updates, worker.agent, metrics)
        worker.updates += 1
        with self.counting:
            run.updates += 1
        return True

    @contextlib.contextmanager
    def running(self, run: Run) -> Iterator[None]:
        for worker in self.workers:
            worker.last_step = run.agent_steps
            worker.agent.synchronize()
        players: list[Any] = [worker.environments for worker in self.workers]
        shown = [each.players[0].env for each in players if self.settings.render]
        with contextlib.closing(Window(shown)) as self._window, super().running(run):
            yield

    def advance(self, run: Run) -> None:
        super().advance(run)
        self._window.draw()

    def close(self) -> None:
        for worker in self.workers:
            worker.environments.close()


class PAACLoop(ScoredLoop, OnPolicyLoop[PAACSettings]):
    """The on-policy loop with one epoch of one minibatch, and the origin's logs."""

    saved = (*OnPolicyLoop.saved, "evaluations")

    def after_update(self, run: Run, rollout: Rollout, metrics: dict[str, float]) -> None:
        anneal(self.settings, self.agent, run)
        _log_update(run, "CombinedLoss/PAACAgent", run.updates, self.agent, metrics)


def anneal(settings: ActorCriticSettings, agent: Any, run: Run) -> None:
    """With `lpq_pN`, moves GLPQ's greatest probability there from `lpq_p0` over the run."""
    if settings.lpq_pN:
        probability = linear(settings.lpq_p0, settings.lpq_pN, settings.T_max, run.agent_steps + 1)
        for layer in agent.model.layers:
            if isinstance(layer, GLPQ):
                layer.temperature.assign(glpq_temperature(probability, agent.spaces.action_size))


def _log_update(run: Run, scope: str, number: int, agent: Agent, metrics: dict[str, float]) -> None:
    """Against the origin's T, which starts at 1."""
    if number % _LOG_EVERY_UPDATES == 0:
        tags = {f"{scope}/Loss": metrics["loss"]}
        if (values := agent.latest.get("value")) is not None:
            tags[f"{scope}/MaxAbsValue"] = np.abs(values).max()
        run.log(tags | metrics, run.agent_steps + 1)
    if number == 0 and (graph := agent.execute.graph_of_update()):
        run.board.event(graph_def=graph)


def _hyper_parameters(run: Run) -> str:
    values = {"log_dir": str(run.folder), "git_description": _git_description()}
    for name, text in run.config.bindings().items():
        try:
            value = ast.literal_eval(text)
        except (SyntaxError, ValueError):
            value = text  # A reference to a part.
        values[name.removeprefix(f"{run.config.owner}.")] = value
    return pprint.pformat(values) + "\n"


def _git_description() -> str:
    """The commit of a checkout; the version of an installed package."""
    root = Path(tf2rl_ports.__file__).parent.parent
    try:
        command = ["git", "--git-dir", str(root / ".git"), "describe", "--always"]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return tf2rl_ports.__version__
