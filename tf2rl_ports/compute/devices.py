"""The devices of a run: which they are, and one learner on one or several, with the same update either way."""

import contextlib
import copy
import functools
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import tensorflow as tf

from tf2rl_ports.compute import runtime
from tf2rl_ports.compute.compiled import Compiled, Eager
from tf2rl_ports.errors import BadInput, logger

Execution = Literal["fast", "plain", "eager"]

_DRIVER_FILES = (
    Path("/proc/driver/nvidia/version"),
    Path("/dev/nvidiactl"),
    Path("/usr/lib/wsl/lib/nvidia-smi"),
)
_TINY_PARAMETERS = 100_000


class Devices:
    """The GPUs of a run, or logical CPU devices where there is no GPU."""

    def __init__(self, wanted: int | str = 1, first_gpu: int = 0) -> None:
        """`wanted` is a count, "all" or "cpu"."""
        gpus = [device.name for device in tf.config.list_logical_devices("GPU")]
        self._placed = bool(gpus)
        """Whether work must be put on its device by name, since TensorFlow would choose the first GPU."""
        if wanted == "cpu":
            gpus, wanted = [], 1
        if gpus and first_gpu >= len(gpus):
            raise BadInput(f"gpu_id is {first_gpu}, but the GPUs here are numbered 0 to {len(gpus) - 1}.")
        gpus = gpus[first_gpu:]
        available = gpus or [device.name for device in tf.config.list_logical_devices("CPU")]
        count = max(len(gpus), 1) if wanted == "all" else int(wanted)
        if count > len(available):
            kind = "GPUs" if gpus else "logical CPU devices, and no GPU"
            raise BadInput(f"--devices {count} asks for more than TensorFlow has: {len(available)} {kind}.")
        if count > 1 and not gpus:
            logger.info("No GPU found: using %d logical CPU devices, which is no faster than one.", count)
        self.names = available[:count]
        self.on_gpu = bool(gpus)
        self.execution: Execution = "fast"
        self.xla = True
        """False unless the execution is 'fast', and for good once XLA has refused some code, such as a `tf.print`."""
        self._strategy = _strategy_on(tuple(self.names)) if count > 1 else tf.distribute.get_strategy()

    def executing(self, execution: Execution) -> "Devices":
        """The same devices, on which `'plain'` compiles without XLA, and `'eager'` not at all."""
        if execution not in ("fast", "plain", "eager"):
            raise BadInput(f"execution must be 'fast', 'plain' or 'eager', not {execution!r}.")
        other = copy.copy(self)
        other.execution, other.xla = execution, execution == "fast"
        return other

    def __len__(self) -> int:
        return len(self.names)

    def alone(self, index: int) -> "Devices":
        """For the agent of that worker, which computes on one device. Workers take the devices in turn."""
        other = copy.copy(self)
        other.names, other._placed = [self.names[index % len(self)]], self._placed or len(self) > 1
        return other

    def as_default(self) -> contextlib.AbstractContextManager[Any]:
        """Makes a single device the place of whatever is built without naming one."""
        return tf.device(self.names[0]) if self._placed and len(self) == 1 else contextlib.nullcontext()

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Build the learner's models and optimizers in here, so that every device has a copy."""
        return self._strategy.scope() if len(self) > 1 else contextlib.nullcontext()

    def compile(
        self, function: Callable[..., Any], signature: Sequence[tf.TensorSpec], *, xla: bool
    ) -> Compiled | Eager:
        """Compiles a function of variables made in `scope`. XLA cannot span devices, so there it gets only parts."""
        device = self.names[0] if self._placed or len(self) > 1 else ""
        if self.execution == "eager":
            return Eager(function, signature, self.scope if len(self) > 1 else lambda: tf.device(device))
        with self.scope():
            return Compiled(function, signature, xla=xla and self.xla and len(self) == 1, device=device)

    def fused(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Runs a part that changes variables under XLA, and with several devices on each one's own copies."""

        def on_one_device(*arguments: Any) -> Any:
            return self._under_xla(function)(*arguments)

        def on_every_device(*arguments: Any) -> Any:
            anchor, update, results = _anchor_of(self._strategy), self._strategy.extended.update, []
            update(anchor, lambda _, *own: results.append(on_one_device(*own)), arguments, group=False)
            return results[0]

        return on_one_device if len(self) == 1 else on_every_device

    def split(
        self, function: Callable[..., tuple[Any, Any]], batch: Sequence[tf.Tensor], *, xla: bool = False
    ) -> tuple[Any, Any]:
        """Runs `function` on each device's share of the batch's rows; the shares may be uneven.

        It returns two nests. The first is summed by an all-reduce, which leaves a copy on every device, and
        the second is joined along axis 0. With `xla`, each device's share is compiled.
        """
        if len(self) == 1:
            return function(*batch)
        rows = batch[0].shape[0] or tf.shape(batch[0])[0]

        def share(context: tf.distribute.experimental.ValueContext) -> list[tf.Tensor]:
            index = context.replica_id_in_sync_group
            first, end = rows * index // len(self), rows * (index + 1) // len(self)
            return [tensor[first:end] for tensor in batch]

        shares = self._strategy.experimental_distribute_values_from_function(share)
        on_replica = self._under_xla if xla else lambda plain: plain
        summed, joined = self._strategy.run(lambda *own: on_replica(function)(*own), args=tuple(shares))
        pairs = [(value, value) for value in tf.nest.flatten(summed)]
        totals = self._strategy.extended.batch_reduce_to("SUM", pairs)
        parts = self._strategy.experimental_local_results
        return (
            tf.nest.pack_sequence_as(summed, totals),
            tf.nest.map_structure(lambda value: tf.concat(parts(value), axis=0), joined),
        )

    def gradients(
        self,
        loss: Callable[..., tuple[tf.Tensor, Any]],
        batch: Sequence[tf.Tensor],
        variables: Sequence[tf.Variable],
        *,
        xla: bool = False,
    ) -> tuple[list[tf.Tensor], Any]:
        """The gradient of the sum of per-example losses over the whole batch, and the loss's other outputs.

        `loss(*rows)` returns losses [b] and a nest of per-example outputs. For a mean, it divides by the size
        of the whole batch. Add terms that count once, and clip, afterwards.
        """

        def on_replica(*rows: tf.Tensor) -> tuple[list[tf.Tensor], Any]:
            with tf.GradientTape() as tape:
                tape.watch([each for each in variables if isinstance(each, tf.Tensor)])
                losses, outputs = loss(*rows)
                total = tf.reduce_sum(losses)
            gradients = tape.gradient(total, variables)
            if variables and all(gradient is None for gradient in gradients):
                raise BadInput(
                    "A loss depends on none of the weights of the optimizer that is to minimise it."
                )
            return [
                tf.zeros_like(variable) if gradient is None else tf.convert_to_tensor(gradient)
                for gradient, variable in zip(gradients, variables, strict=True)
            ], outputs

        return self.split(on_replica, batch, xla=xla)

    def _under_xla(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if not self.xla:
            return function
        runtime.start_xla(self.names[0])
        # A new function each time, since a trace is bound to one device's variables.
        return tf.function(lambda *given: function(*given), jit_compile=True, autograph=False)


def choose_devices(wanted: int | str = 1, first_gpu: int = 0) -> Devices:
    """In a command, TensorFlow then sees no other GPU, and so takes no memory there."""
    present = tf.config.list_physical_devices("GPU")
    if runtime.process_is_ours and first_gpu < len(present):
        count = {"cpu": 0, "all": len(present)}.get(str(wanted))
        # If a user's module has run an operation already, it is too late, and placement alone must do.
        with contextlib.suppress(RuntimeError):
            chosen = present[first_gpu:][: int(wanted) if count is None else count]
            tf.config.set_visible_devices(chosen, "GPU")
            first_gpu = 0
    return Devices(wanted, first_gpu)


def describe(devices: Devices, first_gpu: int) -> str:
    """For a run's opening line."""
    if not devices.on_gpu:
        return "the CPU" if len(devices) == 1 else f"{len(devices)} logical CPUs"
    numbers = ", ".join(str(first_gpu + index) for index in range(len(devices)))
    return f"GPU {numbers}" if len(devices) == 1 else f"GPUs {numbers}"


def advise(devices: Devices, wanted: int | str, shapes: Sequence[tuple[int, ...]]) -> None:
    """`shapes` are those of the policy's weights."""
    parameters, convolutional = sum(map(math.prod, shapes)), any(len(shape) == 4 for shape in shapes)
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if devices.on_gpu and parameters < _TINY_PARAMETERS and not convolutional:
        logger.info("This network has only %s parameters: --devices cpu is likely faster.", f"{parameters:,}")
    elif not (devices.on_gpu or wanted == "cpu" or hidden) and any(path.exists() for path in _DRIVER_FILES):
        logger.warning(
            "There is an NVIDIA driver, but TensorFlow lists no GPU, so this run uses the CPU. In the project's "
            "folder, run: pip install '.[gpu]'. TF_CPP_MIN_LOG_LEVEL=0 shows the cause, and --devices cpu "
            "silences this."
        )


@functools.cache
def _strategy_on(names: tuple[str, ...]) -> tf.distribute.Strategy:
    # Sums go from device to device, in a fixed order and without NCCL.
    return tf.distribute.MirroredStrategy(names, tf.distribute.ReductionToOneDevice(names[0]))


@functools.cache
def _anchor_of(strategy: tf.distribute.Strategy) -> tf.Variable:
    """`update` runs a function on each device of a variable, so this one lies on all."""
    with tf.init_scope(), strategy.scope():
        return tf.Variable(0.0, trainable=False)
