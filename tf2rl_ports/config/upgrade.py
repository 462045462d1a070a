"""Everything that exists for the configurations that releases 0.1 and 0.2 stored."""

import re

MARK = "# Begun with the defaults of 0.3 or later."
"""A comment in the configuration. A run that an older release began never gets it, whoever continues the run."""

_EARLIER_VALUES = {
    **{f"{port}.observation_rules": 1 for port in ("dqn", "ddpg", "a3c", "paac", "apex", "mpi_pg")},
    "mpi_pg.eval_interval": None,
}
"""What a run did before it recorded the setting. Add a line for a new setting whose default does otherwise."""
_CIRCUMSTANCES_OF_0_1 = (
    *("seed", "steps", "gpu_id", "checkpoint_seconds", "stall_seconds", "eval_video", "scene_dir", "render"),
    *("env_processes", "server_ip", "server_port", "join_seconds", "lost_seconds", "observation_rules"),
)


def is_older(text: str) -> bool:
    """Whether the run began when a port's defaults were its origin's."""
    return MARK not in text


def upgraded(text: str) -> str:
    """A complete configuration, with the lines that its release did not write yet."""
    names = re.findall(r"^([\w./]+) = ", text, re.MULTILINE)
    if not (names and is_older(text)):
        return text
    owner = names[0].partition(".")[0]
    lines = [
        f"{name} = {value!r}"
        for name, value in _EARLIER_VALUES.items()
        if name.startswith(f"{owner}.") and name not in names
    ]
    if "# Circumstances:" not in text:
        lines.append(" ".join(["# Circumstances:", *(f"{owner}.{name}" for name in _CIRCUMSTANCES_OF_0_1)]))
    return "\n".join([text.rstrip("\n"), *lines, ""])


def is_comparable(source: str, text: str) -> bool:
    """Release 0.2, which signed nothing, took the fingerprint of a script's object in another way."""
    return ":" not in source or "# Signature:" in text


def in_todays_spelling(bindings: dict[str, str], imports: set[str]) -> dict[str, str]:
    """Release 0.1 kept a module's name wherever the user had written it."""
    if len(imports) != 1:
        return bindings
    module = re.escape(*imports)
    return {
        re.sub(rf"(^|/){module}\.(?=\w+\.)", r"\1", name): re.sub(rf"(@(\w+/)*){module}\.", r"\1", value)
        for name, value in bindings.items()
    }
