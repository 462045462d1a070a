"""Writes a policy as a SavedModel that needs TensorFlow alone."""

import tempfile
from pathlib import Path

from tf2rl_ports.errors import BadInput
from tf2rl_ports.policy.load import load
from tf2rl_ports.ports.configure import StrPath


def export(run: StrPath, folder: StrPath) -> Path:
    """`tf.saved_model.load(folder).act(observations)` then maps a batch to the actions of `load(run).act`."""
    destination = Path(folder).expanduser()
    if destination.exists() and (destination.is_file() or any(destination.iterdir())):
        raise BadInput(f"{destination} is not empty. Export to a new folder.")
    policy = load(run)
    import tensorflow as tf

    module = tf.Module()
    module.weights = [variable.value for variable in policy.model.variables]
    module.act = tf.function(
        lambda observations: policy.best_actions(observations),
        input_signature=[policy.signature(None)],
        autograph=False,
    )
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        # Staged, so that a failure leaves no half-written model.
        with tempfile.TemporaryDirectory(dir=destination.parent) as staging:
            tf.saved_model.save(module, f"{staging}/model", signatures=module.act)
            Path(staging, "model").replace(destination)
    except OSError as error:
        raise BadInput(f"Cannot write to {destination}: {error.strerror}.") from error
    return destination
