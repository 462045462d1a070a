"""Subclasses, callbacks, networks with state, and actions of several parts."""

import os
import signal

import gin
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import MultiBinary

import tf2rl_ports
from tests import odd_envs
from tests.environments import registered
from tests.support import assert_same_run, bindings_for, record, rows, saved, tags
from tf2rl_ports.agents.policy_gradient import PolicyGradient, chunks_of


def train(out, values, **options):
    values = {
        "episodes_per_epoch": 2,
        "hidden_units": 4,
        "num_eval_episodes": 0,
        "execution": "plain",
        **values,
    }
    bindings = [*options.pop("bindings", ()), *bindings_for("mpi_pg", **values)]
    return tf2rl_ports.train("mpi_pg/cartpole_corrected", out=out, bindings=bindings, **options)


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.extended)])
def test_an_agent_and_a_callback_that_cannot_be_imported(workers, tmp_path):
    class Alternating(PolicyGradient):
        """Follows the cue in odd epochs and shuns it in even ones, by a variable that only rank 0 changes."""

        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            self.shuns = tf.Variable(0)

        def act(self, observation, rng=None):
            return int(observation[1]) ^ int(self.shuns)

        def loss(self, batch):
            losses, metrics = super().loss(batch)
            return 0 * losses + 3, {**metrics, "mine/one": 1.0}

        def update(self, batch):
            self.shuns.assign(1 - self.shuns)
            return super().update(batch)

    class StopAtTheSecondEvaluation(tf2rl_ports.Callback):
        def on_episode(self, run, episode):
            run.log({"mine/worker": episode.worker})

        def on_evaluation(self, run, evaluation):
            if run.agent.updates > 2:
                run.stop()

    options = {"agent": Alternating, "callbacks": [StopAtTheSecondEvaluation()], "workers": workers}
    run = train(
        tmp_path, {"eval_interval": 30, "num_eval_episodes": 1}, env="tests.odd_envs:Plain-v0", **options
    )
    assert [float(row["return"]) for row in rows(run)] == [10, 10, 0, 0, 10, 10]
    assert [row["agent_steps"] for row in rows(run, "evals.csv")] == ["40", "60"]
    logged = tags(run)
    assert logged["train/policy_loss"] == [(20, 3), (40, 3), (60, 3)] and logged["mine/one"][0] == (20, 1)
    assert [worker for _, worker in logged["mine/worker"]] == [0, workers - 1] * 3
    assert record(run)["status"] == "finished"


@gin.configurable
def with_statistics(observation_shape, actions):
    observation = keras.Input(observation_shape)
    features = keras.layers.Dropout(0.5)(keras.layers.BatchNormalization(momentum=0.5)(observation))
    return keras.Model(observation, [keras.layers.Dense(width)(features) for width in (actions, 1)])


def test_batch_statistics_follow_each_chunk_and_a_dropped_epoch_leaves_no_trace(tmp_path, monkeypatch):
    def run(name, steps):
        options = {"env": env, "steps": steps, "bindings": ["mpi_pg.network = @with_statistics"]}
        return train(tmp_path / name, {"chunk_size": 8, "normalize_rewards": True}, **options)

    def chunks_then_signal(*arguments):
        epochs.append(arguments)
        if len(epochs) == 2:
            os.kill(os.getpid(), signal.SIGINT)
        return chunks_of(*arguments)

    env, epochs = registered(lengths=[5]), []
    with monkeypatch.context() as patch, pytest.raises(tf2rl_ports.Interrupted):
        patch.setattr("tf2rl_ports.agents.policy_gradient.chunks_of", chunks_then_signal)
        run("broken", 30)
    # Two chunks, in each of which the first number is 2 on average.
    assert saved(tmp_path / "broken")["weights"][2][0] == 1.5
    assert_same_run(run("broken", 30), run("unbroken", 30))


class Switches(odd_envs.Cue):
    action_space = MultiBinary([1, 2])

    def pay(self, action):
        assert self.action_space.contains(action)
        return float(action.tolist() == [[self.cue, 1]])


@pytest.mark.parametrize(
    ("env", "best"),
    [("tests.odd_envs:TwoLevers-v0", [1, 2]), (registered(Switches), [[1, 1]])],
    ids=["levers", "switches"],
)
@pytest.mark.extended
def test_actions_of_several_parts_are_learnt_and_exported(env, best, tmp_path):
    sizes = {"episodes_per_epoch": 8, "epochs": 50, "hidden_units": 16, "chunk_size": 80}
    run = train(
        tmp_path / "run", {"gamma": 0, "learning_rate": 0.02, "num_eval_episodes": 5, **sizes}, env=env
    )
    assert float(rows(run, "evals.csv")[-1]["mean_return"]) > 9
    exported = tf.saved_model.load(tf2rl_ports.export(run, tmp_path / "model"))
    assert exported.act(np.float32([[0, 1]])).numpy().tolist() == [best]
