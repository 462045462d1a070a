"""The global random generators of Python, NumPy, TensorFlow and Keras, which a calling program may rely on."""

import contextlib
import random
import sys
from collections.abc import Iterator

import numpy as np


@contextlib.contextmanager
def generators_restored() -> Iterator[None]:
    """Undoes `keras.utils.set_random_seed`, and whatever was drawn inside."""
    with contextlib.ExitStack() as restoring:
        restoring.callback(random.setstate, random.getstate())
        restoring.callback(np.random.set_state, np.random.get_state())
        # Where the libraries' internals have moved, their generators stay reseeded, which costs no run.
        with contextlib.suppress(ImportError, AttributeError):
            if "tensorflow" in sys.modules:
                restoring.enter_context(_tf_and_keras_restored())
        yield


@contextlib.contextmanager
def _tf_and_keras_restored() -> Iterator[None]:
    # Neither library has a public way to read its generator.
    from keras.src.backend.common import global_state
    from tensorflow.python.eager.context import context

    set_seed = context()._set_global_seed
    tf_state = {name: getattr(context(), name, None) for name in ("_seed", "_rng")}
    draws = tf_state["_rng"] and tf_state["_rng"].getstate()
    keras_state = {
        name: global_state.get_global_attribute(name)
        for name in ("global_random_seed", "global_seed_generator")
    }
    try:
        yield
    finally:
        if getattr(context(), "_rng", None) is not tf_state["_rng"]:
            set_seed(tf_state["_seed"])
        if draws:
            context()._rng.setstate(draws)
        for name, value in keras_state.items():
            global_state.set_global_attribute(name, value)
