"""A policy as one LiteRT or ONNX file, made by TensorFlow's converter or by tf2onnx."""

import dataclasses
import pathlib
import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box

from tf2rl_ports.errors import BadInput
from tf2rl_ports.rl.encoders import Unpack, stored_part
from tf2rl_ports.trained.interface import Interface

_OPERATION = re.compile(r"'tfl?\.(\w+)' op|No Op registered for (\w+)|(\w+)\(-?\d+\) is not a registered")
_ONNX_OPSET = 17

Converted = tuple[bytes, Callable[[dict[str, Any]], dict[str, Any]]]
"""A file's contents, and a function that runs them."""


def write(interface: Interface, path: pathlib.Path) -> str:
    """Returns what the file takes and gives."""
    policy = interface.policy
    if policy.spaces.continuous:
        policy.spaces = dataclasses.replace(policy.spaces, action=_as_float32(policy.spaces.action))
    specs = [*interface.parts.values(), *interface.state]
    text = f"The file {interface.text({spec.name: spec for spec in specs})}"
    if interface.state:
        text += "\nGive zeros as the state at an episode's start, and then the last next_state."
    act = _act_row_by_row if interface.state else _act
    function = tf.function(lambda *inputs: act(interface, inputs), specs, autograph=False)
    source = str(path.with_name("saved_model"))
    if path.suffix == ".tflite":
        # Only through a SavedModel do the inputs and outputs keep their names.
        tf.saved_model.save(tf.Module(), source, signatures=function)
    try:
        contents, run = _onnx(function, text) if path.suffix == ".onnx" else _litert(source)
        interface.check(run)
    except BadInput:
        raise
    except Exception as error:  # Each converter and runtime has classes of its own.
        operations = sorted({"".join(groups) for groups in _OPERATION.findall(str(error))})
        cause = f"it has no operation {', '.join(operations)}" if operations else str(error).strip()[:500]
        raise BadInput(
            f"The policy cannot be converted to {path.suffix}: {cause}. Export it as a SavedModel, or build the "
            "network of other operations."
        ) from error
    path.write_bytes(contents)
    return text


def _act(interface: Interface, inputs: tuple[tf.Tensor, ...]) -> dict[str, tf.Tensor]:
    """Each `Unpack` gives its part straight from the inputs, since ONNX cannot turn floats into bytes and back."""
    parts = dict(zip(interface.parts, inputs, strict=False))
    fields = [(field, parts[path]) for path, field in interface.fields.items()]
    unpacks = [layer for layer in interface.policy.model._flatten_layers() if isinstance(layer, Unpack)]
    for layer in unpacks:
        layer.given = stored_part(*fields[int(layer.name.removeprefix("part"))])
    try:
        return interface.act(parts, *inputs[len(parts) :])
    finally:
        for layer in unpacks:
            layer.given = None


def _act_row_by_row(interface: Interface, inputs: tuple[tf.Tensor, ...]) -> dict[str, tf.Tensor]:
    """On a batch of unknown size an LSTM loops over steps, which LiteRT cannot do. On one row it takes one step."""
    outputs = tf.vectorized_map(lambda row: _act(interface, tuple(each[None] for each in row)), inputs)
    return {name: batch[:, 0] for name, batch in outputs.items()}


def _as_float32(box: Box) -> Box:
    """LiteRT cannot clip other floats. Bounds are rounded inwards."""
    low, high = box.low.astype(np.float32), box.high.astype(np.float32)
    low = np.where(low < box.low, np.nextafter(low, high), low)
    return Box(low, np.where(high > box.high, np.nextafter(high, low), high))


def _litert(saved_model: str) -> Converted:
    contents = tf.lite.TFLiteConverter.from_saved_model(saved_model).convert()
    with warnings.catch_warnings(action="ignore"):  # That LiteRT has become a package of its own.
        runner = tf.lite.Interpreter(model_content=contents).get_signature_runner()
    return contents, lambda inputs: runner(**inputs)


def _onnx(function: Any, text: str) -> Converted:
    import onnxruntime
    import tf2onnx

    model, _ = tf2onnx.convert.from_function(function, function.input_signature, opset=_ONNX_OPSET)
    model.doc_string = text
    contents = model.SerializeToString()
    session = onnxruntime.InferenceSession(contents, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return contents, lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))
