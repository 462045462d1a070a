"""The user's own part of a traceback, for errors that are reported as bad input."""

import importlib.util
import traceback
from pathlib import Path

_FRAMEWORKS = ("tf2rl_ports", "gin", "gymnasium", "keras", "numpy", "tensorflow", "importlib", "contextlib")


def users_error(error: BaseException) -> str:
    """An error with the lines of the user's own code that led to it."""
    text = f"{type(error).__name__}: {error}"
    cause: BaseException | None = error
    while cause:
        if frames := _users_frames(cause):
            return f"{text}\n{''.join(traceback.format_list(frames)).rstrip()}"
        cause = cause.__cause__
    return text


def _users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    specs = filter(None, map(importlib.util.find_spec, _FRAMEWORKS))
    places = [
        Path(place) for spec in specs for place in spec.submodule_search_locations or [str(spec.origin)]
    ]
    return [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not (frame.filename.startswith("<frozen") or any(map(Path(frame.filename).is_relative_to, places)))
    ]
