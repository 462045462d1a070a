"""From settings to (scene, goal) tasks, their environments, and the record of an episode."""

from dataclasses import dataclass, replace
from pathlib import Path

import gymnasium as gym
import numpy as np

from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import logger
from tf2rl_ports.ports.navigation.env import NavigationEnv, stack_space
from tf2rl_ports.ports.navigation.scenes.generate import Room, make_scene
from tf2rl_ports.ports.navigation.scenes.graph import ACTIONS, UNREACHABLE
from tf2rl_ports.ports.navigation.scenes.scene import Scene, read_scene
from tf2rl_ports.ports.navigation.settings import Goals, NavigationSettings
from tf2rl_ports.rl.seeds import stream


@dataclass(frozen=True)
class Task:
    scene_name: str
    scene: Scene
    head: int
    goal: int

    @property
    def name(self) -> str:
        return f"{self.scene_name}-{self.goal}"

    def distances_from_trained(self, settings: NavigationSettings) -> np.ndarray:
        """For each state of the scene, the fewest actions from a trained goal to it; -1 if none leads there."""
        paths = self.scene.distances[list(settings.tasks[self.scene_name])]
        return np.ma.masked_equal(paths, UNREACHABLE).min(axis=0).filled(UNREACHABLE)


@dataclass(frozen=True)
class Walk:
    """One episode. `states` begins with the start, and repeats a state after a collision."""

    task: Task
    states: list[int]
    score: float
    collisions: int

    @property
    def length(self) -> int:
        return len(self.states) - 1

    @property
    def arrived(self) -> bool:
        return self.states[-1] == self.task.goal

    @property
    def shortest_path(self) -> int:
        return int(self.task.scene.distances[self.states[0], self.task.goal])


def load_tasks(settings: NavigationSettings, goals: Goals) -> list[Task]:
    """The tasks in their listed order, with every goal checked. The tasks of a scene share one copy of it."""
    tasks = []
    for name, states in goals.items():
        head = settings.head_of(name)
        path = Path(settings.scene_dir).expanduser() / f"{name}.h5"
        if (room := Room.named(name)) and not path.exists():
            logger.info("Generating %s.", path)
            make_scene(path, room)
        scene = read_scene(path, settings.features_per_state)
        for goal in states:
            scene.starts(goal)
            tasks.append(Task(name, scene, head, goal))
    return tasks


def evaluation_tasks(settings: NavigationSettings) -> list[Task]:
    """`eval_tasks` or else the trained tasks, and then in each of their scenes the held-out goals."""
    tasks = load_tasks(settings, settings.eval_tasks or settings.tasks)
    for name, task in {task.scene_name: task for task in tasks}.items():
        distances = task.distances_from_trained(settings)
        listed = {each.goal for each in tasks if each.scene_name == name}
        for distance in sorted(set(settings.held_out_distances)):
            states = np.flatnonzero(distances == distance)
            if not len(states):
                logger.info("No state of %s is %d steps from the nearest trained goal.", name, distance)
            # Not the run's seed: all runs of an experiment must face the same goals.
            chosen = stream(0, "held out", name, distance).permutation(states)[: settings.held_out_goals]
            tasks += [replace(task, goal=goal) for goal in sorted(set(chosen.tolist()) - listed)]
    return tasks


def spaces_of(settings: NavigationSettings) -> Spaces:
    """What a policy sees: the environment's observation, and which head to use."""
    stack, scene = stack_space(settings.history_length), gym.spaces.Discrete(len(settings.scenes))
    return Spaces(gym.spaces.Dict(history=stack, target=stack, scene=scene), gym.spaces.Discrete(ACTIONS))


def make_task_env(settings: NavigationSettings, task: Task, max_steps: int) -> gym.Env:
    rules = (
        "history_length",
        "reward_goal",
        "reward_collision",
        "reward_move",
        "freeze_history_on_collision",
    )
    env = NavigationEnv(task.scene, task.goal, **{name: getattr(settings, name) for name in rules})
    space = spaces_of(settings).observation
    with_scene = gym.wrappers.TransformObservation(env, lambda seen: {**seen, "scene": task.head}, space)
    return gym.wrappers.TimeLimit(with_scene, max_steps)
