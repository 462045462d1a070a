"""Which GPUs a command sees, and what the user should know of them. TensorFlow is imported only when needed."""

import contextlib
import logging
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tf2rl_ports.compute import runtime

if TYPE_CHECKING:
    from tf2rl_ports.compute.devices import Devices

logger = logging.getLogger(__name__)

_DRIVER_FILES = (
    Path("/proc/driver/nvidia/version"),
    Path("/dev/nvidiactl"),
    Path("/usr/lib/wsl/lib/nvidia-smi"),
)
_TINY_PARAMETERS = 100_000


def choose_devices(wanted: int | str = 1, first_gpu: int = 0) -> "Devices":
    """In a command, TensorFlow then sees no other GPU, and so takes no memory there."""
    import tensorflow as tf

    from tf2rl_ports.compute.devices import Devices

    present = tf.config.list_physical_devices("GPU")
    if runtime.process_is_ours and first_gpu < len(present):
        count = {"cpu": 0, "all": len(present)}.get(str(wanted))
        # If a user's module has run an operation already, it is too late, and placement alone must do.
        with contextlib.suppress(RuntimeError):
            tf.config.set_visible_devices(
                present[first_gpu:][: int(wanted) if count is None else count], "GPU"
            )
            first_gpu = 0
    return Devices(wanted, first_gpu)


def describe(devices: "Devices", first_gpu: int) -> str:
    """For a run's opening line."""
    if not devices.on_gpu:
        return "the CPU" if len(devices) == 1 else f"{len(devices)} logical CPUs"
    numbers = ", ".join(str(first_gpu + index) for index in range(len(devices)))
    return f"GPU {numbers}" if len(devices) == 1 else f"GPUs {numbers}"


def advise(devices: "Devices", wanted: int | str, shapes: Sequence[tuple[int, ...]]) -> None:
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
