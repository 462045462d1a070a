import subprocess
import sys

import pytest
import tensorflow as tf

import tf2rl_ports
from tests.support import command_environment, record
from tf2rl_ports.compute import devices as choosing
from tf2rl_ports.compute import runtime


def train(out, **options):
    return tf2rl_ports.train(
        "dqn", out=out, steps=5, **{"bindings": ["dqn.num_eval_episodes = 0"], **options}
    )


@pytest.mark.parametrize(
    ("wanted", "first", "seen"), [(1, 1, "b"), (2, 1, "bc"), ("all", 0, "abc"), ("cpu", 0, "")]
)
def test_a_command_hides_the_gpus_that_it_does_not_use_and_a_program_keeps_them(
    wanted, first, seen, monkeypatch
):
    visible = list("abc")
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: list("abc"))
    monkeypatch.setattr(
        tf.config, "set_visible_devices", lambda given, kind: visible.__setitem__(slice(3), given)
    )
    monkeypatch.setattr("tf2rl_ports.compute.devices.Devices", lambda wanted, first: first)
    assert (choosing.choose_devices(wanted, first), visible) == (first, list("abc"))
    monkeypatch.setattr("tf2rl_ports.compute.runtime.process_is_ours", True)
    assert (choosing.choose_devices(wanted, first), visible) == (0, list(seen))


def test_the_opening_line_names_the_device_and_a_tiny_network_gets_a_hint(stand_in_gpus, notices, tmp_path):
    train(tmp_path / "gpu", gpu_id=1)
    assert "with GPU 1" in notices.text and "--devices cpu is likely faster" in notices.text
    notices.clear()
    assert record(train(tmp_path / "cpu", devices="cpu"))["devices"] == ["/device:CPU:0"]
    assert "with the CPU" in notices.text and "likely faster" not in notices.text


def test_a_driver_without_a_gpu_is_warned_of(monkeypatch, notices, tmp_path):
    monkeypatch.setattr(choosing, "_DRIVER_FILES", [tmp_path])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    train(tmp_path / "asked", devices="cpu")
    assert "NVIDIA" not in notices.text
    train(tmp_path / "unasked")
    assert "pip install '.[gpu]'" in notices.text


def test_products_are_full_float32_unless_asked_and_determinism_can_be_had(monkeypatch, tmp_path):
    calls = []
    monkeypatch.setattr(tf.config.experimental, "enable_op_determinism", lambda: calls.append("on"))
    train(
        tmp_path / "a",
        bindings=["dqn.tensor_float_32 = True", "dqn.deterministic = True", "dqn.num_eval_episodes = 0"],
    )
    assert tf.config.experimental.tensor_float_32_execution_enabled()
    train(tmp_path / "b")
    assert not tf.config.experimental.tensor_float_32_execution_enabled() and calls == ["on"]


def test_without_ptxas_the_error_points_to_plain_execution_which_works(monkeypatch, tmp_path):
    function = tf.function

    def without_xla(given=None, **options):
        if options.get("jit_compile"):
            raise tf.errors.InternalError(None, None, "Failed to launch ptxas")
        return function(given, **options)

    monkeypatch.setattr(tf, "function", without_xla)
    runtime.start_xla.cache_clear()
    with pytest.raises(tf2rl_ports.RunFailure, match=r"execution = 'plain'.*ptxas"):
        train(tmp_path / "fast", bindings=["dqn.hot_start = 2"])
    bindings = ["dqn.execution = 'plain'", "dqn.hot_start = 2", "dqn.eval_epsilon = 0"]
    run = train(tmp_path / "plain", bindings=bindings)
    assert run.updates and tf2rl_ports.evaluate(run, 1).returns


@pytest.mark.parametrize(("ending", "shown"), [("pass", False), ("os.abort()", True), ("1 / 0", True)])
def test_native_output_is_shown_only_after_a_failure(ending, shown):
    program = "import os\nfrom tf2rl_ports.compute.runtime import held_back\n"
    program += f"with held_back():\n os.write(2, b'no ptxas')\n {ending}"
    errors = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, env=command_environment()
    ).stderr
    assert ("no ptxas" in errors, "execution = 'plain'" in errors) == (shown, shown)
