"""Runs an agent's TensorFlow code on NumPy arrays, compiling it once for each shape of its arguments."""

import threading
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf2rl_ports.compute.compiled import Compiled, Eager, is_xlas_refusal
from tf2rl_ports.compute.devices import Devices
from tf2rl_ports.compute.python_values import PythonValues, is_number
from tf2rl_ports.errors import BadInput, logger

_COMPILING = threading.RLock()
"""Keras is not safe to trace from several threads."""
_DTYPES = {"f": tf.float32, "i": tf.int32, "b": tf.bool}
_MOST_VARIANTS = 8
_LEAST_CALLS_PER_TRACE = 100


class _Program(NamedTuple):
    compiled: Compiled | Eager
    values: PythonValues
    varying: Sequence[str]
    """The agent's attributes that it takes as an input."""


class Executor:
    """Give it methods, or other functions that last: each new function object is compiled anew.

    A number of the agent's that changes after a trace has read it becomes an input of the compiled code. Any
    other change of what the trace read compiles anew. The copies that threads have of an agent share the code.
    """

    def __init__(self, devices: Devices) -> None:
        self.varying: list[str] = []
        """The agent's attributes that were seen to change."""
        self.devices = devices
        self._programs: dict[Any, list[_Program]] = {}
        self._calls = self._retraces = 0

    def __call__(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        xla: bool = True,
        any_rows: bool = False,
        as_tensors: bool = False,
    ) -> Any:
        """Arguments are nests of arrays and functions, and results are nests of arrays.

        With `any_rows`, one trace serves every batch size. With `as_tensors`, the results are a flat list of
        tensors, which another call can take.
        """
        call = _Call(self, function, arguments, any_rows)
        self._calls += 1
        for program in self._programs.get(call.key, ()):
            if not program.values.changed(call.agent):
                return call.run(program, as_tensors)
        with _COMPILING:
            try:
                return call.run(self._program_for(call, xla and not any_rows), as_tensors)
            except tf.errors.OpError as error:
                if not (self.devices.xla and is_xlas_refusal(error)):
                    raise
                logger.info("XLA cannot compile %s, so this agent does without.", call.name)
                self.devices.xla = False
                self._programs.pop(call.key, None)
                return self(function, *arguments, any_rows=any_rows, as_tensors=as_tensors)

    def values_read(self, function: Callable[..., Any], *arguments: Any) -> PythonValues:
        """Traces the function, and does not run it."""
        with _COMPILING:
            return _Call(self, function, arguments, False).trace(self.devices, False, []).values

    def forget(self) -> None:
        """Everything is traced anew at its next call."""
        self._programs.clear()

    def graph_of_update(self) -> bytes | None:
        """The largest graph so far, for TensorBoard."""
        programs = [each.compiled for variants in list(self._programs.values()) for each in variants]
        graphs = [each.concrete.graph.as_graph_def() for each in programs if isinstance(each, Compiled)]
        return max((graph.SerializeToString() for graph in graphs), key=len, default=None)

    def _program_for(self, call: "_Call", xla: bool) -> _Program:
        if self.devices.execution == "eager":
            return call.trace(self.devices, xla, [])
        changed: list[str] = []
        for program in self._programs.get(call.key, ()):
            if not (changed := program.values.changed(call.agent)):
                return program  # Another thread has just compiled it.
        self._note_changes(call, changed)
        varying = [name for name in self.varying if is_number(getattr(call.agent, name, None))]
        try:
            program = call.trace(self.devices, xla, varying)
        except (TypeError, ValueError, NotImplementedError):
            if not varying:
                raise
            program = call.trace(self.devices, xla, [])  # Python needs the number itself, as for an `if`.
        self._programs[call.key] = [*self._programs.get(call.key, [])[1 - _MOST_VARIANTS :], program]
        return program

    def _note_changes(self, call: "_Call", changed: list[str]) -> None:
        numbers = [name for name in changed if is_number(getattr(call.agent, name, None))]
        if new := [name for name in numbers if name not in self.varying]:
            self.varying += new
            self._programs.clear()
        elif changed:
            self._retraces += 1
            if self._retraces > _MOST_VARIANTS + self._calls / _LEAST_CALLS_PER_TRACE:
                raise BadInput(
                    f"{call.name} reads {', '.join(changed)}, which keeps changing, and each new value compiles it "
                    "anew. Keep it as a number on the agent or in a tf.Variable, and branch on it with tf.where."
                )


class _Call:
    """A function and its arguments. `agent` is the one whose methods are among them, if any."""

    def __init__(
        self, executor: Executor, function: Callable[..., Any], arguments: Any, any_rows: bool
    ) -> None:
        self._structure = (function, *arguments)
        self._leaves = tf.nest.flatten(self._structure)
        self.agent: Any = None
        self._inputs, self._any_rows = [], any_rows
        key: list[Any] = [any_rows]
        for leaf in self._leaves:
            if not callable(leaf):
                self._inputs.append(array := leaf if isinstance(leaf, tf.Tensor) else np.asarray(leaf))
                key += (tuple(array.shape)[any_rows:], array.dtype)
            elif getattr(getattr(leaf, "__self__", None), "execute", None) is executor:
                self.agent = leaf.__self__
                key.append(leaf.__func__)
            else:
                key.append(leaf)
        self._private_weights = self.agent.private_weights if self.agent else ()
        self.key = (*key, len(self._private_weights))

    @property
    def name(self) -> str:
        return getattr([leaf for leaf in self._leaves if callable(leaf)][-1], "__name__", "the code")

    def run(self, program: _Program, as_tensors: bool) -> Any:
        inputs = [*self._inputs, *self._private_weights]
        if program.varying:
            inputs.append([getattr(self.agent, name) for name in program.varying])
        return program.compiled.on_tensors(*inputs) if as_tensors else program.compiled(*inputs)

    def trace(self, devices: Devices, xla: bool, varying: Sequence[str]) -> _Program:
        values, count = PythonValues(), len(self._inputs)

        def on_tensors(*tensors: tf.Tensor) -> Any:
            if self.agent is None or devices.execution == "eager":
                return self._apply(self.agent, tensors)
            substitutes = {name: tensors[-1][index] for index, name in enumerate(varying)}
            substitutes["private_weights"] = tensors[count : count + len(self._private_weights)]
            with values.watching(self.agent, substitutes) as view:
                return self._apply(view, tensors)

        signature = [_spec(each, self._any_rows) for each in self._inputs]
        signature += [_spec(each, False) for each in self._private_weights]
        if varying:
            signature.append(tf.TensorSpec([len(varying)]))
        return _Program(devices.compile(on_tensors, signature, xla=xla), values, varying)

    def _apply(self, agent: Any, tensors: Sequence[tf.Tensor]) -> Any:
        remaining = iter(tensors)

        def filled(leaf: Any) -> Any:
            if not callable(leaf):
                return next(remaining)
            if agent is None or getattr(leaf, "__self__", None) is not self.agent:
                return leaf
            getattr(agent, leaf.__name__, None)  # Shows the method to whatever watches the agent.
            return types.MethodType(leaf.__func__, agent)

        function, *arguments = tf.nest.pack_sequence_as(self._structure, list(map(filled, self._leaves)))
        return function(*arguments)


def _spec(array: Any, any_rows: bool) -> tf.TensorSpec:
    shape = (None, *array.shape[1:]) if any_rows and len(array.shape) else array.shape
    return tf.TensorSpec(shape, _DTYPES.get(getattr(array.dtype, "kind", "")) or tf.as_dtype(array.dtype))
