"""The examples that are ports of their own get all that the base offers."""

import numpy as np
import pytest
import tensorflow as tf

import tf2rl_ports
from examples import c51, reinforce
from tests.support import ROOT, assert_same_run, bindings_for, rows

SMALL = {
    c51.C51Port: {"hot_start": 20, "batch_size": 4, "target_period": 5, "num_eval_episodes": 1},
    reinforce.ReinforcePort: {"rollout_steps": 5, "eval_episodes": 1},
}


@pytest.mark.parametrize("port", SMALL, ids=lambda port: port.name)
def test_it_resumes_evaluates_and_exports(port, tmp_path):
    values = {"execution": "plain", "normalize_observations": True, "normalize_rewards": True, **SMALL[port]}
    for out, steps in (("parts", 40), ("parts", 80), ("whole", 80)):
        run = tf2rl_ports.train(
            port, out=tmp_path / out, steps=steps, bindings=bindings_for(port.name, **values)
        )
    assert_same_run(tmp_path / "parts", run)
    assert len(tf2rl_ports.evaluate(run, episodes=2).returns) == 2
    observations = np.random.default_rng(0).normal(size=(20, 4)).astype(np.float32)
    exported = tf.saved_model.load(tf2rl_ports.export(run, tmp_path / "exported"))
    assert exported.act(observations).numpy().tolist() == list(map(tf2rl_ports.load(run).act, observations))


@pytest.mark.parametrize("name", ["c51", "reinforce"])
def test_it_is_short(name):
    assert len((ROOT / "examples" / f"{name}.py").read_text().splitlines()) <= 120


@pytest.mark.slow
@pytest.mark.parametrize(("example", "name"), [(c51, "c51"), (reinforce, "reinforce")])
def test_it_balances_the_pole(example, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example.main()
    assert float(rows(f"runs/{name}", "evals.csv")[-1]["mean_return"]) > 400
