"""Stand-ins for a training process and for a drive, which use the real checkpoints, logs and mirror."""

import itertools
import shutil

import numpy as np

from tf2rl_ports.run.checkpoints import Checkpoints
from tf2rl_ports.run.files import write_text
from tf2rl_ports.run.folder import CONFIG_HEADER, write_record
from tf2rl_ports.run.logs import Logs
from tf2rl_ports.run.mirror import Mirror
from tf2rl_ports.state import Piece

REPLAY_STEPS = 3
_never_the_same = itertools.count()


class Machine:
    """Each step draws a number that no other step has, so a list of them tells exactly which history it is."""

    def __init__(self, folder, drive, piece_bytes=200):
        self.out, self.mount_point, self.drive = folder / "run", folder / "mount", drive
        self.unmounted, self._piece_bytes = folder / "under the mount point", piece_bytes
        self.unmounted.mkdir(parents=True)
        drive.mkdir(parents=True, exist_ok=True)
        self.mount(True)
        self.mirror = self.history = None

    def mount(self, mounted):
        self.mount_point.unlink(missing_ok=True)
        self.mount_point.symlink_to(self.drive if mounted else self.unmounted)

    def start(self):
        self.history = None
        self.out.mkdir(exist_ok=True)
        self.mirror, self._checkpoints = Mirror(self.out, self.mount_point / "kept"), Checkpoints(self.out)
        self.mirror.fetch()
        checkpoint = self._checkpoints.newest()
        self.history = checkpoint.progress["history"] if checkpoint else []
        self.record("running")
        self._checkpoints.directory.mkdir(exist_ok=True)
        write_text(self.out / "config.gin", CONFIG_HEADER)
        self._logs = Logs(self.out, checkpoint.progress if checkpoint else {})
        self._board, self._episodes = self._logs.board(), self._logs.file("episodes.csv")
        return self

    def train(self, steps):
        for _ in range(steps):
            self.history = [*self.history, next(_never_the_same)]
            self._episodes.row(self.history[-1])
            self._board.scalars({"loss": 1.0}, len(self.history))
        self._logs.flush()
        self.record("running")
        return self

    def write_ahead(self):
        return self._checkpoints.write_ahead(self._state())[1]

    def save(self, status="running"):
        progress = {"agent_steps": len(self.history), "history": self.history, "config": ""}
        weights = {"weights": np.zeros(self._piece_bytes, np.uint8)}
        self._checkpoints.save({**progress, **self._logs.commit()}, weights, self._state())
        self.record(status)
        return self

    def record(self, status):
        steps = len(self.history)
        write_record(
            self.out, {"port": "model", "status": status, "agent_steps": steps, "saved_steps": steps or None}
        )

    def lose(self):
        self.history = None
        shutil.rmtree(self.out, ignore_errors=True)

    def _state(self):
        def rows(step):
            return lambda: {
                "rows": np.random.default_rng(step).integers(256, size=self._piece_bytes, dtype=np.uint8)
            }

        return {"replay": [Piece(str(step), rows(step)) for step in self.history[-REPLAY_STEPS:]]}
