import gin
import keras
import pytest

import tf2rl_ports
from tests.all_ports.tiny import PRESETS, tiny
from tf2rl_ports.cli.main import main
from tf2rl_ports.errors import BadInput
from tf2rl_ports.parallel import resources

WIDE = {
    "dqn": ["hidden_units = [65536, 65536]"],
    "ddpg": ["hidden_units = [65536, 65536]"],
    "a3c": ["hidden_units = [20000, 20000]"],
    "paac": ["hidden_units = [20000, 20000]"],
    "apex": ["hidden_units = [20000, 20000]"],
    "mpi_pg": ["hidden_units = 65536", "chunk_size = 1048576"],
    "nav_a3c": ["trunk_width = 65536", "history_length = 16"],
    "nav_dqn": ["trunk_width = 65536", "history_length = 16"],
}


@pytest.fixture(autouse=True)
def two_gigabytes(monkeypatch):
    monkeypatch.setattr(resources, "available_bytes", lambda: 2 * 10**9)


@gin.configurable
def too_deep(observation_shape, num_actions):
    layers = [keras.layers.Dense(1000, kernel_initializer="zeros") for _ in range(100)]
    return keras.Sequential([keras.Input(observation_shape), *layers, keras.layers.Dense(num_actions)])


@pytest.mark.parametrize("port", WIDE)
def test_what_cannot_fit_is_refused_and_leaves_nothing(port, tmp_path):
    bindings = [*tiny(PRESETS[port]), *(f"{port}.{binding}" for binding in WIDE[port])]
    with pytest.raises(
        BadInput, match=r"(the limit is 536,870,912|would need about).* Lower .*(units|width|size)"
    ):
        tf2rl_ports.train(PRESETS[port], out=tmp_path / "run", bindings=bindings, steps=1)
    assert not (tmp_path / "run").exists()


def test_show_and_make_agent_refuse_too(capsys):
    add_weight, binding = keras.Layer.add_weight, "dqn.hidden_units = [65536, 65536]"
    assert main(["show", "dqn/cartpole", "-p", binding]) == 2
    assert "65,536 x 65,536 weights" in capsys.readouterr().err
    with pytest.raises(BadInput, match="hidden_units"):
        tf2rl_ports.make_agent("dqn/cartpole", bindings=binding)
    assert keras.Layer.add_weight is add_weight


def test_a_users_network_of_many_small_layers_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "available_bytes", lambda: 10**8)
    with pytest.raises(BadInput, match=r"^The networks .* 100.0 MB is available"):
        tf2rl_ports.train(
            "dqn/cartpole", out=tmp_path, bindings=["dqn.network = @too_deep", "dqn.dueling = False"]
        )


@pytest.mark.parametrize(
    ("preset", "bindings"),
    [
        ("dqn/pong", ["dqn.memory_size = 20000", "dqn.batch_size = 1048576"]),
        ("ddpg/pendulum", ["ddpg.batch_size = 1048576"]),
    ],
    ids=["by its observations", "by its activations"],
)
def test_a_batch_that_cannot_fit_is_refused(preset, bindings, tmp_path):
    with pytest.raises(BadInput, match=r"A batch of 1,048,576 .* Lower \w+\.batch_size"):
        tf2rl_ports.train(preset, out=tmp_path, bindings=bindings)
