"""A configuration as the user is told of it: in full by `show`, and in notices as a run starts."""

import ast
import contextlib
import dataclasses
import inspect
import itertools
import re
import textwrap
from typing import Any

from gymnasium.spaces import Box, Dict

from tf2rl_ports.config import upgrade
from tf2rl_ports.config.resolved import Config
from tf2rl_ports.config.statements import WRITTEN_BY_US
from tf2rl_ports.errors import logger
from tf2rl_ports.parallel.resources import available_bytes, size
from tf2rl_ports.rl.layers import holds_images
from tf2rl_ports.training.contract import Plan, require_room
from tf2rl_ports.training.presets import Preset
from tf2rl_ports.training.registry import port_of

_TENSORFLOW_BYTES = 900e6
_CHECKPOINTS_DURING_A_SAVE = 3


def explained(config: Config, preset: Preset | None) -> str:
    """A gin file with each setting's meaning, and what a run would need."""
    meanings = {
        f"{config.owner}.{name}": text for name, text in field_meanings(type(config.settings)).items()
    }
    for part in config.parts():
        owner = getattr(part, "short_name", part.name)
        meanings |= {f"{owner}.{name}": text for name, text in parameter_meanings(part.function).items()}
    lines = [f"{WRITTEN_BY_US}{preset.name if preset else config.port}."]
    lines += [f"# {preset.about}."] if preset else []
    lines += ["", *(f"import {module}" for module in config.users_code.imports)]
    for name, value in config.bindings().items():
        lines += [f"# {meanings[name]}"] if name in meanings else []
        lines.append(f"{name} = {value}")
    notes = _footprint(config)
    if preset and preset.expect:
        notes.append(f"Expect from the preset, if it is not changed: {preset.expect}.")
    return "\n".join([*lines, "", *(f"# {note}" for note in notes), upgrade.MARK])


def field_meanings(settings_type: type) -> dict[str, str]:
    """The docstring under each field. A subclass that only changes a default keeps the meaning."""
    found = {}
    for owner in reversed(settings_type.__mro__):
        with contextlib.suppress(OSError, TypeError, SyntaxError):  # Its source may be gone.
            definition: Any = ast.parse(textwrap.dedent(inspect.getsource(owner))).body[0]
            for pair in itertools.pairwise(definition.body):
                match pair:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found[name] = " ".join(text.split())
    return found


def parameter_meanings(function: Any) -> dict[str, str]:
    """The lines `name: meaning` in a part's docstring."""
    return dict(re.findall(r"^\s*(\w+): (.+)$", inspect.getdoc(function) or "", re.MULTILINE))


def announce_settings(config: Config, plan: Plan) -> None:
    """Names the bindings that this environment leaves without effect, and those that reproduce a fault."""
    # Ape-X's observation may be a Dict: the environment's own, and the previous action.
    space = plan.spaces.observation
    parts = space.values() if isinstance(space, Dict) else [space]
    images = any(isinstance(part, Box) and holds_images(part) for part in parts)
    for name, why in config.settings.unused_for(images).items():
        if name in config.written and name not in config.settings.unused():
            config.written[name].warn_of_no_effect(why)
    if faults := config.faults(images):
        logger.info("These settings reproduce faults of the origin: %s.", ", ".join(faults))


def _footprint(config: Config) -> list[str]:
    port = port_of(config)
    with config.in_gin():
        plan = port.plan(config.settings)
        announce_settings(config, plan)
        require_room(port, config.settings, dataclasses.replace(plan, replay_bytes=0, batch=None))
        parameters = port.policy(config.settings, plan.spaces).model.count_params()
    weight_bytes = 4 * parameters * plan.weight_copies
    return [
        f"Environment: {plan.protocol['id']}. The policy has {parameters:,} parameters.",
        f"Memory: about {size(_TENSORFLOW_BYTES + weight_bytes + plan.replay_bytes)} in the main process, of which "
        f"stored transitions take {size(plan.replay_bytes)}. Available here: {size(available_bytes())}.",
        f"Disk: {size(_CHECKPOINTS_DURING_A_SAVE * weight_bytes)} for checkpoints, and up to "
        f"{size(plan.replay_bytes)} for a replay before compression (Atari frames shrink over tenfold).",
    ]
