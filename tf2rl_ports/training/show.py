"""A configuration as `show` prints it: a gin file that explains itself."""

from tf2rl_ports.config import upgrade
from tf2rl_ports.config.meanings import meanings_of
from tf2rl_ports.config.resolved import Config
from tf2rl_ports.config.statements import WRITTEN_BY_US
from tf2rl_ports.training.configure import Target
from tf2rl_ports.training.footprint import describe_footprint


def explained(target: Target, config: Config) -> str:
    preset, meanings = target.preset, meanings_of(config)
    lines = [f"{WRITTEN_BY_US}{preset.name if preset else config.port}."]
    lines += [f"# {preset.about}."] if preset else []
    lines += ["", *(f"import {module}" for module in config.imports)]
    for name, value in config.bindings().items():
        lines += [f"# {meanings[name]}"] if name in meanings else []
        lines.append(f"{name} = {value}")
    notes = describe_footprint(config)
    if preset and preset.expect:
        notes.append(f"Expect from the preset, if it is not changed: {preset.expect}.")
    return "\n".join([*lines, "", *(f"# {note}" for note in notes), upgrade.MARK])
