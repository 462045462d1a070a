"""Writes a policy as a SavedModel, a LiteRT file or an ONNX file, and checks that it acts as the policy does."""

import contextlib
import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym

from tf2rl_ports.config.trust import Trust
from tf2rl_ports.envs.names import atari_roms
from tf2rl_ports.errors import BadInput, import_extra, logger
from tf2rl_ports.run.console import show_notices
from tf2rl_ports.training.configure import StrPath, listed
from tf2rl_ports.training.registry import port_of
from tf2rl_ports.training.saved import Choice, find_policy


def export(
    run: StrPath, folder: StrPath, *, checkpoint: Choice = None, agent: Any = None, trust: bool = False
) -> Path:
    """`tf.saved_model.load(folder).act(observations)` then maps a batch to the actions of `load(run).act`.

    With an LSTM it is `actions, state = act(observations, state)`, from `initial_state(batch_size)`, which is zeros.
    A name that ends in `.tflite` or `.onnx` gives one file of that format. The rest is as for `load`.
    """
    show_notices()
    destination = Path(folder).expanduser()
    suffix = destination.suffix.lower()
    is_file = suffix in (".tflite", ".onnx")
    if destination.exists() and (is_file or not destination.is_dir() or any(destination.iterdir())):
        raise BadInput(f"{destination} exists already. Export under a new name.")
    config, policy = find_policy(run, checkpoint).build(Trust(trust), agent=agent)
    import tensorflow as tf

    from tf2rl_ports.trained import converted, saved_model
    from tf2rl_ports.trained.interface import Interface

    for module in ("tf2onnx", "onnxruntime") if suffix == ".onnx" else ():
        import_extra(module, "onnx", "An ONNX file")
    settings, screens = config.settings, None
    envs = listed(getattr(settings, settings.flags.get("env", ""), None))
    is_atari = any(name in atari_roms() and name not in gym.registry for name in envs)
    wrappers = [wrapper.name for wrapper in getattr(settings, "wrappers", ())]
    # What a user's wrappers do to the screens is unknown.
    if is_atari and not (wrappers or is_file):
        with config.in_gin(), contextlib.closing(port_of(config).make_env(settings)) as env:
            screens = saved_model.RawScreens.of(env)
    interface = Interface(policy, is_atari, wrappers)
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        # A failure leaves nothing, and what has appeared at `destination` meanwhile is not replaced.
        with tempfile.TemporaryDirectory(dir=destination.parent) as staging:
            staged = Path(staging, f"policy{suffix}")
            if is_file:
                logger.info("%s", converted.write(interface, staged))
                destination.touch(exist_ok=False)
            else:
                saved_model.write(interface, screens, staged)
            staged.replace(destination)
    except (OSError, tf.errors.OpError) as error:
        cause = error.strerror if isinstance(error, OSError) else error.message
        raise BadInput(f"Cannot write {destination}: {cause}.") from error
    return destination
