"""The walk through one scene to one goal, as a gymnasium environment."""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from tf2rl_ports.errors import BadInput
from tf2rl_ports.ports.navigation.scenes.graph import ACTIONS, COLLISION
from tf2rl_ports.ports.navigation.scenes.scene import FEATURES, Scene, read_scene

Observation = dict[str, Any]


class NavigationEnv(gymnasium.Env):
    """Observes `history`, the features of the latest views (oldest first), and `target`, those of the goal.

    `info` has the `state`, whether the step `collided`, and `frames`, from which `scene.stack` rebuilds the
    history. `reset(options={"start": state})` chooses the start. There is no step limit.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 3}  # noqa: RUF012

    def __init__(
        self,
        scene: Scene | str | Path,
        goal: int,
        history_length: int = 4,
        reward_goal: float = 10.0,
        reward_collision: float = -0.1,
        reward_move: float = -0.01,
        freeze_history_on_collision: bool = True,
        render_mode: str | None = None,
    ) -> None:
        self.scene = scene if isinstance(scene, Scene) else read_scene(scene)
        self.goal = goal
        self.starts = self.scene.starts(goal)
        self.render_mode = render_mode
        self._history_length = history_length
        self._rewards = {"goal": reward_goal, "collision": reward_collision, "move": reward_move}
        self._freeze_history_on_collision = freeze_history_on_collision
        self.state, self.steps, self.collided = goal, 0, False  # as after an episode: only a reset may follow
        self._frames = np.zeros(history_length, np.int32)
        self._target: np.ndarray = np.empty(0)
        self.action_space = spaces.Discrete(ACTIONS)
        stack = stack_space(history_length)
        self.observation_space = spaces.Dict(history=stack, target=stack)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Observation, dict]:
        super().reset(seed=seed)
        start = (options or {}).get("start")
        if start is None:
            start = self.np_random.choice(self.starts)
        elif start not in self.starts:
            raise BadInput(
                f"{self.scene.path}: an episode to goal {self.goal} cannot start in state {start}."
            )
        self.state, self.steps, self.collided = int(start), 0, False
        self._frames = np.full(self._history_length, self._draw_frame(self.state), np.int32)
        # Always the first vector, so that a replayed transition has the target that was played.
        goal_frame = self.goal * self.scene.features.shape[1]
        self._target = self.scene.stack(np.full(self._history_length, goal_frame))
        return self._observe()

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict]:
        if self.state == self.goal:
            raise gymnasium.error.ResetNeeded("The episode is over: call reset().")
        if not 0 <= action < ACTIONS:
            raise BadInput(f"An action is 0 (forward), 1 (right), 2 (left) or 3 (backward), not {action}.")
        next_state = int(self.scene.graph[self.state, action])
        self.steps, self.collided = self.steps + 1, next_state == COLLISION
        if not self.collided:
            self.state = next_state
        if not (self.collided and self._freeze_history_on_collision):
            self._frames = np.array([*self._frames[1:], self._draw_frame(self.state)], np.int32)
        arrived = self.state == self.goal
        reward = self._rewards["goal" if arrived else "collision" if self.collided else "move"]
        observation, info = self._observe()
        return observation, float(reward), arrived, False, info

    def render(self) -> np.ndarray | None:  # type: ignore[override]
        return self.scene.view(self.state) if self.render_mode == "rgb_array" else None

    def _draw_frame(self, state: int) -> int:
        per_state = self.scene.features.shape[1]
        return state * per_state + (int(self.np_random.integers(per_state)) if per_state > 1 else 0)

    def _observe(self) -> tuple[Observation, dict]:
        observation = {"history": self.scene.stack(self._frames), "target": self._target.copy()}
        return observation, {"state": self.state, "collided": self.collided, "frames": self._frames.copy()}


def stack_space(history_length: int) -> spaces.Box:
    largest = np.finfo(np.float32).max
    return spaces.Box(-largest, largest, (FEATURES, history_length), np.float32)
