"""Reads the origin's checkpoints, and holds the settings against the `hyper_parameters.txt` beside them."""

import ast
import contextlib
import re
from pathlib import Path
from typing import Any

from tf2rl_ports.config.text_files import read_config_text
from tf2rl_ports.errors import logger
from tf2rl_ports.ports.actor_critic.settings import ActorCriticSettings
from tf2rl_ports.training.tf1 import Converted, OldCheckpoint, require_setting

_LAYERS = {
    "HiddenLayers/Conv1": "conv1",
    "HiddenLayers/Conv2": "conv2",
    "HiddenLayers/FC3": "fc",
    "Outputs/Policy/pi_sa": "policy",
    "Outputs/Policy/LPQ": "policy",
    "Outputs/Policy/GLPQ": "policy",
    "Outputs/Value/V_s": "value",
}
"""Under `Global/`, in the order in which the origin numbers their mean squares."""
_WEIGHTS = {"W": "kernel", "b": "bias", "Prototypes": "prototypes"}
_MODELS = {"pi_sa": "a3cff", "LPQ": "a3clpq", "GLPQ": "a3cglpq"}
_FRAMES = ("im_h", "im_w", "stacked_frames")
_UNSEEN_IN_SHAPES = {
    "a3cff": _FRAMES,
    "a3clpq": (*_FRAMES, "ppa", "lpq_distance_fn", "lpq_temp"),
    "a3cglpq": (*_FRAMES, "ppa", "lpq_distance_fn", "lpq_p0"),
}


def convert(path: Path, settings: ActorCriticSettings, owner: str) -> Converted:
    checkpoint = OldCheckpoint(path)
    checkpoint.require("Global/.*", "deeprl's A3C")
    _check_settings(checkpoint, settings, owner)
    steps = int(checkpoint.take("T")) if checkpoint.names("T") else 0
    converted = Converted(str(checkpoint.prefix), steps, {})
    for theirs, layer in _LAYERS.items():
        for letter, weight in _WEIGHTS.items():
            for name in checkpoint.names(f"Global/{theirs}/{letter}"):
                number = f"_{len(converted.weights)}" if converted.weights else ""
                converted.weights[f"{layer}/{weight}"] = checkpoint.take(name)
                for slot in checkpoint.names(f"MovingAverageGradient/Variable{number}"):
                    converted.slots[f"{layer}/{weight}"] = {"rms": checkpoint.take(slot)}
    checkpoint.finish()
    return converted


def _check_settings(checkpoint: OldCheckpoint, settings: ActorCriticSettings, owner: str) -> None:
    recorded = _recorded_settings(checkpoint.prefix.parent / "hyper_parameters.txt")
    for head, model in _MODELS.items():
        if not checkpoint.names(f"Global/Outputs/Policy/{head}/.*"):
            continue
        require_setting(f"{owner}.model", settings.model.name.rpartition("/")[2], model)
        for name in recorded.keys() & _UNSEEN_IN_SHAPES[model]:
            require_setting(f"{owner}.{name}", getattr(settings, name), recorded[name])
        if not recorded and model != "a3cff":
            unseen = ", ".join(_UNSEEN_IN_SHAPES[model])
            logger.warning("There is no hyper_parameters.txt, so %s are taken on trust.", unseen)
    require_setting(f"{owner}.pixel_range", settings.pixel_range, None)
    if (game := str(recorded.get("env", ""))).lower() not in str(settings.env).lower():
        logger.warning("The checkpoint was trained on %s, and this run plays %s.", game, settings.env)


def _recorded_settings(path: Path) -> dict[str, Any]:
    """The file is a printed mapping with one item on each line, not all of them literals."""
    recorded = {}
    contents = read_config_text(path) if path.is_file() else ""
    for name, text in re.findall(r"'(\w+)': (.*?)(?:,|\}\)?)$", contents, re.M):
        with contextlib.suppress(SyntaxError, ValueError):
            recorded[name] = ast.literal_eval(text)
    return recorded
