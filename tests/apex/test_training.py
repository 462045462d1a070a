"""Whole runs in this process: the learner in the main thread, and its actors in others."""

import gin
import numpy as np
import pytest
import tensorflow as tf

import tf2rl_ports
from tests.apex.stand_ins import actor_thread, config_of, free_address, tiny
from tests.environments import Faulty, registered
from tests.support import assert_same_state, record, rows, saved, tags, trainer_of
from tf2rl_ports.agents.apex import ApeX
from tf2rl_ports.errors import RunFailure
from tf2rl_ports.training.configure import read_target


def train(out, preset="apex/cartpole", **values):
    address = free_address()
    with actor_thread(config_of(preset, **values), address) as errors:
        run = tf2rl_ports.train(preset, out=out, learner=str(address), bindings=tiny(**values))
    assert not errors
    return run


@pytest.mark.extended
def test_a_paced_run_counts_exactly_and_resumes_with_its_replay(tmp_path):
    values = {"env": registered(lengths=[4]), "replay_ratio": 3, "eval_interval": 40, "num_eval_episodes": 1}
    # 10 batches, of which 8 follow the warm-up and earn 4 * 3 / 6 updates each.
    assert train(tmp_path, steps=40, **values).agent_steps == 40
    before = saved(tmp_path, "state")
    restored = trainer_of("apex/cartpole", tiny(**values))
    restored.restore(before)
    assert_same_state({**restored.state(), "callbacks": {}}, before)
    held = restored.loop.replay.sample(5000, np.random.default_rng(0)).rows["state"]
    assert {*map(tuple, held)} == {(step, game) for step in range(4) for game in range(10)}

    run = train(tmp_path, steps=80, **values)
    assert (run.agent_steps, saved(tmp_path, "state")["loop"]["replay"]["added"]) == (80, 80)
    assert run.updates == 2 * 18 - 1
    assert [int(row["agent_steps"]) for row in rows(run)] == list(range(4, 84, 4))
    assert [row["agent_steps"] for row in rows(run, "evals.csv")] == ["40", "80"]
    logged = tags(run)
    assert [step for step, _ in logged["data/loss"]] == list(range(1, run.updates + 1))
    assert logged["data/score"] == [(game, 4.0) for game in range(20)]


@pytest.fixture(scope="module")
def cue_run(tmp_path_factory):
    """With no discount the errors vanish once the cues are learnt. The actor explores in a fifth of its steps."""
    values = {"env": "tests.odd_envs:Plain-v0", "discount_factor": 0, "n_step": 1, "hidden_units": [16]}
    sizes = {"trajectory": 10, "weights_period": 10, "replay_ratio": 6, "start_learning_rate": 0.02}
    return train(tmp_path_factory.mktemp("cue"), steps=600, num_eval_episodes=3, **values, **sizes)


@pytest.mark.extended
def test_a_cue_game_is_learnt_and_the_actor_plays_what_was_learnt(cue_run):
    assert rows(cue_run, "evals.csv")[-1]["mean_return"] == "10.0"
    assert np.mean([float(row["return"]) for row in rows(cue_run)[-20:]]) > 8


def test_priorities_fall_as_their_transitions_are_learnt(cue_run):
    # The first transitions came from an untrained actor, with errors of about 1 or a half.
    assert saved(cue_run, "state")["loop"]["replay"]["priorities"][:20].mean() < 0.15


@gin.configurable
class Contrary(ApeX):
    def act(self, observation, rng=None):
        return int(observation[0])

    def loss(self, batch):
        losses, metrics = super().loss(batch)
        return losses, {**metrics, "mine/reward": batch.reward}


def test_a_subclass_acts_in_the_actor_and_learns_from_clipped_rewards(tmp_path):
    class StopSoon(tf2rl_ports.Callback):
        def on_episode(self, run, episode):
            if run.agent.updates > 5:
                run.stop()

    values = {"env": "tests.odd_envs:BigReward-v0", "n_step": 1, "reward_clipping": "abs_one"}
    address, bindings = free_address(), [*tiny(**values), "apex.agent = @Contrary"]
    with actor_thread(read_target("apex/cartpole", bindings=bindings).config({}), address) as errors:
        run = tf2rl_ports.train(
            "apex/cartpole", out=tmp_path, learner=str(address), bindings=bindings, callbacks=[StopSoon()]
        )
    assert not errors and run.agent_steps < 100 and {row["return"] for row in rows(run)} == {"20.0"}
    assert {value for _, value in tags(run)["mine/reward"]} == {1}


@pytest.mark.slow
def test_the_origins_loop_on_the_emulator_then_evaluation_and_export(tmp_path, monkeypatch):
    syncs = []
    monkeypatch.setattr(ApeX, "sync_target", lambda agent: syncs.append(1))
    values = {"env": ["Breakout", "Pong"], "previous_action_units": [3], "target_period": 7, "steps": 40}
    run = train(tmp_path / "run", "apex/breakout", eval_max_steps=5, **values)
    # The first batch follows step 13 and each later step brings one; the third ends the warm-up.
    assert saved(run, "state")["loop"]["replay"]["added"] == 4 * 28
    assert run.updates >= 26 and len(syncs) == run.updates // 7
    assert record(run)["env_frames"] == 160
    assert {"data/loss", "data/time"} <= tags(run).keys()

    result = tf2rl_ports.evaluate(run, episodes=1, video=tmp_path / "film.gif")
    assert {game: part.lengths for game, part in result.tasks.items()} == {"Breakout": [5], "Pong": [5]}
    screens = np.random.default_rng(0).integers(256, size=(6, 84, 84, 4), dtype=np.uint8)
    exported = tf.saved_model.load(tf2rl_ports.export(run, tmp_path / "model"))
    actions = exported.act({"observation": screens, "previous_action": np.arange(6)})
    policy = tf2rl_ports.load(run)
    shown = [{"observation": screen, "previous_action": number} for number, screen in enumerate(screens)]
    assert actions.numpy().tolist() == [*map(policy.act, shown)]


@pytest.mark.extended
@pytest.mark.parametrize(
    ("fault", "cause"),
    [("nan_reward", "a reward of nan"), ("raise", "(?s)Traceback.*the simulator broke")],
)
def test_an_actors_error_ends_the_run_with_its_cause_and_loses_nothing(fault, cause, tmp_path):
    values, address = {"env": registered(Faulty, fault=fault, at_step=60)}, free_address()
    with (
        actor_thread(config_of(**values), address) as errors,
        pytest.raises(RunFailure, match=cause) as failure,
    ):
        tf2rl_ports.train("apex/cartpole", out=tmp_path, learner=str(address), bindings=tiny(**values))
    assert str(failure.value).startswith("Actor 0 failed") and errors
    assert record(tmp_path)["status"] == "failed"
    assert record(tmp_path)["saved_steps"] == record(tmp_path)["agent_steps"] > 0


@pytest.mark.extended
def test_an_actor_that_never_comes_is_named(tmp_path):
    address = free_address()
    with (
        actor_thread(config_of(), address, index=1) as errors,
        pytest.raises(RunFailure, match="in vain for actor 0 to join"),
    ):
        bindings = tiny(num_actors=2, join_seconds=6)
        tf2rl_ports.train("apex/cartpole", out=tmp_path, learner=str(address), bindings=bindings)
    assert "The learner stopped: Waited 6 s" in str(errors[0])
    assert record(tmp_path)["updates"] == 0


@pytest.mark.slow
def test_cartpole_is_learnt(tmp_path):
    runs = (tf2rl_ports.train("apex/cartpole", out=tmp_path / str(seed), seed=seed) for seed in range(3))
    assert sum(tf2rl_ports.evaluate(run).mean_return >= 450 for run in runs) >= 2
