"""Worker threads that can be paused together, fail together and never outlive their run."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from tf2rl_ports.parallel.stopping import Watchdog, hang_failure

_POLL_SECONDS = 0.05
_JOIN_SECONDS = 10.0


class Threads:
    """Calls each worker's `cycle` again and again in a thread of its own, until it returns False.

    Build and trace every model first: Keras is not safe to build from several threads. Between two cycles a
    worker's state must be consistent, since that is where it pauses. Leaving the `with` block ends all threads.
    """

    def __init__(
        self, cycles: Sequence[Callable[[], bool]], stall_seconds: float, names: Sequence[str] = ()
    ) -> None:
        names = names or [f"worker {index}" for index in range(len(cycles))]
        self._threads = [
            threading.Thread(target=self._work, args=(cycle,), name=name, daemon=True)
            for name, cycle in zip(names, cycles, strict=True)
        ]
        self._stall_seconds = stall_seconds
        self._changed = threading.Condition()
        self._in_cycle: dict[threading.Thread, Watchdog] = {}
        self._pausing = False
        self._ending = False
        self._error: BaseException | None = None

    def __enter__(self) -> "Threads":
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with self._changed:
            self._ending = True
            self._changed.notify_all()
            while error is None and self._in_cycle:
                self._poll()
        # After a failure one worker may hang for good, so the wait is bounded.
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0.0))
        if error is None and self._error:
            raise self._error

    def working(self) -> bool:
        """Waits a moment, and says whether any worker goes on. Raises the first error of a worker."""
        with self._changed:
            self._poll()
        return any(thread.is_alive() for thread in self._threads)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Holds every worker between two cycles. If one has failed, the block is not entered."""
        try:
            with self._changed:
                self._pausing = True
                while self._in_cycle or self._error:
                    self._poll()
            yield
        finally:
            with self._changed:
                self._pausing = False
                self._changed.notify_all()

    def _poll(self) -> None:
        if not self._error:
            self._changed.wait(_POLL_SECONDS)
        for thread, watchdog in self._in_cycle.items():
            if watchdog.seconds() > self._stall_seconds and not self._error:
                self._error = hang_failure(thread.name, self._stall_seconds, thread)
        if self._error:
            self._ending = True
            self._changed.notify_all()
            raise self._error

    def _work(self, cycle: Callable[[], bool]) -> None:
        thread, going = threading.current_thread(), True
        while going:
            with self._changed:
                self._changed.wait_for(lambda: self._ending or not self._pausing)
                if self._ending:
                    return
                self._in_cycle[thread] = Watchdog()
            try:
                going = cycle()
            except BaseException as error:
                error.add_note(f"Raised in {thread.name}.")
                self._error, self._ending = self._error or error, True
            finally:
                with self._changed:
                    del self._in_cycle[thread]
