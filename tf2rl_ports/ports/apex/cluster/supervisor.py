"""Watches over the actors: names those that are missing, and restarts those of this machine."""

import contextlib
import json
import secrets
import subprocess
import time
from collections.abc import Collection

from tf2rl_ports.config.resolved import Config
from tf2rl_ports.errors import RunFailure, logger
from tf2rl_ports.parallel.processes import end_all, how_it_ended, spawn
from tf2rl_ports.parallel.stopping import Watchdog
from tf2rl_ports.ports.apex.cluster.roles import ACTORS_ENVIRONMENT, ANY_LOOPBACK_PORT, Endpoint
from tf2rl_ports.ports.apex.cluster.service import LearnerService
from tf2rl_ports.ports.apex.cluster.transport import Server
from tf2rl_ports.ports.apex.settings import ApexSettings

_CHECK_SECONDS = 0.2
_SHUTDOWN_SECONDS = 5.0
_START_SECONDS_PER_PROCESS = 15.0
_MAX_FAILED_STARTS = 3


class Supervisor:
    """Actors that somebody else starts. They may come and go once all have been seen."""

    def __init__(self, config: Config, service: LearnerService, endpoint: Endpoint) -> None:
        self._settings: ApexSettings = config.settings
        self._service, self._server = service, Server(endpoint, service.answer)
        self._indices = set(range(self._settings.num_actors))
        self._patience = self._settings.join_seconds
        self._seen: set[int] = set()
        self._present: set[int] = set()
        self._ready = False
        self._waiting, self._checked = Watchdog(), time.monotonic()

    def start(self) -> None:
        logger.info("Listening on %s for %s.", self._server.address, _describe(self._indices))

    def ready(self) -> bool:
        """Whether training may go on. Raises an actor's error, or `RunFailure` if waiting is in vain."""
        if self._service.error:
            raise self._service.error
        if time.monotonic() - self._checked >= _CHECK_SECONDS:
            self._checked = time.monotonic()
            self._check()
        return self._ready

    def dismiss(self, failure: str | None = None) -> None:
        self._service.dismiss(failure)

    def close(self) -> None:
        """Stays until the actors have heard that the run is over."""
        deadline = time.monotonic() + _SHUTDOWN_SECONDS
        for index, session in self._service.sessions.copy().items():
            while not session.dismissed and self._heard_lately(index) and time.monotonic() < deadline:
                time.sleep(0.05)
        self._server.close()

    def _check(self) -> None:
        present = set(filter(self._heard_lately, self._indices))
        for index in sorted(self._present - present):
            logger.warning("Actor %d has fallen silent. It may rejoin at any time.", index)
        for index in sorted((present - self._present) & self._seen):
            logger.info("Actor %d is back.", index)
        if self._ready or present - self._seen:
            self._waiting.reset()
        self._present, self._seen = present, self._seen | present
        self._ready = self._seen == self._indices and bool(present)
        if self._waiting.seconds() > self._patience:
            missing = _describe(self._indices - self._seen or self._indices)
            raise RunFailure(
                f"Waited {self._patience:g} s in vain for {missing} to join at {self._server.address}. Start "
                "every actor with the learner's settings and token, or raise apex.join_seconds."
            )

    def _silence(self, index: int) -> float:
        session = self._service.sessions.get(index)
        return session.watchdog.seconds() if session else float("inf")

    def _heard_lately(self, index: int) -> bool:
        return self._silence(index) < self._settings.lost_seconds / 3


class LocalSupervisor(Supervisor):
    """Child processes, on loopback and with a token of their own."""

    def __init__(self, config: Config, service: LearnerService) -> None:
        # Packed first, since that can fail, and would leave the server running.
        packed, token = config.pack(), secrets.token_hex(16)
        super().__init__(config, service, Endpoint(ANY_LOOPBACK_PORT, token))
        port = self._server.address.port
        self._orders = json.dumps({"packed_config": packed, "port": port, "token": token})
        self._patience += _START_SECONDS_PER_PROCESS * len(self._indices)
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._failed_starts = dict.fromkeys(self._indices, 0)

    def start(self) -> None:
        logger.info("Starting %s.", _describe(self._indices))
        for index in sorted(self._indices):
            self._spawn(index)

    def dismiss(self, failure: str | None = None) -> None:
        # Actors hold nothing that is saved.
        end_all(self._processes.values())
        self._service.sessions.clear()

    def _check(self) -> None:
        for index, process in self._processes.items():
            if process.poll() is not None and not self._service.error:
                self._restart(index, how_it_ended(process.returncode))
            elif index in self._service.sessions and self._silence(index) > self._settings.lost_seconds:
                end_all([process])
                self._restart(index, f"was silent for {self._settings.lost_seconds:g} s")
        super()._check()

    def _restart(self, index: int, cause: str) -> None:
        session = self._service.sessions.pop(index, None)
        self._failed_starts[index] = 0 if session and session.batches else self._failed_starts[index] + 1
        if self._failed_starts[index] >= _MAX_FAILED_STARTS:
            raise RunFailure(
                f"Actor {index} {cause}, and has now ended {_MAX_FAILED_STARTS} times in a row before sending "
                "anything. Whatever the configuration names must be importable in a new process."
            )
        logger.warning("Actor %d %s. Restarting it; training goes on.", index, cause)
        self._present.discard(index)
        self._spawn(index)

    def _spawn(self, index: int) -> None:
        process = self._processes[index] = spawn(
            f"{__package__}.local_actor", [str(index)], ACTORS_ENVIRONMENT, stdin=subprocess.PIPE
        )
        assert process.stdin
        with contextlib.suppress(BrokenPipeError), process.stdin:
            process.stdin.write(self._orders.encode())


def _describe(indices: Collection[int]) -> str:
    numbers = sorted(indices)
    if len(numbers) > 2 and numbers[-1] - numbers[0] == len(numbers) - 1:
        return f"actors {numbers[0]} to {numbers[-1]}"
    return f"{'actors' if len(numbers) > 1 else 'actor'} {', '.join(map(str, numbers))}"
