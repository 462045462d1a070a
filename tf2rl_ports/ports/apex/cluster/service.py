"""The learner's service: admits actors, queues their batches, and hands out weights."""

import collections
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

import tf2rl_ports
from tf2rl_ports.config.resolved import Config, differences
from tf2rl_ports.errors import logger
from tf2rl_ports.parallel.processes import Failure
from tf2rl_ports.parallel.stopping import Watchdog
from tf2rl_ports.ports.apex.messages import Delivery, Message, Welcome
from tf2rl_ports.ports.apex.settings import ApexSettings
from tf2rl_ports.rl.prioritised_replay import ColumnTypes

# Weights travel in pieces, so that no call outlasts its time limit on a busy link.
_PIECE_SIZE = 750_000
_SHORTEST_WAIT, _LONGEST_WAIT = 0.005, 1.0


class Source(NamedTuple):
    """What actors can learn of the learner. These are called from the server's thread."""

    welcome: Callable[[int], Welcome]
    updates: Callable[[], int]
    weights: Callable[[], np.ndarray]


class Queued(NamedTuple):
    actor: int
    delivery: Delivery
    arrival: float


@dataclass
class Session:
    """The process that holds an actor's number."""

    id: str
    watchdog: Watchdog = field(default_factory=Watchdog)
    batches: int = 0
    """The number that the actor gave to its latest batch."""
    ticket: int = 0
    """That batch's place among all that were ever queued."""
    download: tuple[int, np.ndarray] | None = None
    """The count of updates, and the weights, that the actor is fetching."""
    dismissed: bool = False


class LearnerService:
    """`answer` never waits. A push to a full queue lines up behind it, and its actor is told to wait."""

    def __init__(self, config: Config, types: ColumnTypes, source: Source) -> None:
        self._settings: ApexSettings = config.settings
        self._bindings, self._types, self._source = config.fixed_bindings(), types, source
        self._lock = threading.Condition()
        self._queue: collections.deque[Queued] = collections.deque()
        self._taken = 0
        self._snapshot = (-1, np.empty(0))
        self._end_message: Message | None = None
        self.sessions: dict[int, Session] = {}
        self.error: Exception | None = None
        """The first error that an actor reported."""

    def take(self, patience: float = 0.0) -> Queued | None:
        with self._lock:
            if not self._lock.wait_for(lambda: self._queue, patience):
                return None
            self._taken += 1
            return self._queue.popleft()

    def dismiss(self, failure: str | None = None) -> None:
        """From now on, tells every actor that the run has ended. The first reason stands."""
        self._end_message = self._end_message or {"ended": failure}

    def answer(self, request: Message) -> Message:
        index, kind = request["task"], request["kind"]
        if kind == "join" and not self._end_message:
            return self._join(request)
        session = self.sessions.get(index)
        if session and session.id != request["session"]:
            return self._end_message or {"refused": f"another process has joined as actor {index}."}
        if session:
            session.watchdog.reset()
            session.dismissed = bool(self._end_message) or kind == "failure"
        if kind == "failure":
            self.error = self.error or Failure(*request["failure"]).error(f"Actor {index}")
            return {}
        if self._end_message or not session:
            return self._end_message or {"unknown_actor": True}
        if kind == "weights":
            return self._weights(session, request["have"], request["start"])
        if kind == "push":
            delivery = Delivery.from_message(request["delivery"], self._types, self._settings.trajectory)
            self._push(session, index, request["number"], delivery)
        return {"wait": self._seconds_to_wait(session)}

    def _join(self, request: Message) -> Message:
        index = request["task"]
        if reason := self._reason_to_refuse(request):
            logger.warning("Refused actor %s: %s", index, reason)
            return {"refused": reason}
        if not (session := self.sessions.get(index)) or session.id != request["session"]:
            self.sessions[index] = Session(request["session"])
        with self._lock:
            welcome = self._source.welcome(index)
            queued_games = sum(len(item.delivery.reports) for item in self._queue if item.actor == index)
        return {"welcome": welcome._replace(games=welcome.games + queued_games)}

    def _reason_to_refuse(self, request: Message) -> str | None:
        if request["version"] != tf2rl_ports.__version__:
            return f"it runs version {request['version']}, and the learner {tf2rl_ports.__version__}."
        if lines := differences(request["bindings"], self._bindings, "in the actor", "in the learner"):
            return f"its settings differ from the learner's.{lines}"
        if request["task"] not in range(self._settings.num_actors):
            return f"the learner takes actors 0 to {self._settings.num_actors - 1}. Raise its --workers."
        return None

    def _weights(self, session: Session, have: int | None, start: int) -> Message:
        """One piece, or nothing if the actor is up to date. All pieces of a download come from one snapshot."""
        if start == 0 or session.download is None:
            updates, start = self._source.updates(), 0
            if have == updates:
                return {}
            if self._snapshot[0] != updates:
                self._snapshot = (updates, self._source.weights())
            session.download = self._snapshot
        (updates, weights), end = session.download, start + _PIECE_SIZE
        if last := end >= len(weights):
            session.download = None
        return {"updates": updates, "start": start, "piece": weights[start:end], "last": last}

    def _push(self, session: Session, index: int, number: int, delivery: Delivery) -> None:
        with self._lock:
            # A call that timed out is sent again, though it may have arrived.
            if number > session.batches:
                self._queue.append(Queued(index, delivery, time.monotonic()))
                session.batches, session.ticket = number, self._taken + len(self._queue)
                self._lock.notify()

    def _seconds_to_wait(self, session: Session) -> float:
        """Seconds until the actor should ask again, or 0 once its batch has a place in the queue."""
        with self._lock:
            if session.ticket <= self._taken + self._settings.queue_size:
                return 0.0
            # The oldest batch's age is how long a full queue lasts, so it is still well filled afterwards.
            age = time.monotonic() - self._queue[0].arrival
        return min(max(age / 3, _SHORTEST_WAIT), _LONGEST_WAIT)
