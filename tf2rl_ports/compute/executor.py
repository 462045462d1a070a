"""Runs TensorFlow code on NumPy arrays, compiling it once for each shape of its arguments."""

import functools
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf2rl_ports.compute.compiled import Compiled, Eager, is_xlas_refusal
from tf2rl_ports.compute.devices import Devices

logger = logging.getLogger(__name__)

_COMPILING = threading.RLock()
_DTYPES = {"f": tf.float32, "i": tf.int32, "b": tf.bool}


class Executor:
    """Give it methods, or other functions that last: each new function object is compiled anew."""

    def __init__(self, devices: Devices) -> None:
        self._devices = devices
        self._compiled: dict[Any, Compiled | Eager] = {}
        self._means: dict[Any, _Means] = {}

    def __call__(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        xla: bool = True,
        any_rows: bool = False,
        as_tensors: bool = False,
    ) -> Any:
        """Arguments and results are nests of arrays. With `any_rows`, one trace serves every batch size.

        With `as_tensors`, the results are a flat list of tensors.
        """
        arrays = [np.asarray(each) for each in tf.nest.flatten(arguments)]
        key = (function, *[(each.shape[any_rows:], each.dtype.char) for each in arrays])
        if compiled := self._compiled.get(key):
            return (compiled.on_tensors if as_tensors else compiled)(*arrays)

        def on_tensors(*tensors: tf.Tensor) -> Any:
            return function(*tf.nest.pack_sequence_as(structure, tensors))

        structure = tf.nest.map_structure(lambda _: None, arguments)
        signature = [_spec(each, any_rows) for each in arrays]
        # Keras is not safe to trace from several threads.
        with _COMPILING:
            try:
                compiled = self._devices.compile(on_tensors, signature, xla=xla and not any_rows)
                result = (compiled.on_tensors if as_tensors else compiled)(*arrays)
            except tf.errors.OpError as error:
                if not (self._devices.xla and is_xlas_refusal(error)):
                    raise
                logger.info("XLA cannot compile %s, so this agent does without.", function.__name__)
                self._devices.xla = False
                return self(function, *arguments, any_rows=any_rows, as_tensors=as_tensors)
            self._compiled[key] = compiled
        return result

    def means(
        self,
        function: Callable[..., Mapping[str, Any]],
        *arguments: Any,
        keep: Sequence[str] = (),
        **options: bool,
    ) -> tuple[dict[str, float], dict[str, Any]]:
        """For a function that returns a dict of tensors: the mean of each, and those in `keep` whole."""
        key = (function, *keep)
        means = self._means.get(key) or self._means.setdefault(key, _Means(function, keep))
        values, *kept = self(means, *arguments, **options)
        return dict(zip(means.names, values.tolist(), strict=True)), dict(zip(means.kept, kept, strict=True))


class _Means:
    """Gives all means as one vector, since each further output of a compiled call has a cost."""

    def __init__(self, function: Callable[..., Mapping[str, Any]], keep: Sequence[str]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._keep = function, keep
        self.names: list[str] = []
        self.kept: list[str] = []

    def __call__(self, *arguments: Any) -> list[Any]:
        tensors = self._function(*arguments)
        self.names, means = stacked_means(tensors)
        self.kept = [name for name in self._keep if name in tensors]
        return [means, *(tensors[name] for name in self.kept)]


def stacked_means(tensors: Mapping[str, Any]) -> tuple[list[str], tf.Tensor]:
    """The names, and a vector of the means. Lists, such as gradients, are passed over."""
    names = [name for name, value in tensors.items() if not tf.nest.is_nested(value)]
    return names, tf.stack([tf.reduce_mean(tf.cast(tensors[name], tf.float32)) for name in names])


def _spec(array: np.ndarray, any_rows: bool) -> tf.TensorSpec:
    shape = (None, *array.shape[1:]) if any_rows and array.ndim else array.shape
    return tf.TensorSpec(shape, _DTYPES.get(array.dtype.kind) or tf.as_dtype(array.dtype))
