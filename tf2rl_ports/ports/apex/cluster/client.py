"""An actor's connection to the learner. It outlasts a broken link, but not a learner that stays away."""

import contextlib
import secrets
import threading
import time
from collections.abc import Iterator

import numpy as np

import tf2rl_ports
from tf2rl_ports.config.resolved import Config
from tf2rl_ports.errors import BadInput, RunFailure, logger
from tf2rl_ports.parallel.processes import Failure
from tf2rl_ports.parallel.stopping import Watchdog
from tf2rl_ports.ports.apex.cluster.roles import TOKEN_VARIABLE, Endpoint
from tf2rl_ports.ports.apex.cluster.transport import MAX_REQUEST_BYTES, Client, NoAnswer, Rejected
from tf2rl_ports.ports.apex.messages import Delivery, Message, Welcome, encode

_HEARTBEAT_SECONDS, _CALL_SECONDS, _RETRY_SECONDS = 2.0, 10.0, 0.2
# One handshake can also fail because the learner is just starting or stopping.
_MAX_REJECTIONS = 3


class RunEnded(Exception):
    """The learner has finished, or was stopped."""


class LearnerGone(RunFailure):
    """The learner has failed or vanished, so there is nobody to report to."""


class Refused(BadInput):
    """The learner does not admit this actor."""


class LearnerClient:
    """A `patient` one never gives up on the learner: it is a child process, and ends when its parent does."""

    welcome: Welcome

    def __init__(self, config: Config, index: int, endpoint: Endpoint, *, patient: bool = False) -> None:
        self.config, self.index, self._endpoint, self._patient = config, index, endpoint, patient
        self._connection: Client | None = None
        self._session, self._lock = secrets.token_hex(8), threading.RLock()
        self._answered_at, self._batches, self._wait = time.monotonic(), 0, 0.0
        self._weights_version: int | None = None
        self.joined = False

    def join(self) -> None:
        reply = self._ask("join", version=tf2rl_ports.__version__, bindings=self.config.fixed_bindings())
        self.welcome, self.joined, self._weights_version = Welcome(*reply["welcome"]), True, None

    def weights(self) -> np.ndarray | None:
        """A `WeightVector`'s values, or None if they are unchanged."""
        pieces: list[np.ndarray] = []
        while reply := self._ask("weights", have=self._weights_version, start=sum(map(len, pieces))):
            pieces = [*pieces, reply["piece"]] if reply["start"] else [reply["piece"]]
            if reply["last"]:
                self._weights_version = reply["updates"]
                return np.concatenate(pieces)
        return None

    def push(self, delivery: Delivery) -> None:
        """Afterwards, take no step while `held_up()`."""
        self._batches += 1
        self._wait = self._ask("push", number=self._batches, delivery=delivery.to_message())["wait"]

    def held_up(self) -> bool:
        """If the latest batch found the queue full, waits a little and asks again."""
        if self._wait:
            time.sleep(self._wait)
            self._wait = self._ask("status")["wait"]
        return bool(self._wait)

    def keep_alive(self) -> None:
        """From another thread: keeps in touch while the actor is busy with slow steps."""
        interval = min(_HEARTBEAT_SECONDS, self.config.settings.lost_seconds / 10)
        # While the actor waits for the learner, so does its watcher, which would otherwise count a hang.
        with self._lock:
            if self._connection and time.monotonic() - self._answered_at > interval:
                self._ask("status")

    @contextlib.contextmanager
    def reporting_errors(self) -> Iterator[None]:
        """The learner shows the error too, since nobody may see this process's output."""
        try:
            yield
        except (RunEnded, LearnerGone, Refused):
            raise
        except Exception as error:
            with contextlib.suppress(RunEnded, LearnerGone, Refused):
                self._ask("failure", failure=Failure.of(error))
            raise

    def _ask(self, kind: str, **fields: object) -> Message:
        request = encode({"kind": kind, "task": self.index, "session": self._session, **fields})
        if len(request) > MAX_REQUEST_BYTES:
            raise RunFailure(f"A batch takes more than {MAX_REQUEST_BYTES >> 20} MiB. Lower apex.trajectory.")
        with self._lock:
            while "unknown_actor" in (reply := self._ask_with_retries(request)):
                logger.info("The learner has restarted. Actor %d joins it again.", self.index)
                self.join()
        if "refused" in reply:
            raise Refused(
                f"The learner at {self._endpoint.address} refuses actor {self.index}: {reply['refused']}"
            )
        if "ended" in reply:
            raise LearnerGone(f"The learner stopped: {reply['ended']}") if reply["ended"] else RunEnded()
        return reply

    def _ask_with_retries(self, request: bytes) -> Message:
        setting = "lost_seconds" if self.joined else "join_seconds"
        patience, address = getattr(self.config.settings, setting), self._endpoint.address
        # Several calls fit into the patience, so that one which a suspension outlasts is made again.
        call_seconds = min(patience / 4, _CALL_SECONDS)
        watchdog, failures, rejections = Watchdog(longest_gap=call_seconds + _RETRY_SECONDS), 0, 0
        while self._patient or watchdog.seconds() < patience:
            self._connection = self._connection or Client(self._endpoint)
            try:
                reply = self._connection.ask(request, call_seconds)
            except NoAnswer as error:
                self._connection, rejections = None, rejections + 1 if isinstance(error, Rejected) else 0
                if rejections == _MAX_REJECTIONS:
                    reason = f"its {TOKEN_VARIABLE} differs from the learner's, or this is no learner's port."
                    return {"refused": reason}
                if not failures:
                    logger.info("Actor %d is waiting for the learner at %s.", self.index, address)
                failures += 1
                time.sleep(_RETRY_SECONDS)
                continue
            if failures:
                logger.info("Actor %d has reached the learner.", self.index)
            self._answered_at = time.monotonic()
            return reply
        raise LearnerGone(
            f"Actor {self.index} had no answer from the learner at {address} for {patience:g} s (apex.{setting})."
        )
