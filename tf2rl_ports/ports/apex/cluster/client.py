"""An actor's end of the conversation. It outlasts a broken connection, but not a learner that stays away."""

import contextlib
import logging
import secrets
import threading
import time

import numpy as np

import tf2rl_ports
from tf2rl_ports.config.resolved import Config
from tf2rl_ports.errors import BadInput, RunFailure
from tf2rl_ports.parallel.failures import Failure
from tf2rl_ports.parallel.hangs import Watchdog
from tf2rl_ports.ports.apex.cluster.roles import Address
from tf2rl_ports.ports.apex.cluster.transport import MAX_MESSAGE_BYTES, Client, Message, NoAnswer, encode
from tf2rl_ports.ports.apex.messages import Delivery, Welcome
from tf2rl_ports.rl.packing import to_plain
from tf2rl_ports.run.console import size

logger = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 2.0
_CALL_SECONDS = 10.0
_RETRY_SECONDS = 0.2
_LONGEST_ERROR = 20_000


class RunEnded(Exception):
    """The learner has finished, or was stopped."""


class LearnerGone(RunFailure):
    """The learner has failed or vanished, so there is nobody to report to."""


class Refused(BadInput):
    pass


class LearnerClient:
    """A `patient` one never gives up on the learner: it is a child process, and ends when its parent does."""

    welcome: Welcome

    def __init__(
        self, config: Config, index: int, address: Address, token: str, *, patient: bool = False
    ) -> None:
        self._patient = patient
        self._config, self._index, self._address = config, index, address
        self._transport = Client(address, token)
        self._session = secrets.token_hex(8)
        self._lock = threading.RLock()
        self._answered = time.monotonic()
        self._batches = 0
        self._weights_at: int | None = None
        self._wait = 0.0
        self.joined = False

    def join(self) -> None:
        reply = self._ask("join", version=tf2rl_ports.__version__, bindings=self._config.fixed_bindings())
        self.welcome, self.joined, self._weights_at = Welcome(*reply["welcome"]), True, None

    def weights(self) -> np.ndarray | None:
        pieces: list[np.ndarray] = []
        while True:
            reply = self._ask("weights", have=self._weights_at, start=sum(map(len, pieces)))
            if reply["piece"] is None:
                return None
            pieces = [*pieces, reply["piece"]] if reply["start"] else [reply["piece"]]
            if reply["last"]:
                self._weights_at = reply["updates"]
                return np.concatenate(pieces)

    def push(self, delivery: Delivery) -> None:
        """Afterwards, take no step while `held_up()`."""
        self._batches += 1
        fields = {**delivery._asdict(), "transitions": to_plain(delivery.transitions._asdict())}
        self._wait = self._ask("push", number=self._batches, **fields)["wait"]

    def held_up(self) -> bool:
        """If the latest batch found the queue full, waits a little and asks again."""
        if self._wait:
            time.sleep(self._wait)
            self._wait = self._ask("status")["wait"]
        return bool(self._wait)

    def keep_alive(self) -> None:
        """From another thread: keeps in touch while the actor is busy with slow steps."""
        interval = min(_HEARTBEAT_SECONDS, self._config.settings.lost_seconds / 10)
        if time.monotonic() - self._answered <= interval:
            return
        if self._lock.acquire(blocking=False):
            try:
                self._ask("status")
            finally:
                self._lock.release()
        else:
            # The actor is waiting for the learner. So does its watcher, which would otherwise count a hang.
            with self._lock:
                pass

    def report(self, error: Exception) -> None:
        text, is_bad_input = Failure.of(error)
        with contextlib.suppress(RunEnded, LearnerGone, Refused):
            self._ask("failure", failure=Failure(text[-_LONGEST_ERROR:], is_bad_input))

    def _ask(self, kind: str, **fields: object) -> Message:
        request = encode({"kind": kind, "task": self._index, "session": self._session, **fields})
        if len(request) > MAX_MESSAGE_BYTES:
            raise RunFailure(
                f"A batch takes {size(len(request))}, and a message holds {size(MAX_MESSAGE_BYTES)}. "
                "Lower apex.trajectory."
            )
        with self._lock:
            while "stranger" in (reply := self._deliver(request)):
                logger.info("The learner has restarted. Actor %d joins it again.", self._index)
                self.join()
        if "refused" in reply:
            raise Refused(f"The learner at {self._address} refuses actor {self._index}: {reply['refused']}")
        if "ended" in reply:
            raise LearnerGone(f"The learner stopped: {reply['ended']}") if reply["ended"] else RunEnded()
        return reply

    def _deliver(self, request: bytes) -> Message:
        settings = self._config.settings
        patience = settings.lost_seconds if self.joined else settings.join_seconds
        # Several calls fit into the patience, so that one which a suspension outlasts is made again.
        call_seconds = min(patience / 4, _CALL_SECONDS)
        silence, failures = Watchdog(longest_gap=call_seconds + _RETRY_SECONDS), 0
        while self._patient or silence.seconds() < patience:
            try:
                reply = self._transport.ask(request, call_seconds)
            except NoAnswer:
                if not failures:
                    logger.info("Actor %d is waiting for the learner at %s.", self._index, self._address)
                failures += 1
                time.sleep(_RETRY_SECONDS)
                continue
            if failures:
                logger.info("Actor %d has reached the learner.", self._index)
            self._answered = time.monotonic()
            return reply
        setting = "lost_seconds" if self.joined else "join_seconds"
        raise LearnerGone(
            f"Actor {self._index} had no answer from the learner at {self._address} for {patience:g} s "
            f"(apex.{setting})."
        )
