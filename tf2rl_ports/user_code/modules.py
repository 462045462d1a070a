"""Imports the modules that a configuration names, but never code that lies inside a run folder."""

import importlib
import importlib.util
import os
import sys
from pathlib import Path

from tf2rl_ports.errors import BadInput
from tf2rl_ports.user_code.tracebacks import users_error


def import_user_module(name: str) -> None:
    """Looks among the installed modules, then in the working directory."""
    if os.getcwd() not in sys.path and not inside_run_folder(Path.cwd()):
        sys.path.append(os.getcwd())
    importlib.invalidate_caches()
    parts = name.split(".")
    try:
        # Each package is located before it is imported, since importing it runs its code.
        for length in range(1, len(parts) + 1):
            prefix = ".".join(parts[:length])
            if prefix in sys.modules:
                continue
            spec = importlib.util.find_spec(prefix)
            if spec and spec.has_location and inside_run_folder(Path(str(spec.origin)).parent):
                raise BadInput(f"Not importing {spec.origin}: code inside a run folder is never run.")
            importlib.import_module(prefix)
    except BadInput:
        raise
    except Exception as error:
        raise BadInput(
            f"Cannot import {name}: {users_error(error)}\nIt must be installed, or lie in the working directory "
            "and outside any run folder."
        ) from error


def inside_run_folder(folder: Path) -> bool:
    folder = folder.resolve()
    return any(
        (parent / "run.json").is_file() and (parent / "config.gin").is_file()
        for parent in (folder, *folder.parents)
    )
