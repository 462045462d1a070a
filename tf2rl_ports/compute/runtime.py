"""Starts TensorFlow quietly, with the settings that cannot change after its first operation."""

import contextlib
import ctypes
import functools
import gc
import os
import platform
import subprocess
import sys
from collections.abc import Iterator

from tf2rl_ports.errors import RunFailure

LOGICAL_CPUS = 8

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3

process_is_ours = False

WITHOUT_XLA = "XLA cannot compile here. To train without it, bind execution = 'plain' for the port."

# Another process keeps the output, since a fatal error ends this one with no chance to print.
_KEEPER = f"""
import sys
held = sys.stdin.buffer.read()
if b"\\0" not in held:
    lacks_cuda = b"ptxas" in held or b"libdevice" in held
    sys.stderr.buffer.write(held + {f"{WITHOUT_XLA}{os.linesep}".encode()!r} * lacks_cuda)
"""


def own_the_process() -> None:
    """For a command. A program that calls `train` keeps its GPUs, threads and allocator as they are."""
    global process_is_ours
    process_is_ours = True
    # glibc hands large blocks back at once, so each update would fault the pages of its buffers in anew.
    if platform.libc_ver()[0] == "glibc" and not any(name.startswith("MALLOC_") for name in os.environ):
        for option, megabytes in ((_M_MMAP_THRESHOLD, 32), (_M_TRIM_THRESHOLD, 512), (_M_TOP_PAD, 64)):
            ctypes.CDLL(None).mallopt(option, megabytes * 2**20)


@functools.cache
def start_tensorflow() -> None:
    """Call before importing any module that imports TensorFlow. Variables that the user has set win."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # oneDNN takes a third off a convolutional update; TensorFlow turns it on only for some processors.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # TensorFlow's import makes a million objects that never die. Searching them for garbage takes seconds.
    if process_is_ours:
        gc.disable()
    with held_back():
        import tensorflow as tf

        tf.get_logger().setLevel("ERROR")
        # A program that has already used TensorFlow keeps the devices that it has.
        with contextlib.suppress(RuntimeError, ValueError):
            for gpu in tf.config.list_physical_devices("GPU"):
                tf.config.experimental.set_memory_growth(gpu, True)
            cpu = tf.config.list_physical_devices("CPU")[0]
            logical = [tf.config.LogicalDeviceConfiguration()] * LOGICAL_CPUS
            tf.config.set_logical_device_configuration(cpu, logical)
        # TF32 rounds products to 10 bits, which fails the parity vectors.
        tf.config.experimental.enable_tensor_float_32_execution(False)
    if process_is_ours:
        gc.freeze()
        gc.enable()


@functools.cache
def start_xla(device: str) -> None:
    """Compiles one small function, since XLA announces its first compilation whatever the log level."""
    import tensorflow as tf

    try:
        with held_back(), tf.init_scope(), tf.device(device):
            tf.function(tf.tanh, jit_compile=True, autograph=False)(tf.constant(1.0))
    except tf.errors.OpError as error:
        raise RunFailure(f"{WITHOUT_XLA} Its own words: {error.message}") from error


def set_arithmetic(*, tensor_float_32: bool, deterministic: bool, one_thread: bool) -> None:
    """For the whole process; `one_thread` is per operation. TensorFlow has no public way to undo determinism."""
    import tensorflow as tf

    tf.config.experimental.enable_tensor_float_32_execution(tensor_float_32)
    if deterministic:
        tf.config.experimental.enable_op_determinism()
    if one_thread and process_is_ours and "TF_NUM_INTRAOP_THREADS" not in os.environ:
        with contextlib.suppress(RuntimeError):  # A user's module has run an operation already.
            tf.config.threading.set_intra_op_parallelism_threads(1)


@contextlib.contextmanager
def held_back() -> Iterator[None]:
    """Holds back what native libraries print as they start, and shows it after all if they fail."""
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "0" or sys.stderr is None:
        yield
        return
    sys.stderr.flush()
    command = [sys.executable, "-I", "-S", "-c", _KEEPER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as keeper:
        assert keeper.stdin
        original = os.dup(2)
        try:
            os.dup2(keeper.stdin.fileno(), 2)
            yield
            os.write(2, b"\0")
        finally:
            os.dup2(original, 2)
            os.close(original)
