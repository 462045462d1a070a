"""Carries a configuration, and the objects in it, to a child process. Nothing packed here is ever stored."""

import base64
import contextlib
import io
import marshal
import pickle
import types
from collections.abc import Callable
from typing import Any

import cloudpickle

from tf2rl_ports.config.users_gin import SHARED_WITH_GIN, UsersGin
from tf2rl_ports.errors import BadInput

_NAMES = {id(thing): name for name, thing in SHARED_WITH_GIN.items()}
_until_exit = contextlib.ExitStack()


class _Pickler(cloudpickle.Pickler):
    def persistent_id(self, thing: Any) -> str | None:
        return _NAMES.get(id(thing))

    def reducer_override(self, thing: Any) -> Any:
        # Cloudpickle drops the name of the file, which a traceback needs.
        if isinstance(thing, types.CodeType):
            return marshal.loads, (marshal.dumps(thing),)
        reduced = super().reducer_override(thing)
        # It also drops a class's qualified name, by which a run records its agent.
        if isinstance(thing, type) and isinstance(reduced, tuple) and len(reduced) > 2:
            reduced[2][0]["__qualname__"] = thing.__qualname__
        return reduced


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, name: str) -> Any:
        return SHARED_WITH_GIN[name]


def pack(thing: Any, what: str) -> str:
    """One line of text. What cannot be imported, such as a notebook's class, goes with its code."""
    packed = io.BytesIO()
    try:
        _Pickler(packed).dump(thing)
    except (pickle.PicklingError, TypeError, AttributeError, ValueError, RecursionError) as error:
        raise BadInput(
            f"{what} cannot be sent to another process ({error}). Open files, locks and connections must be "
            "made when they are first used, and not before training."
        ) from error
    return base64.b64encode(packed.getvalue()).decode()


def unpack(text: str) -> Any:
    """Runs whatever the sender chose: only for what this job's own processes packed."""
    return _Unpickler(io.BytesIO(base64.b64decode(text))).load()


class PicklableEnvFactory:
    """Makes environments in a worker process, with the bindings and objects that are active where it is made."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make
        self._users = UsersGin.entered[-1] if UsersGin.entered else UsersGin()

    def __call__(self) -> Any:
        with self._users.active():
            return self._make()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (pack((self._make, self._users.for_env_workers()), "The environment"),)


def _unpickle(text: str) -> Callable[[], Any]:
    make, users = unpack(text)
    # An environment may call a configurable at any step, so the worker keeps the bindings.
    _until_exit.enter_context(users.active())
    return make
