"""Requests and replies over ZeroMQ's CURVE, which encrypts them and lets each end prove that it has the token.

Both ends derive the learner's and the actors' key pairs from the token, so the token itself never travels.
"""

import contextlib
import functools
import hashlib
import os
import secrets
import socket
import threading
import time
import weakref
from collections.abc import Callable
from types import SimpleNamespace

import zmq
from zmq.auth.thread import ThreadAuthenticator
from zmq.utils import z85
from zmq.utils.monitor import recv_monitor_message

from tf2rl_ports.errors import logger
from tf2rl_ports.ports.apex.cluster.roles import TOKEN_VARIABLE, Endpoint, checked_free
from tf2rl_ports.ports.apex.messages import Message, decode, encode

MAX_REQUEST_BYTES = 2**26
_ENVELOPE_BYTES = 100
_HANDSHAKE_FAILED = zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
_WARNING_SECONDS = 60.0
_DAY_MS = 86_400_000


class NoAnswer(Exception):
    """The request may or may not have arrived, and may still."""


class Rejected(NoAnswer):
    """A server is there, and it hung up during the handshake. CURVE tells a stranger no reason."""


@functools.cache
def key_pair(token: str, role: str) -> tuple[bytes, bytes]:
    """The public and the secret key. Scrypt makes each guess at a weak token expensive."""
    salt = f"tf2rl_ports {role}".encode()
    seed = hashlib.scrypt(os.fsencode(token), salt=salt, n=2**14, r=8, p=1, dklen=32)
    return zmq.curve_public(z85.encode(seed)), z85.encode(seed)


class Server:
    """Calls `answer` for each request. One thread serves all actors, so `answer` must never wait."""

    def __init__(self, endpoint: Endpoint, answer: Callable[[Message], Message]) -> None:
        checked_free(endpoint.address)
        self._answer, self._closing = answer, threading.Event()
        self._context, actors_key = zmq.Context(), key_pair(endpoint.token, "actor")[0]
        self._authenticator = ThreadAuthenticator(self._context)
        self._authenticator.configure_curve_callback(
            "*", SimpleNamespace(callback=lambda _, key: key == actors_key)
        )
        self._authenticator.start()
        events = zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
        self._socket, self._monitor = _open(self._context, zmq.REP, endpoint, events)
        self._socket.curve_server, self._socket.curve_secretkey = True, key_pair(endpoint.token, "learner")[1]
        self._socket.maxmsgsize, self._socket.rcvtimeo = MAX_REQUEST_BYTES + _ENVELOPE_BYTES, 100
        self._socket.bind(f"tcp://{endpoint.address}")
        bound = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)
        self.address = endpoint.address._replace(port=int(bound.rpartition(":")[2]))
        self._thread = threading.Thread(target=self._serve, name="learner's server", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _serve(self) -> None:
        refused, warned, next_warning = 0, 0, 0.0
        while not self._closing.is_set():
            with contextlib.suppress(zmq.Again):
                self._socket.send(self._reply(self._socket.recv()))
            while int(self._monitor.getsockopt(zmq.EVENTS)) & zmq.POLLIN:
                self._monitor.recv_multipart()
                refused += 1
            if refused > warned and time.monotonic() >= next_warning:
                logger.warning(
                    "Refused a connection that lacks the learner's %s (%d so far).", TOKEN_VARIABLE, refused
                )
                warned, next_warning = refused, time.monotonic() + _WARNING_SECONDS
        _close(self._socket, self._monitor, linger_ms=1000)
        self._authenticator.stop()
        self._context.term()

    def _reply(self, request: bytes) -> bytes:
        try:
            return encode(self._answer(decode(request)))
        except Exception as error:
            return encode({"refused": f"its message is malformed ({type(error).__name__}: {error})."})


class Client:
    """One connection, for one thread at a time. After `NoAnswer` it is closed."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._address = endpoint.address
        events = _HANDSHAKE_FAILED | zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED
        self._socket, self._monitor = _open(zmq.Context.instance(), zmq.REQ, endpoint, events)
        self._socket.curve_serverkey = key_pair(endpoint.token, "learner")[0]
        self._socket.curve_publickey, self._socket.curve_secretkey = key_pair(endpoint.token, "actor")
        # Callers retry with a new client. ZeroMQ's own retries would fill an idle one's monitor, and block on it.
        self._socket.reconnect_ivl = _DAY_MS
        self._socket.connect(f"tcp://{endpoint.address}")
        self.close = weakref.finalize(self, _close, self._socket, self._monitor)
        # At exit, the actor's thread may still be using the socket.
        self.close.atexit = False

    def ask(self, request: bytes, seconds: float) -> Message:
        with contextlib.suppress(zmq.Again):
            self._socket.send(request, zmq.NOBLOCK)
        readable = zmq.select([self._socket, self._monitor], [], [], seconds)[0]
        if self._socket in readable:
            return decode(self._socket.recv())
        handshake_failed = readable and recv_monitor_message(self._monitor)["event"] & _HANDSHAKE_FAILED
        self.close()
        raise Rejected if handshake_failed and self._server_greets(seconds) else NoAnswer

    def _server_greets(self, seconds: float) -> bool:
        """A tunnel with no learner behind it hangs up too, but without sending a byte."""
        with contextlib.suppress(OSError), socket.create_connection(self._address, seconds) as probe:
            return bool(probe.recv(1))
        return False


def _open(context: zmq.Context, kind: int, endpoint: Endpoint, events: int) -> tuple[zmq.Socket, zmq.Socket]:
    """A new socket, and the monitor that receives its `events`."""
    opened = context.socket(kind)
    opened.ipv6 = ":" in endpoint.address.host
    return opened, opened.get_monitor_socket(events, f"inproc://monitor-{secrets.token_hex(8)}")


def _close(opened: zmq.Socket, monitor: zmq.Socket, linger_ms: int = 0) -> None:
    # An event for a closed monitor would block ZeroMQ's thread.
    opened.disable_monitor()
    monitor.close(0)
    opened.close(linger_ms)
