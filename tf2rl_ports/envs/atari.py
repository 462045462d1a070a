"""The Atari emulator, with every option set here and none left to ale-py's defaults."""

from pathlib import Path
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from ale_py import ALEInterface, ALEState, LoggerMode, roms

from tf2rl_ports.envs.names import atari_roms
from tf2rl_ports.envs.score import Scored
from tf2rl_ports.errors import BadInput
from tf2rl_ports.state import State


class Atari(gym.Env):
    """One game with its minimal action set. Only screens that are shown are read.

    frameskip: frames per step, or a range `(low, high)`, high excluded, to draw from at each step.
    max_pool: show the per-pixel maximum of a step's last two frames, and not only the last.
    noop_max: start each game with 1 to this many single frames of action 0.
    max_frames: cut a game off after this many frames; 0 for never.
    screen: RGB, or the emulator's own grey.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(
        self,
        game: str,
        *,
        frameskip: int | tuple[int, int],
        sticky_actions: float,
        max_frames: int,
        max_pool: bool = False,
        noop_max: int = 0,
        screen: Literal["rgb", "grey"] = "rgb",
    ) -> None:
        self.game, self.render_mode = game, "rgb_array"
        self._frameskip, self._max_pool, self._noop_max = frameskip, max_pool, noop_max
        ALEInterface.setLoggerMode(LoggerMode.Error)
        # The emulator would end the process.
        self._rom = Path(str(roms.get_rom_path(atari_roms()[game])))
        if not ALEInterface.isSupportedROM(self._rom):
            raise BadInput(f"The emulator cannot play {game}, which has no game for one player.")
        self.ale = ALEInterface()
        self.ale.setInt("frame_skip", 1)
        self.ale.setFloat("repeat_action_probability", sticky_actions)
        self.ale.setInt("max_num_frames_per_episode", max_frames)
        self.ale.setBool("color_averaging", False)
        self.ale.setBool("truncate_on_loss_of_life", False)
        self._load(emulator_seed=0)
        self._actions = self.ale.getMinimalActionSet()
        self.action_space = gym.spaces.Discrete(len(self._actions))
        self._read_screen: Any = self.ale.getScreenRGB if screen == "rgb" else self.ale.getScreenGrayscale
        shape = self._read_screen().shape
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)
        self._last_two = np.zeros((2, *shape), np.uint8)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if seed is not None:
            self._load(int(self.np_random.integers(2**31 - 1)))
        self.ale.reset_game()
        for _ in range(self.np_random.integers(self._noop_max) + 1 if self._noop_max else 0):
            self.ale.act(self._actions[0])
            if self.ale.game_over():
                self.ale.reset_game()
        return self._read_screen(), {"lives": self.ale.lives()}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        ale, skip, reward = self.ale, self._frameskip, 0
        frames = skip if isinstance(skip, int) else int(self.np_random.integers(*skip))
        for frames_left in reversed(range(frames)):
            reward += ale.act(self._actions[action])
            if self._max_pool and frames_left < 2:
                self._read_screen(self._last_two[frames_left])
            if ale.game_over():
                break
        screen = np.maximum(*self._last_two) if self._max_pool else self._read_screen()
        terminated = ale.game_over(with_truncation=False)
        return screen, float(reward), terminated, ale.game_truncated(), {"lives": ale.lives()}

    def render(self) -> Any:
        return self.ale.getScreenRGB()

    def get_action_meanings(self) -> list[str]:
        return [action.name for action in self._actions]

    def protocol(self) -> dict[str, Any]:
        """What decides whether two scores can be compared, read back from the emulator where it knows."""
        skip, sticky = self._frameskip, round(self.ale.getFloat("repeat_action_probability"), 6)
        return {
            "id": f"ALE/{self.game}-v5",
            "name": self.game,
            "frames_per_step": skip if isinstance(skip, int) else (skip[0] + skip[1] - 1) / 2,
            "sticky_actions": sticky,
            "noop_max": self._noop_max,
            "emulator": {
                "frameskip": skip,
                "repeat_action_probability": sticky,
                "max_num_frames_per_episode": self.ale.getInt("max_num_frames_per_episode"),
                "color_averaging": self.ale.getBool("color_averaging"),
                "full_action_space": False,
                "max_pool": self._max_pool,
            },
        }

    def carried_state(self) -> State:
        return {"emulator": self.ale.cloneState(include_rng=True).serialize()}

    def restore_carried_state(self, state: State) -> None:
        self.ale.restoreState(ALEState(state["emulator"]))

    def _load(self, emulator_seed: int) -> None:
        self.ale.setInt("random_seed", emulator_seed)
        self.ale.loadROM(str(self._rom))


def emulator(game: str, **options: Any) -> gym.Env:
    """Where every Atari pipeline starts: the emulator, with its raw score kept."""
    return Scored(Atari(game, **options))


def old_frameskip(game: str) -> int:
    """Frames per step in gym's retired ids; 4 would hide the lasers of Space Invaders."""
    return 3 if game == "SpaceInvaders" else 4
