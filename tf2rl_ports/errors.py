"""The three ways in which a command ends early, the package's logger, and wording that messages share."""

import contextlib
import difflib
import importlib
import logging
import math
import numbers
import signal
import sys
from collections.abc import Callable, Iterable
from types import ModuleType

logger = logging.getLogger("tf2rl_ports")
"""For every notice of the package."""


class BadInput(ValueError):
    """Something that the user gave must change; the message says what. Exit code 2."""


class RunFailure(RuntimeError):
    """A run could not go on, for a cause that the message names. Exit code 1."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run. Exit code 128 plus the signal's number."""

    def __init__(self, signal_number: int) -> None:
        super().__init__()
        self.exit_code = 128 + signal_number


def tell(line: str) -> None:
    """Shows a line on standard error in one write: another process's output could land between two."""
    if sys.stderr is not None:
        with contextlib.suppress(OSError, ValueError):
            sys.stderr.write(f"{line}\n")
            sys.stderr.flush()


def exit_code_of(command: Callable[[], int]) -> int:
    """Runs a process's work. Our own errors become one message; any other is a bug, and keeps its traceback."""
    try:
        return command()
    except (BadInput, RunFailure) as error:
        tell(" ".join(["error:", str(error), *getattr(error, "__notes__", ())]))
        return 2 if isinstance(error, BadInput) else 1
    except KeyboardInterrupt as stop:
        return stop.exit_code if isinstance(stop, Interrupted) else 128 + signal.SIGINT


def require_finite(loss: float) -> None:
    if not math.isfinite(loss):
        raise RunFailure(
            f"Training diverged: the loss is {loss}. Try a lower learning rate, or smaller rewards."
        )


def require_whole(least: int, **flags: object) -> None:
    """A flag that is None was not given."""
    for name, value in flags.items():
        if value is not None and not (isinstance(value, numbers.Integral) and int(value) >= least):
            raise BadInput(f"--{name} must be at least {least}, and a whole number; not {value!r}.")


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, led by a space; empty if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""


def missing_extra(extra: str, purpose: str) -> BadInput:
    return BadInput(
        f"{purpose} needs the '{extra}' extra. In the project's folder, run: pip install '.[{extra}]'"
    )


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(extra, purpose) from error
