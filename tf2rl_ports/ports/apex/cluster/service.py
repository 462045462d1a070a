"""The learner's end of the conversation: admits actors, queues their batches, and hands out weights."""

import collections
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

import tf2rl_ports
from tf2rl_ports.config.resolved import Config, differences
from tf2rl_ports.parallel.failures import Failure
from tf2rl_ports.parallel.hangs import Watchdog
from tf2rl_ports.ports.apex.cluster.transport import Encoded, Message
from tf2rl_ports.ports.apex.messages import Delivery, Report, Welcome
from tf2rl_ports.ports.apex.settings import ApexSettings
from tf2rl_ports.ports.apex.transitions import Rows
from tf2rl_ports.rl.packing import from_plain
from tf2rl_ports.rl.prioritised_replay import ColumnTypes

_PIECE_NUMBERS = 750_000
_SHORTEST_WAIT, _LONGEST_WAIT = 0.005, 1.0


class Source(NamedTuple):
    """What actors can learn of the learner. These are called from the server's threads."""

    welcome: Callable[[int], Welcome]
    updates: Callable[[], int]
    weights: Callable[[], np.ndarray]


class Snapshot(NamedTuple):
    updates: int
    pieces: dict[int, Encoded]
    """The replies that make up a download, by where each starts in the weights."""


def snapshot_of(updates: int, weights: np.ndarray) -> Snapshot:
    def reply(start: int, end: int) -> Encoded:
        return Encoded(
            {"updates": updates, "start": start, "piece": weights[start:end], "last": end >= len(weights)}
        )

    starts = range(0, max(len(weights), 1), _PIECE_NUMBERS)
    return Snapshot(updates, {start: reply(start, start + _PIECE_NUMBERS) for start in starts})


class Queued(NamedTuple):
    actor: int
    delivery: Delivery
    arrival: float


@dataclass
class Session:
    """The process that holds an actor's number."""

    id: str
    silence: Watchdog = field(default_factory=Watchdog)
    batches: int = 0
    """The number that the actor gave to its latest batch."""
    ticket: int = 0
    """That batch's place among all that were ever queued."""
    download: Snapshot | None = None
    dismissed: bool = False


class LearnerService:
    """`answer` never waits. A push to a full queue lines up behind it, and its actor is told to wait."""

    def __init__(self, config: Config, types: ColumnTypes, source: Source) -> None:
        self._settings: ApexSettings = config.settings
        self._bindings, self._types, self._source = config.fixed_bindings(), types, source
        self._lock = threading.Lock()
        self._arrived = threading.Condition(self._lock)
        self._queue: collections.deque[Queued] = collections.deque()
        self._taken = 0
        self._snapshot = Snapshot(-1, {})
        self._farewell: Message | None = None
        self.sessions: dict[int, Session] = {}
        self.notices: collections.deque[str] = collections.deque(maxlen=100)
        self.error: Exception | None = None
        """The first error that an actor reported."""

    def take(self, patience: float = 0.0) -> Queued | None:
        with self._arrived:
            if not self._arrived.wait_for(lambda: self._queue, patience):
                return None
            self._taken += 1
            return self._queue.popleft()

    def dismiss(self, failure: str | None = None) -> None:
        """From now on, tells every actor that the run has ended. The first reason stands."""
        self._farewell = self._farewell or {"ended": failure}

    def answer(self, request: Message) -> Message:
        index, kind = request["task"], request["kind"]
        if kind == "join" and not self._farewell:
            return self._join(request)
        session = self.sessions.get(index)
        if session and session.id != request["session"]:
            return self._farewell or {"refused": f"another process has joined as actor {index}."}
        if session:
            session.silence.reset()
            session.dismissed = bool(self._farewell)
        if self._farewell or not session:
            return self._farewell or {"stranger": True}
        match kind:
            case "weights":
                return self._weights(session, request["have"], request["start"])
            case "push":
                self._push(session, index, request["number"], self._checked(request))
            case "failure":
                self.error = self.error or Failure(*request["failure"]).error(f"Actor {index}")
        return {"wait": self._wait_for(session)}

    def _join(self, request: Message) -> Message:
        index = request["task"]
        if reason := self._objection(request):
            self.notices.append(f"Refused actor {index}: {reason}")
            return {"refused": reason}
        with self._lock:
            if index not in self.sessions or self.sessions[index].id != request["session"]:
                self.sessions[index] = Session(request["session"])
            welcome = self._source.welcome(index)
            queued_games = sum(len(item.delivery.reports) for item in self._queue if item.actor == index)
        return {"welcome": welcome._replace(games=welcome.games + queued_games)}

    def _objection(self, request: Message) -> str | None:
        if request["version"] != tf2rl_ports.__version__:
            return f"it runs version {request['version']}, and the learner {tf2rl_ports.__version__}."
        if lines := differences(request["bindings"], self._bindings, "in the actor", "in the learner"):
            return f"its settings differ from the learner's.{lines}"
        if request["task"] not in range(self._settings.num_actors):
            return f"the learner takes actors 0 to {self._settings.num_actors - 1}. Raise its --workers."
        return None

    def _weights(self, session: Session, have: int | None, start: int) -> Message:
        """One piece. All pieces of a download come from one snapshot."""
        updates, download = self._source.updates(), session.download
        if start == 0 and have == updates:
            return {"piece": None}
        if start == 0 or download is None:
            if self._snapshot.updates != updates:
                self._snapshot = snapshot_of(updates, self._source.weights())
            download, start = self._snapshot, 0
        session.download = None if download.pieces[start]["last"] else download
        return download.pieces[start]

    def _push(self, session: Session, index: int, number: int, delivery: Delivery) -> None:
        with self._arrived:
            # A call that timed out is sent again, though it may have arrived.
            if number > session.batches:
                self._queue.append(Queued(index, delivery, time.monotonic()))
                session.batches, session.ticket = number, self._taken + len(self._queue)
                self._arrived.notify()

    def _wait_for(self, session: Session) -> float:
        """Seconds until the actor should ask again, or 0 once its batch has a place in the queue."""
        with self._lock:
            if session.ticket <= self._taken + self._settings.queue_size:
                return 0.0
            # The oldest batch's age is how long a full queue lasts, so it is still well filled afterwards.
            age = time.monotonic() - self._queue[0].arrival
        return min(max(age / 3, _SHORTEST_WAIT), _LONGEST_WAIT)

    def _checked(self, request: Message) -> Delivery:
        columns, errors, rows = (
            from_plain(request["transitions"]),
            request["errors"],
            self._settings.trajectory,
        )
        for name, (shape, dtype) in self._types.items():
            if (columns[name].shape, columns[name].dtype) != ((rows, *shape), dtype):
                raise ValueError(f"{name} is {columns[name].dtype} {columns[name].shape}")
        if errors is not None and errors.shape != (rows,):
            raise ValueError(f"{errors.shape} errors for {rows} transitions")
        reports = [Report(*values) for values in request["reports"]]
        return Delivery(
            Rows(**columns),
            errors,
            int(request["steps"]),
            reports,
            float(request["largest_reward"]),
            [float(each) for each in request.get("returns", ())],
        )
