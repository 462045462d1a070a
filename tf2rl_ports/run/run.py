"""A run as its training loop sees it: counters, logs, and the question whether to go on."""

import collections
import contextlib
import importlib.metadata
import platform
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import tf2rl_ports
from tf2rl_ports.config.resolved import Config
from tf2rl_ports.envs.player import Game
from tf2rl_ports.parallel.stopping import Stopping
from tf2rl_ports.parallel.streams import forgiving_streams
from tf2rl_ports.rl.waiting import announced
from tf2rl_ports.run.checkpoints import Checkpoints
from tf2rl_ports.run.console import Progress
from tf2rl_ports.run.files import keep_edited, write_text
from tf2rl_ports.run.folder import CONFIG_HEADER, MACHINE, existing_record, write_record
from tf2rl_ports.run.history import History, Kept
from tf2rl_ports.run.logs import Logs
from tf2rl_ports.run.mirror import Mirror
from tf2rl_ports.state import State

Pause = Callable[[], contextlib.AbstractContextManager[Any]]

_LIBRARIES = ("tensorflow", "keras", "tensorflow-probability", "gymnasium", "ale-py", "mujoco", "numpy")
_RECORD_SECONDS = 2
_RECENT_EPISODES = 20
SMALLEST_REPLAY_BYTES = 128 * 2**20
"""A smaller replay is quick to write at once."""
UNWRITTEN_BYTES = 32 * 2**20
_FIRST_WRITE_STEPS = 32


class Episode(NamedTuple):
    """A row of `episodes.csv`: a whole game, with its raw return."""

    score: float
    length: int
    agent_steps: int
    worker: int
    task: str


class Run:
    """The loop keeps `agent_steps` and `updates` up to date; they are saved and restored for it."""

    def __init__(
        self,
        config: Config,
        description: dict[str, Any],
        progress: State,
        checkpoints: Checkpoints,
        mirror: Mirror | None,
        *,
        capture_policy: Callable[[], State],
        capture_state: Callable[[], State],
        agent: Any,
        callbacks: Sequence[Any],
        replay_bytes: int,
    ) -> None:
        """`description` opens `run.json`. `progress` is a checkpoint's, or empty."""
        self.folder = folder = checkpoints.folder
        self.config, self.settings = config, config.settings
        self.agent_steps: int = progress.get("agent_steps", 0)
        self.updates: int = progress.get("updates", 0)
        self.resumed = bool(progress)
        self.agent, self.callbacks = agent, callbacks
        self.metrics: dict[str, float] = {}
        """The latest value of each tag that was given to `log`."""
        self.callback_error: Exception | None = None
        self.stop_wanted = False
        self._undelivered_episodes: collections.deque[Episode] = collections.deque()
        self._description = {**description, "versions": _versions(), "machine": MACHINE}
        self._checkpoints, self._mirror = checkpoints, mirror
        self._capture_policy, self._capture_state = capture_policy, capture_state
        self._saved_steps, self._written_at = progress.get("agent_steps"), self.agent_steps
        self._write_interval = _FIRST_WRITE_STEPS if replay_bytes >= SMALLEST_REPLAY_BYTES else float("inf")
        self._stopping = Stopping(config.settings.stall_seconds, self._write_record)
        self._step_limit = config.settings.steps or float("inf")
        self._clock_zero = time.monotonic() - progress.get("train_seconds", 0.0)
        self._next_save = time.monotonic() + config.settings.checkpoint_seconds
        games = description["environment"].get("games", [""])
        self._recent_scores = {game: collections.deque[float](maxlen=_RECENT_EPISODES) for game in games}
        self._background_error: BaseException | None = None
        self._record_lock = threading.Lock()
        earlier = existing_record(folder)
        self._log_marks: State = earlier.get("log_marks", {})
        if not progress or self._log_marks.get("agent_steps") != self.agent_steps:
            self._log_marks = {}
        if not earlier:
            self._write_record("running")  # It marks the folder as a run's, before any other file is there.
        checkpoints.directory.mkdir(exist_ok=True)
        self._write_config(earlier.get("config_checksum"), progress.get("config", ""))
        finished = (earlier.get("status"), earlier.get("agent_steps")) == ("finished", self._saved_steps)
        self.logs = Logs(folder, self._log_marks or progress, finished=finished)
        self._episodes = self.logs.file(
            "episodes.csv", "agent_steps,env_frames,worker,task,return,length,seconds"
        )
        self._evals = self.logs.file(
            "evals.csv",
            "agent_steps,env_frames,task,episodes,mean_return,std_return,mean_length,cut_off,seconds",
        )
        self.history = History(folder, self.logs, self.settings.keep_policy_every, progress)
        if progress:
            # Until the next checkpoint, the record holds the marks that take in a closing evaluation's rows.
            self._log_marks = {"agent_steps": self.agent_steps, **self.logs.commit()}
        self.board = self.logs.board()
        self._write_record("running")

    @property
    def env_frames(self) -> int:
        return self._frames(self.agent_steps)

    @property
    def seconds(self) -> float:
        """Training time, over all attempts."""
        return time.monotonic() - self._clock_zero

    @property
    def stop_signal(self) -> int:
        """The signal that asked the run to stop, or 0."""
        return self._stopping.signal_number

    def proceed(self, pause: Pause = contextlib.nullcontext) -> bool:
        """Call wherever the state is consistent. Saves if that is due; False on a signal, or once `steps` is reached.

        Where workers run meanwhile, `pause` must hold them still for the save.
        """
        self.deliver_episodes()
        self.keep_policy_if_due(pause)
        if not self.alive() or self.stop_wanted or self.agent_steps >= self._step_limit:
            return False
        if time.monotonic() >= self._next_save:
            self.save(pause)
        elif self.agent_steps >= self._written_at + self._write_interval:
            with pause(), self._stopping.watchdog_paused(), announced("Writing the replay"):
                self._write_ahead()
        return not self.stop_wanted

    def stop(self) -> None:
        """Saves and ends the run, as finished, at the next point where its state is consistent."""
        self.stop_wanted = True

    def keep_policy_if_due(self, pause: Pause = contextlib.nullcontext) -> None:
        if self.agent_steps >= self.history.next_due:
            with pause(), self._stopping.watchdog_paused():
                self.history.keep_periodic(int(self.agent_steps), self._policy_file(self._capture_policy))

    def keep_if_best(self, evaluated: Kept, capture_policy: Callable[[], State]) -> None:
        with self._stopping.watchdog_paused():
            self.history.offer(evaluated, lambda: self._policy_file(capture_policy))

    def log(self, values: Mapping[str, float], step: int | None = None) -> None:
        """Writes numbers to TensorBoard, by default at the current step."""
        numbers = {tag: float(value) for tag, value in values.items()}
        self.metrics.update(numbers)
        self.board.scalars(numbers, self.agent_steps if step is None else step)

    def notify(self, hook: str, *arguments: Any) -> None:
        """Calls a hook of every callback. The first error stops the run, and is raised once that is saved."""
        for callback in self.callbacks if self.callback_error is None else ():
            try:
                with self._stopping.watchdog_paused():
                    getattr(callback, hook)(self, *arguments)
            except Exception as error:
                self.callback_error = error
                self.stop()
                return

    def deliver_episodes(self) -> None:
        for _ in range(len(self._undelivered_episodes)):
            self.notify("on_episode", self._undelivered_episodes.popleft())

    def needs_attention(self) -> bool:
        """For a loop that takes many steps between two calls of `proceed`: whether it should call that now."""
        owes_a_policy = self.agent_steps >= self.history.next_due
        return not self.alive() or bool(self._undelivered_episodes) or owes_a_policy

    def alive(self) -> bool:
        """Call often during long work that cannot be saved: shows that it does not hang. False on a signal."""
        if self._background_error:
            raise self._background_error
        self._stopping.watchdog.reset()
        return not self._stopping.signal_number

    def record_game(
        self, game: Game, worker: int = 0, task: str = "", agent_steps: int | None = None
    ) -> None:
        """Adds a row to `episodes.csv`, from any thread."""
        steps = self.agent_steps if agent_steps is None else agent_steps
        self._recent_scores["" if "" in self._recent_scores else task].append(game.score)
        if self.callbacks:
            self._undelivered_episodes.append(Episode(game.score, game.length, steps, worker, task))
        self._episodes.row(steps, self._frames(steps), worker, task, *game, f"{self.seconds:.2f}")

    def record_evaluation(self, task: str, *figures: float, agent_steps: int) -> None:
        self._evals.row(agent_steps, self._frames(agent_steps), task, *figures, f"{self.seconds:.2f}")

    def save(self, pause: Pause = contextlib.nullcontext) -> None:
        with pause(), self._stopping.watchdog_paused(), announced("Saving a checkpoint"):
            policy, state = self._capture_policy(), self._capture_state()
            progress = {**self._counters(), "config": self.config.text(), **self.logs.commit()}
            self._checkpoints.save({**progress, "policies": self.history.rows()}, policy, state)
        self._saved_steps = self._written_at = progress["agent_steps"]
        self._log_marks = {}
        self.history.delete_surpassed()
        self._write_record("running")
        if self._mirror:
            with self._stopping.watchdog_paused():
                self._mirror.update_if_due()
        self._next_save = time.monotonic() + self.settings.checkpoint_seconds
        self.notify("on_checkpoint")

    def save_imported(self, agent_steps: int) -> None:
        """In the place of training, for a run whose steps were taken elsewhere."""
        self.agent_steps = agent_steps
        self.save()
        self._write_record("imported")

    @contextlib.contextmanager
    def live(self, label: str, total_steps: int | None) -> Iterator[None]:
        """Takes signals, shows progress and flushes the logs; at the end, records how the run ended."""
        self._description["total_steps"] = total_steps
        status, ended = "interrupted", threading.Event()
        with self._stopping.listening(), forgiving_streams():
            progress = Progress(label, self.agent_steps, total_steps)
            heartbeat = threading.Thread(target=self._heartbeat, args=(progress, ended), daemon=True)
            heartbeat.start()
            try:
                yield
                status = "finished"
            except (Exception, SystemExit):
                status = "failed"
                raise
            finally:
                self._stopping.winding_up = True
                ended.set()
                heartbeat.join()
                progress.update(self.agent_steps, self._recent_returns())
                progress.close()
                # After a failure, a full disk must not hide the first error.
                with contextlib.suppress(*([OSError] if status == "failed" else [])):
                    try:
                        self.logs.flush()
                    finally:
                        self._write_record(status)
                self._stopping.winding_up = False
                if self._mirror:
                    self._mirror.update()

    def _heartbeat(self, progress: Progress, ended: threading.Event) -> None:
        ticks = 0
        while not ended.wait(1.0):
            ticks += 1
            self._stopping.tick()
            try:
                self.logs.flush()
                if ticks % _RECORD_SECONDS == 0:
                    self._write_record("running")
            except OSError as error:
                self._background_error = error
            progress.update(self.agent_steps, self._recent_returns())

    def _write_ahead(self) -> None:
        """Writes a large replay piece by piece as training goes, so that little is left to write at a signal.

        It learns how many steps fill `UNWRITTEN_BYTES` from what it writes, and so serves any port's pieces.
        """
        count, checksums = self._checkpoints.write_ahead(self._capture_state())
        steps, self._written_at = self.agent_steps - self._written_at, self.agent_steps
        self._write_interval = max(min(steps * UNWRITTEN_BYTES // max(count, 1), 2 * steps), 1)
        if self._mirror and checksums:
            self._mirror.send_ahead(checksums)

    def _policy_file(self, capture_policy: Callable[[], State]) -> State:
        return {"port": self.config.port, "config": self.config.text(), "policy": capture_policy()}

    def _recent_returns(self) -> dict[str, float]:
        """Under each game's name, where there are several."""
        recent = {game or "return": scores.copy() for game, scores in self._recent_scores.items()}
        return {name: sum(scores) / len(scores) for name, scores in recent.items() if scores}

    def _frames(self, agent_steps: int) -> int:
        return round(agent_steps * self._description["environment"]["frames_per_step"])

    def _counters(self) -> State:
        return {
            "agent_steps": int(self.agent_steps),
            "env_frames": self.env_frames,
            "updates": int(self.updates),
            "train_seconds": round(self.seconds, 2),
        }

    def _write_config(self, recorded_checksum: int | None, stored_config: str) -> None:
        path, text = self.folder / "config.gin", CONFIG_HEADER + self.config.text()
        checksums = [zlib.crc32(each.encode()) for each in (text, CONFIG_HEADER + stored_config)]
        if path.exists() and zlib.crc32(path.read_bytes()) not in (*checksums, recorded_checksum):
            keep_edited(path)
        write_text(path, text)
        self._description["config_checksum"] = checksums[0]

    def _write_record(self, status: str) -> None:
        with self._record_lock:
            progress = {"status": status, **self._counters(), "saved_steps": self._saved_steps}
            marks = {"log_marks": self._log_marks} if self._log_marks else {}
            write_record(self.folder, {**self._description, **progress, **marks})


def _versions() -> dict[str, str]:
    versions = {"tf2rl_ports": tf2rl_ports.__version__, "python": platform.python_version()}
    for library in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[library] = importlib.metadata.version(library)
    return versions
