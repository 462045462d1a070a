"""The origin's Atari network learns in a thread that runs ahead of the game, and the run is the same."""

import os
import signal

import numpy as np
import pytest

import tf2rl_ports
from tests.support import assert_same_run, bindings_for, checkpoint_steps, saved, tags, trainer_of
from tf2rl_ports.ports.dqn.pipeline import PipelinedStepLoop

# Syncs and kept policies fall between updates, and the rate is high enough that stale weights would act otherwise.
VALUES = {"hot_start": 60, "batch_size": 2, "memory_size": 60, "sync_freq": 50, "keep_policy_every": 111}
VALUES |= {"conv_filters": [4, 4], "fc_units": 8, "learning_rate": 0.02, "final_learning_rate": 0.001}
VALUES |= {"num_frames": 240, "decay_steps": 60, "num_eval_episodes": 0, "eval_interval": None}


def train(out, execution="fast", **options):
    bindings = bindings_for("dqn", execution=execution, **VALUES)
    return tf2rl_ports.train("dqn/pong", out=out, seed=0, steps=240, bindings=bindings, **options)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return train(tmp_path_factory.mktemp("whole"))


def test_it_plays_and_learns_as_the_plain_loop(whole, tmp_path):
    plain = train(tmp_path, "plain")
    actions = saved(whole, "state")["episode_actions"]
    np.testing.assert_array_equal(actions, saved(plain, "state")["episode_actions"])
    assert np.count_nonzero(np.diff(actions[80:])) > 8
    np.testing.assert_allclose(
        tags(whole)["agent/loss_td_error"], tags(plain)["agent/loss_td_error"], rtol=1e-3, atol=1e-7
    )
    for ours, theirs in zip(saved(whole)["weights"], saved(plain)["weights"], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_a_signal_waits_for_the_begun_updates_and_callbacks_see_none(whole, tmp_path, monkeypatch):
    play, signalled = PipelinedStepLoop.play, []

    def play_and_signal(loop, run, action):
        assert not (run.callbacks and loop._begun)
        if len(loop._begun) > 1 and run.agent_steps > 120 and not signalled:
            signalled.append(run.agent_steps)
            os.kill(os.getpid(), signal.SIGINT)
        return play(loop, run, action)

    monkeypatch.setattr(PipelinedStepLoop, "play", play_and_signal)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path)
    assert 4 < checkpoint_steps(tmp_path) - signalled[0] <= 12
    assert_same_run(train(tmp_path, callbacks=[tf2rl_ports.Callback()]), whole)
    assert (whole.path / "policies.csv").read_text() == (tmp_path / "policies.csv").read_text()


@pytest.mark.parametrize(("preset", "pipelined"), [("dqn/pong", True), ("dqn/pong_corrected", False)])
def test_only_small_networks_take_it(preset, pipelined):
    assert isinstance(trainer_of(preset, memory_size=100), PipelinedStepLoop) == pipelined
