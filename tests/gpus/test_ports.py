"""The branches for GPUs. CI runs them on stand-ins; `pytest -m gpu` runs them on real ones."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import context

import tf2rl_ports
from tests.all_ports.tiny import PRESETS, SYNCHRONOUS, tiny
from tests.gpus.kernels import without_gpu_kernel
from tests.support import record, rows, saved
from tf2rl_ports.compute.compiled import Compiled

ON_SCREENS = ["dqn/pong", "paac/pong_corrected"]


@pytest.fixture
def compiled(monkeypatch):
    """Everything that is compiled during a test."""
    found, build = [], Compiled.__init__
    monkeypatch.setattr(
        Compiled, "__init__", lambda self, *a, **k: found.append(self) or build(self, *a, **k)
    )
    return found


def place_of(name):
    spec = tf.DeviceSpec.from_string(name)
    return spec.device_type, spec.device_index


def train(preset, out, execution="fast", **options):
    closing = ["mpi_pg.num_eval_episodes = 1"] * preset.startswith("mpi_pg")
    return tf2rl_ports.train(
        preset, out=out, steps=50, bindings=tiny(preset, execution=execution) + closing, **options
    )


@pytest.mark.parametrize("port", PRESETS)
def test_a_port_trains_and_evaluates_on_the_first_gpu_the_second_and_both(port, gpus, compiled, tmp_path):
    """The first run is plain, so this also holds each port's tricks against it."""
    choices = [({"execution": "plain"}, gpus[:1]), ({"gpu_id": 1}, gpus[1:2]), ({"devices": 2}, gpus[:2])]
    weights = []
    for number, (options, used) in enumerate(choices if len(gpus) > 1 else [choices[0], ({}, gpus)]):
        compiled.clear()
        run = train(PRESETS[port], tmp_path / str(number), **options)
        assert record(run)["devices"] == used and run.updates and rows(run, "evals.csv")
        assert {place_of(each.device) for each in compiled} <= set(map(place_of, used))
        assert not set().union(*(without_gpu_kernel(each.concrete, each.xla) for each in compiled))
        weights.append(np.concatenate([weight.ravel() for weight in saved(run)["weights"]]))
    for other in weights[1:] if port in SYNCHRONOUS else ():
        np.testing.assert_allclose(other, weights[0], atol=2e-5)
    assert len(
        tf2rl_ports.evaluate(run, episodes=1, bindings=[b for b in tiny(port) if "scene_dir" in b]).returns
    )


@pytest.mark.parametrize("preset", ON_SCREENS)
def test_convolutions_have_their_gpu_kernels(preset, gpus, compiled, tmp_path):
    assert train(preset, tmp_path).updates
    assert not set().union(*(without_gpu_kernel(each.concrete, each.xla) for each in compiled))


@pytest.mark.parametrize("xla", [False, True])
def test_the_kernel_check_can_fail(xla):
    Compiled(tf.tanh, [tf.TensorSpec([2])], xla=True)([0, 1])  # XLA lists its kernels after one compilation.
    on_the_host = tf.function(lambda rows: tf.fingerprint(2 * rows)).get_concrete_function(
        tf.TensorSpec([2, 2])
    )
    assert without_gpu_kernel(on_the_host, xla) - {"Const"} == {"Fingerprint"}


@pytest.mark.parametrize("preset", ["dqn/cartpole_corrected", "ddpg/pendulum"])
def test_with_two_gpus_each_compiles_its_gradient_and_step_and_none_lies_on_the_host(preset, gpus):
    if len(gpus) < 2:
        pytest.skip("There is only one GPU.")
    port = preset.partition("/")[0]
    agent = tf2rl_ports.make_agent(preset, bindings=f"{port}.hidden_units = [17, 19]", devices=2)
    states = np.ones((6, *agent.spaces.observation.shape), np.float32)
    batch = tf2rl_ports.Transitions(states, [agent.act(states[0])] * 6, [1] * 6, states, [0.9] * 6)
    context.enable_graph_collection()
    try:
        agent.update(batch)
        graphs = context.export_run_metadata().function_graphs
    finally:
        context.disable_graph_collection()
    nodes = [node for function in graphs for graph in function.partition_graphs for node in graph.node]
    on_the_host = {node.op for node in nodes if place_of(node.device) == ("CPU", 0)}
    assert on_the_host <= {"_Arg", "_Retval", "_Send", "_Recv", "Const", "Identity", "NoOp"}
    received = [node.attr for node in nodes if node.op == "_Recv" and place_of(node.device) == ("CPU", 0)]
    assert len(received) <= 2  # At most the metrics.
    for gpu in gpus[:2]:
        here = [node for node in nodes if place_of(node.device) == place_of(gpu)]
        assert sum(node.attr["_XlaMustCompile"].b or node.op == "_XlaRun" for node in here) >= 2
