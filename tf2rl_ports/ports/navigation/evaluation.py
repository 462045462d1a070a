"""Plays each task with a policy, and scores it beside the shortest path and a random walk."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from tf2rl_ports.policy.evaluation import Evaluation, Watch
from tf2rl_ports.policy.policy import Policy
from tf2rl_ports.ports.navigation.pictures import GoalBeside, save_paths
from tf2rl_ports.ports.navigation.scenes.graph import UNREACHABLE, random_walk
from tf2rl_ports.ports.navigation.settings import NavigationSettings
from tf2rl_ports.ports.navigation.tasks import Task, Walk, evaluation_tasks, make_task_env
from tf2rl_ports.rl.seeds import derived_seed, stream

_REMEMBERED_HISTORIES = 4096


@dataclass
class NavigationEvaluation(Evaluation):
    """The baselines are for the same starts and the same cap as the walks."""

    walks: list[Walk] = field(default_factory=list)
    max_steps: int = 0
    trained: bool = True
    """Whether the network was trained on all of these goals."""
    tasks: dict[str, "NavigationEvaluation"] = field(default_factory=dict)  # type: ignore[assignment]
    scenes: dict[str, "NavigationEvaluation"] = field(default_factory=dict)
    distances: dict[int, "NavigationEvaluation"] = field(default_factory=dict)
    """If some goals were not trained: by the steps from the nearest trained goal, or -1 if none has a path."""

    @property
    def on_trained_tasks(self) -> Evaluation:
        return self.distances.get(0, self)

    @property
    def success_rate(self) -> float:
        return self._mean(lambda walk: walk.arrived)

    @property
    def spl(self) -> float:
        """Success weighted by path length (Anderson et al., 2018), with lengths counted in actions."""
        return self._mean(lambda one: one.arrived * one.shortest_path / max(one.length, one.shortest_path))

    @property
    def mean_collisions(self) -> float:
        return self._mean(lambda walk: walk.collisions)

    @property
    def shortest_path(self) -> float:
        return self._mean(lambda walk: walk.shortest_path)

    @functools.cached_property
    def random_walk_length(self) -> float:
        total = 0.0
        for task, walks in _grouped(self.walks, lambda walk: walk.task).items():
            starts = np.array([walk.states[0] for walk in walks])
            total += len(walks) * random_walk(task.scene.graph, task.goal, starts, self.max_steps)
        return total / len(self.walks)

    def as_dict(self) -> dict[str, Any]:
        names = ("success_rate", "spl", "mean_collisions", "shortest_path", "random_walk_length", "trained")
        groups = {
            name: {str(key): part.as_dict() for key, part in parts.items()}
            for name, parts in (("scenes", self.scenes), ("distances", self.distances))
            if parts
        }
        return {**super().as_dict(), **{name: getattr(self, name) for name in names}, **groups}

    def summary(self) -> str:
        return (
            f"success {self.success_rate:.0%}, SPL {self.spl:.2f}, mean length {self.mean_length:.1f} "
            f"(shortest {self.shortest_path:.1f}), {len(self.walks)} episodes"
        )

    def text(self) -> str:
        tasks = {name if part.trained else f"{name} *": part for name, part in self.tasks.items()}
        distances = [(_distance_label(distance), part) for distance, part in self.distances.items()]
        rows = [*tasks.items(), *self.scenes.items(), *distances, ("all", self)]
        width = max(len(name) for name, _ in rows)
        lines = [
            f"{'':{width}}  episodes  success   SPL   return  collisions   length  shortest  random walk"
        ]
        lines += [
            f"{name:{width}}  {len(part.walks):8}  {part.success_rate:7.0%}  {part.spl:4.2f}  "
            f"{part.mean_return:7.2f}  {part.mean_collisions:10.1f}  {part.mean_length:7.1f}  "
            f"{part.shortest_path:8.1f}  {part.random_walk_length:11.1f}"
            for name, part in rows
        ]
        untrained = "" if self.trained else " * marks a goal that was not trained."
        return "\n".join([*lines, f"Episodes are cut at {self.max_steps:,} steps.{untrained}"])

    def save_picture(self, path: Path) -> None:
        panels = {}
        for name, part in self.tasks.items():
            mark = "" if part.trained else " (not trained)"
            panels[f"{name}{mark}\nsuccess {part.success_rate:.0%}, SPL {part.spl:.2f}"] = part.walks
        save_paths(panels, path)

    def _mean(self, measure: Callable[[Walk], float]) -> float:
        return float(np.mean([measure(walk) for walk in self.walks]))


def evaluate_tasks(
    settings: NavigationSettings, policy: Policy, episodes: int, seed: int, watch: Watch, render: bool
) -> NavigationEvaluation:
    walks: list[Walk] = []
    for task in evaluation_tasks(settings):
        env = make_task_env(settings, task, settings.eval_max_steps)
        env = GoalBeside(env, task.name) if render else env
        walks += _walks(task, env, policy, episodes, seed, watch)

    def scored(walks: list[Walk]) -> NavigationEvaluation:
        return NavigationEvaluation(
            returns=[walk.score for walk in walks],
            lengths=[walk.length for walk in walks],
            cut_off=sum(not walk.arrived for walk in walks),
            walks=walks,
            max_steps=settings.eval_max_steps,
            trained=all(walk.task.goal in settings.tasks[walk.task.scene_name] for walk in walks),
        )

    def scored_by(key: Callable[[Walk], Any]) -> dict[Any, NavigationEvaluation]:
        return {name: scored(part) for name, part in _grouped(walks, key).items()}

    result = scored(walks)
    result.tasks = scored_by(lambda walk: walk.task.name)
    result.scenes = scored_by(lambda walk: walk.task.scene_name)
    if not result.trained:
        tasks = {walk.task for walk in walks}
        distance = {task: int(task.distances_from_trained(settings)[task.goal]) for task in tasks}
        result.distances = dict(sorted(scored_by(lambda walk: distance[walk.task]).items()))
    return result


def _distance_label(distance: int) -> str:
    labels = {UNREACHABLE: "cut off from trained *", 0: "trained goals", 1: "1 step away *"}
    return labels.get(distance, f"{distance} steps away *")


def _walks(
    task: Task, env: gym.Env, policy: Policy, episodes: int, seed: int, watch: Watch
) -> Iterator[Walk]:
    """Episode k depends on `seed`, the task and k alone."""
    outputs: dict[bytes, np.ndarray] = {}  # a lost agent sees the same few histories again and again
    for episode in range(episodes):
        rng = stream(seed, "actions", task.name, episode)
        observation, info = env.reset(seed=derived_seed(seed, "start", task.name, episode))
        states, score, collisions, ended = [info["state"]], 0.0, 0, False
        policy.reset()
        watch(env)
        while not ended:
            if policy.agent:  # A user's own rule may depend on more than the history.
                action = policy.draw(observation, rng)
            else:
                if (history := info["frames"].tobytes()) not in outputs:
                    if len(outputs) == _REMEMBERED_HISTORIES:
                        outputs.clear()
                    outputs[history] = policy.outputs_for(observation)
                action = policy.rule.draw(outputs[history], rng)
            observation, reward, terminated, truncated, info = env.step(action)
            watch(env)
            states.append(info["state"])
            score += float(reward)
            collisions += info["collided"]
            ended = terminated or truncated
        yield Walk(task, states, score, collisions)


def _grouped(walks: list[Walk], key: Callable[[Walk], Any]) -> dict[Any, list[Walk]]:
    groups: dict[Any, list[Walk]] = {}
    for walk in walks:
        groups.setdefault(key(walk), []).append(walk)
    return groups
