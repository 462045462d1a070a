"""Child processes that are started afresh, never forked, and end when their parent does."""

import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Iterable, Mapping, Sequence
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NamedTuple

import tf2rl_ports
from tf2rl_ports.errors import BadInput, RunFailure
from tf2rl_ports.parallel.stopping import stop_signals
from tf2rl_ports.parallel.streams import Forgiving, reopen_closed_streams

_PARENT = "TF2RL_PORTS_PARENT"


class Failure(NamedTuple):
    """Plain data, so that JSON carries it as well as a pickle does. A user's exception may survive neither."""

    text: str
    is_bad_input: bool

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        """Our own errors are their message. Any other keeps its whole traceback."""
        if isinstance(error, BadInput | RunFailure):
            return cls(" ".join([str(error), *getattr(error, "__notes__", ())]), isinstance(error, BadInput))
        return cls("".join(traceback.format_exception(error)).rstrip(), False)

    def error(self, who: str = "") -> BadInput | RunFailure:
        """What the receiving process raises. It ends with the exit code that the sender would have had."""
        kind = BadInput if self.is_bad_input else RunFailure
        return kind(f"{who} failed: {self.text}" if who else self.text)


def child_environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """Lets a child import this copy of the package, and whatever else this process can."""
    package_parent = str(Path(tf2rl_ports.__file__).parent.parent)
    paths = [os.path.abspath(path) for path in sys.path]
    paths += [] if package_parent in paths else [package_parent]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths), _PARENT: str(os.getpid()), **(extra or {})}


def spawn(
    module: str, arguments: Sequence[str] = (), env: Mapping[str, str] | None = None, **options: Any
) -> subprocess.Popen[bytes]:
    """Starts `python -m module`, whose first act must be `follow_parent()`.

    The child has a session of its own, so Ctrl+C reaches only the parent, which decides who stops when.
    """
    # -P keeps the working directory off the front of the path.
    command = [sys.executable, "-P", "-m", module, *arguments]
    return subprocess.Popen(command, env=child_environment(env), start_new_session=True, **options)


def spawn_with_pipe(
    module: str, arguments: Sequence[str], env: Mapping[str, str]
) -> tuple[subprocess.Popen[bytes], Connection]:
    """The child's last argument is the descriptor of its own end."""
    ours, theirs = Pipe()
    with theirs:
        end = theirs.fileno()
        return spawn(module, [*arguments, str(end)], env, pass_fds=[end], stdin=subprocess.DEVNULL), ours


def follow_parent(*, ignore_signals: bool = True, grace_seconds: float = 0.0) -> None:
    """In a child: exits as soon as the parent is gone, even if that was killed.

    A scheduler signals every process of a job at once. A worker ignores that, so that the parent can save.
    A child with a run of its own takes `grace_seconds`: it gets SIGTERM first, and that long to save.
    """
    if ignore_signals:
        for number in stop_signals():
            signal.signal(number, signal.SIG_IGN)
    reopen_closed_streams()
    sys.stdout, sys.stderr = Forgiving(sys.stdout), Forgiving(sys.stderr)
    parent = int(os.environ.pop(_PARENT, os.getppid()))

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        if grace_seconds:
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(grace_seconds)
        os._exit(1)

    threading.Thread(target=watch, name="parent watch", daemon=True).start()


def end_all(processes: Iterable[subprocess.Popen[bytes]], grace_seconds: float = 0.0) -> None:
    """Gives children that were told to end this long to do so, then kills them."""
    deadline = time.monotonic() + grace_seconds
    for process in processes:
        try:
            process.wait(max(deadline - time.monotonic(), 0.0))
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def how_it_ended(return_code: int) -> str:
    if return_code < 0:
        return f"was killed by {signal.Signals(-return_code).name}"
    return f"exited with code {return_code}"
