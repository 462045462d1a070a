"""What a walk looks like: to the agent, beside its goal, and from above."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import gymnasium as gym
import numpy as np

from tf2rl_ports.errors import BadInput
from tf2rl_ports.ports.navigation.env import NavigationEnv
from tf2rl_ports.ports.navigation.scenes.graph import CELL_METRES, COLLISION, FORWARD
from tf2rl_ports.ports.navigation.scenes.scene import Scene
from tf2rl_ports.ports.navigation.tasks import Walk
from tf2rl_ports.run.files import SIGNATURE, drafted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_VIEW_SIZE = (400, 300)
_CAPTION_HEIGHT = 28
_WHITE, _GREEN, _RED = (255, 255, 255), (120, 235, 120), (255, 120, 110)
_MAX_PATHS = 10


class GoalBeside(gym.Wrapper):
    """Renders the agent's view on the left and the goal's on the right, each above a caption."""

    def __init__(self, env: gym.Env, title: str) -> None:
        super().__init__(env)
        assert isinstance(env.unwrapped, NavigationEnv)
        self._inner = env.unwrapped
        self._goal_half = _captioned(self._inner.scene.view(self._inner.goal), f"goal: {title}", _WHITE)

    def render(self) -> Any:
        inner = self._inner
        caption, colour = f"step {inner.steps}" if inner.steps else "start", _WHITE
        if inner.state == inner.goal:
            caption, colour = f"{caption}: arrived", _GREEN
        elif inner.collided:
            caption, colour = f"{caption}: collision", _RED
        return np.hstack([_captioned(inner.scene.view(inner.state), caption, colour), self._goal_half])


def _captioned(view: np.ndarray, caption: str, colour: tuple[int, ...]) -> np.ndarray:
    resized = cv2.resize(view, _VIEW_SIZE, interpolation=cv2.INTER_AREA)
    half = np.pad(resized, ((4, _CAPTION_HEIGHT), (4, 4), (0, 0)), constant_values=32)
    cv2.putText(half, caption, (8, len(half) - 9), cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour, 1, cv2.LINE_AA)
    return half


def save_paths(panels: Mapping[str, Sequence[Walk]], path: Path) -> None:
    """A floor plan for each title, with the goal and the first ten of its walks."""
    from matplotlib.figure import Figure

    columns = min(len(panels), 4 if len(panels) % 5 else 5)
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(max(3.0 * columns, 6), 3.4 * rows + 0.3), layout="constrained")
    for index, (title, walks) in enumerate(panels.items(), start=1):
        _draw_panel(figure.add_subplot(rows, columns, index), title, walks)
    figure.supxlabel("arrow: start     star: goal, with its heading     cross: cut off", fontsize=9)
    options: dict[str, Any] = {"format": path.suffix[1:].lower() or "png", "bbox_inches": "tight"}
    if options["format"] in ("jpg", "jpeg", "tif", "tiff", "webp"):
        options["pil_kwargs"] = {"comment": SIGNATURE, "software": SIGNATURE}
    else:
        options["metadata"] = {"Creator": SIGNATURE}
    with drafted(path.resolve()) as draft:  # A link stays a link.
        try:
            figure.savefig(draft, dpi=100, **options)
        except ValueError as error:
            raise BadInput(f"Cannot write the picture {path}: {error}") from error


def _draw_panel(axes: "Axes", title: str, walks: Sequence[Walk]) -> None:
    from matplotlib.patches import Rectangle

    scene, goal = walks[0].task.scene, walks[0].task.goal
    location, facing = scene.location, _facing(scene)
    for cell in np.unique(location, axis=0):
        axes.add_patch(Rectangle(cell - CELL_METRES / 2, CELL_METRES, CELL_METRES, fc="white", ec="0.88"))
    paths = [walk.states for walk in walks[:_MAX_PATHS]]
    # Each path has a lane of its own, so that none hides another.
    lanes = np.linspace(-0.3, 0.3, len(paths) + 2)[1:-1] * CELL_METRES
    for index, (states, lane) in enumerate(zip(paths, lanes, strict=True)):
        points, colour = location[list(states)] + lane, f"C{index}"
        axes.plot(*points.T, color=colour, linewidth=1.4)
        axes.arrow(*points[0], *facing[states[0]] * 1e-3, color=colour, head_width=0.09, zorder=3)
        if states[-1] != goal:
            axes.plot(*points[-1], "x", color=colour, markersize=8, markeredgewidth=2)
    axes.arrow(*location[goal], *facing[goal] * 0.17, color="black", head_width=0.07, zorder=4)
    axes.plot(*location[goal], "*", color="gold", markeredgecolor="black", markersize=17, zorder=5)
    low, high = location.min(axis=0) - 0.7 * CELL_METRES, location.max(axis=0) + 0.7 * CELL_METRES
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    axes.set(xticks=[], yticks=[], facecolor="0.45")
    axes.set_title(title, fontsize=10, parse_math=False)


def _facing(scene: Scene) -> np.ndarray:
    """[N, 2] unit vectors. The format does not say where 0 degrees points, so the forward edges decide."""
    angles = np.radians(scene.rotation)
    facing = np.stack([np.sin(angles), np.cos(angles)], axis=1)
    ahead = scene.graph[:, FORWARD]
    for rotation in np.unique(scene.rotation):
        moving = (scene.rotation == rotation) & (ahead != COLLISION)
        move = (scene.location[ahead[moving]] - scene.location[moving]).sum(axis=0)
        if move.any():
            facing[scene.rotation == rotation] = move / np.linalg.norm(move)
    return facing
