"""A run folder as the target of `train` or `show`."""

import contextlib
from pathlib import Path

from tf2rl_ports.config.statements import Binding, Statement, read_stored
from tf2rl_ports.config.text_files import read_config_text
from tf2rl_ports.errors import BadInput
from tf2rl_ports.run.checkpoints import Checkpoints, Damaged, verified_manifest
from tf2rl_ports.run.folder import read_record


def holds_run(path: Path) -> bool:
    return (path / "run.json").is_file()


def stored_text(folder: Path) -> str | None:
    """A run's configuration. The newest checkpoint's copy counts, since `config.gin` may have been edited."""
    for path in Checkpoints(folder).listed():
        with contextlib.suppress(Damaged):
            return verified_manifest(path)["progress"]["config"]
    return (
        read_config_text(folder / "config.gin")
        if holds_run(folder) and (folder / "config.gin").is_file()
        else None
    )


def stored_statements(folder: Path) -> tuple[list[Statement], list[Binding]]:
    """A run's configuration, and the bindings of its latest attempt, which may not have saved."""
    file, latest = folder / "config.gin", []
    statements = read_stored(stored_text(folder) or read_config_text(file), f"the configuration of {folder}")
    with contextlib.suppress(BadInput):
        latest = [
            each for each in read_stored(read_config_text(file), str(file)) if isinstance(each, Binding)
        ]
    return statements, latest


def devices_used(folder: Path) -> int | str:
    record = read_record(folder)
    return "cpu" if record.get("cpu_only") else len(record.get("devices") or [None])
