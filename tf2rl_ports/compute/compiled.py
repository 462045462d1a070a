"""A `tf.function` that is traced once and then called with NumPy arrays at the least cost."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_ports.compute.runtime import start_xla

_HOST = "/job:localhost/replica:0/task:0/device:CPU:0"

Execute = Callable[[list[Any]], Sequence[tf.Tensor]]


class Compiled:
    """Traces `function` for `signature`, one spec per argument. It can never retrace.

    The function returns None, a tensor or a nest of tensors; a call returns the same as arrays. Calls release
    the GIL, and are safe from several threads. Under XLA each new size of an unknown dimension compiles anew.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        signature: Sequence[tf.TensorSpec],
        *,
        xla: bool,
        device: str = "",
    ) -> None:
        if xla:
            start_xla(device)
        self.device, self.xla = device, xla
        with tf.device(device):
            traced = tf.function(lambda *tensors: function(*tensors), jit_compile=xla, autograph=False)
            self.concrete = traced.get_concrete_function(*signature)
        self._dtypes = [spec.dtype.as_numpy_dtype for spec in signature]
        self._structure = self.concrete.structured_outputs
        self._execute = (_direct_call if _direct_call_works() else _public_call)(self.concrete, device)

    def __call__(self, *arguments: Any) -> Any:
        return _packed(self._structure, (tensor.numpy() for tensor in self.on_tensors(*arguments)))

    def on_tensors(self, *arguments: Any) -> Sequence[tf.Tensor]:
        """For values that only pass from one compiled call to another: the results are flat, and stay tensors."""
        return self._execute(_as_arrays(arguments, self._dtypes))


def _packed(structure: Any, values: Iterator[Any]) -> Any:
    """`tf.nest.pack_sequence_as`, whose checks of each list's type take as long as a small update."""
    if structure is None or isinstance(structure, tf.Tensor):
        return None if structure is None else next(values)
    if type(structure) is dict:
        return {key: _packed(structure[key], values) for key in sorted(structure)}
    if type(structure) in (tuple, list):
        return type(structure)([_packed(part, values) for part in structure])
    return tf.nest.pack_sequence_as(structure, [next(values) for _ in tf.nest.flatten(structure)])


class Eager:
    """Stands in for `Compiled` and compiles nothing, so that `print` and `breakpoint()` see values."""

    def __init__(self, function: Callable[..., Any], signature: Sequence[tf.TensorSpec], scope: Any) -> None:
        self._function, self._scope = function, scope
        self._dtypes = [spec.dtype.as_numpy_dtype for spec in signature]

    def __call__(self, *arguments: Any) -> Any:
        outputs = self._run(arguments)
        return tf.nest.map_structure(lambda each: each if each is None else each.numpy(), outputs)

    def on_tensors(self, *arguments: Any) -> list[tf.Tensor]:
        return [each for each in tf.nest.flatten(self._run(arguments)) if each is not None]

    def _run(self, arguments: Sequence[Any]) -> Any:
        with self._scope():
            outputs = self._function(*map(tf.convert_to_tensor, _as_arrays(arguments, self._dtypes)))
            return tf.nest.map_structure(lambda each: each if each is None else tf.identity(each), outputs)


def _as_arrays(arguments: Sequence[Any], dtypes: Sequence[Any]) -> list[Any]:
    """Tensors stay as they are."""
    pairs = zip(arguments, dtypes, strict=True)
    return [value if isinstance(value, tf.Tensor) else np.asarray(value, dtype) for value, dtype in pairs]


@functools.cache
def _direct_call_works() -> bool:
    """Tried once for real, so that a TensorFlow whose internals have changed costs speed and not a crash."""
    try:
        with tf.init_scope(), tf.device(_HOST):
            weight = tf.constant(3.0)
            traced = tf.function(lambda x: x * weight, [tf.TensorSpec([])], autograph=False)
            (product,) = _direct_call(traced.get_concrete_function(), _HOST)([np.array(2, np.float32)])
            return bool(product.numpy() == 6)
    except Exception:
        return False


def _public_call(concrete: Any, device: str) -> Execute:
    def execute(arrays: list[np.ndarray]) -> Sequence[tf.Tensor]:
        with tf.device(device):
            return tf.nest.flatten(concrete(*map(tf.convert_to_tensor, arrays)))

    return execute


def _direct_call(concrete: Any, device: str) -> Execute:
    """Skips the Python argument binding, which is over half the cost of a small step.

    It uses TensorFlow's internals; where they have moved, the public call serves.
    """
    from tensorflow.python.eager.context import context
    from tensorflow.python.framework.ops import EagerTensor
    from tensorflow.python.pywrap_tfe import TFE_Py_Execute

    concrete.add_to_graph()
    runtime, name, captured = context()._handle, concrete.name, list(concrete.captured_inputs)
    options = context().function_call_options.config_proto_serialized
    attributes = ("executor_type", "", "config_proto", options)
    output_count = len(concrete.outputs)

    def execute(arrays: list[np.ndarray]) -> Sequence[tf.Tensor]:
        inputs = [each if type(each) is EagerTensor else EagerTensor(each, _HOST) for each in arrays]
        return TFE_Py_Execute(runtime, device, name, inputs + captured, attributes, output_count) or ()

    return execute


def spec_of(space: Any, *leading: int | None) -> tf.TensorSpec:
    """The spec of a gymnasium space's values, or of an array's, behind the given leading dimensions."""
    return tf.TensorSpec((*leading, *space.shape), tf.as_dtype(space.dtype))


def is_xlas_refusal(error: Exception) -> bool:
    """XLA refuses code before it runs any of it."""
    kinds = (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError)
    return isinstance(error, kinds) and "XLA" in error.message
