import gc
import logging
import os
import re
import sys
import tempfile

import hypothesis
import pytest

from tf2rl_ports.compute.runtime import start_tensorflow
from tf2rl_ports.run.console import show_notices
from tf2rl_ports.user_code.signatures import HOME_VARIABLE

# Only `pytest -m gpu` sees real GPUs. Its workers under xdist inherit the choice.
if re.search(r"-m ?gpu\b", " ".join(sys.argv)):
    os.environ["TF2RL_PORTS_TEST_GPUS"] = "1"
if "TF2RL_PORTS_TEST_GPUS" not in os.environ:
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"

# The secrets of the tests, and of the processes that they start, stay out of the user's home folder.
_home = tempfile.TemporaryDirectory()
os.environ[HOME_VARIABLE] = _home.name

start_tensorflow()
show_notices()

hypothesis.settings.register_profile(
    "seeded", derandomize=True, max_examples=60, deadline=None, database=None
)
hypothesis.settings.load_profile("seeded")


def pytest_collection_finish():
    """Tracing makes objects by the million, and each search for garbage would go through all of TensorFlow."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture
def notices(caplog):
    """What the package tells the user, as pytest's caplog."""
    logger = logging.getLogger("tf2rl_ports")
    logger.addHandler(caplog.handler)
    yield caplog
    logger.removeHandler(caplog.handler)


@pytest.fixture(
    params=[pytest.param("stand_in", marks=pytest.mark.extended), pytest.param("real", marks=pytest.mark.gpu)]
)
def gpus(request):
    """The names of the GPUs."""
    return request.getfixturevalue(f"{request.param}_gpus")


@pytest.fixture
def stand_in_gpus(monkeypatch):
    """Two logical CPUs are reported as GPUs, so that every branch for GPUs runs. CPU:0 stays the host."""
    import tensorflow as tf

    listed = tf.config.list_logical_devices
    stand_ins = listed("CPU")[1:3]
    monkeypatch.setattr(
        tf.config, "list_logical_devices", lambda kind=None: stand_ins if kind == "GPU" else listed(kind)
    )
    return [device.name for device in stand_ins]


@pytest.fixture
def real_gpus():
    import tensorflow as tf

    return [device.name for device in tf.config.list_logical_devices("GPU")] or pytest.skip(
        "There is no GPU."
    )
