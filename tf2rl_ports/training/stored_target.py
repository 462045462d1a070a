"""A run folder as the target of `train` or `show`."""

import contextlib
from pathlib import Path

from tf2rl_ports.config.statements import Binding, Statement, read_stored
from tf2rl_ports.config.text_files import read_config_text
from tf2rl_ports.errors import BadInput
from tf2rl_ports.run.checkpoints import Checkpoints
from tf2rl_ports.run.folder import read_record


def holds_run(path: Path) -> bool:
    return (path / "run.json").is_file()


def stored_statements(folder: Path) -> tuple[list[Statement], list[Binding]]:
    """The configuration of the newest checkpoint, and the bindings of the latest attempt, which may not have saved."""
    checkpoint, file = Checkpoints(folder).newest(), folder / "config.gin"
    if checkpoint is None:
        return read_stored(read_config_text(file), str(file)), []
    latest: list[Statement] = []
    with contextlib.suppress(BadInput):
        latest = read_stored(read_config_text(file), str(file))
    statements = read_stored(checkpoint.progress["config"], f"the configuration of {folder}")
    return statements, [each for each in latest if isinstance(each, Binding)]


def devices_used(folder: Path) -> int | str:
    record = read_record(folder)
    return "cpu" if record.get("cpu_only") else len(record.get("devices") or [None])
