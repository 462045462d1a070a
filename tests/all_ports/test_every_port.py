"""What holds for every port: resuming, subclasses, callbacks, NaN, warm starts, exports and several devices."""

import functools
import threading

import numpy as np
import pytest
import tensorflow as tf

import tf2rl_ports
from tests.all_ports.test_stored_runs import batch_of, flat_weights, observations
from tests.all_ports.tiny import ONE_THREAD, PRESETS, SYNCHRONOUS, each_of, tiny
from tests.support import (
    assert_same_run,
    checkpoint_steps,
    record,
    rows,
    saved,
    tags,
    untimed,
)
from tf2rl_ports import agents

STEPS = 80
AGENTS = {
    "dqn": agents.DQN,
    "ddpg": agents.DDPG,
    "a3c": agents.ActorCritic,
    "paac": agents.ActorCritic,
    "ppo": agents.PPO,
    "sac": agents.SAC,
    "td3": agents.TD3,
    "apex": agents.ApeX,
    "mpi_pg": agents.PolicyGradient,
    "nav_a3c": agents.NavA3C,
    "nav_dqn": agents.NavDQN,
}


def train(port, out, steps=STEPS, values=(), **options):
    values = dict(values)
    if port == "mpi_pg":
        values["num_eval_episodes"] = 1
    elif not port.startswith("nav_"):
        values["max_episode_steps"] = 13
    return tf2rl_ports.train(PRESETS[port], out=out, steps=steps, bindings=tiny(port, **values), **options)


class Diary(tf2rl_ports.Callback):
    """Only `scores` is a plain attribute, and so only that is saved with the run."""

    def __init__(self):
        self.scores, self.seen = [], Seen()

    def on_start(self, run):
        self.seen.note("start")
        self.seen.agent, self.seen.first_weights = run.agent, run.agent.model.get_weights()

    def on_episode(self, run, episode):
        self.seen.note("episode")
        self.scores.append(episode.score)

    def on_evaluation(self, run, evaluation):
        self.seen.note("evaluation")

    def on_checkpoint(self, run):
        self.seen.note("checkpoint")

    def on_end(self, run):
        self.seen.note("end")


class Seen:
    def __init__(self):
        self.hooks, self.threads = [], set()

    def has_learnt(self, run):
        return not all(map(np.array_equal, saved(run)["weights"], self.first_weights))

    def note(self, hook):
        self.hooks.append(hook)
        self.threads.add(threading.current_thread())


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """Gives a port's finished run and its diary. With one thread, only Ape-X's would differ on a second try."""

    @functools.cache
    def of(port):
        diary = Diary()
        run = train(port, tmp_path_factory.mktemp(port), values=ONE_THREAD.get(port, {}), callbacks=[diary])
        return run, diary

    return of


@each_of([*SYNCHRONOUS, *ONE_THREAD])
def test_a_resumed_run_equals_an_unbroken_one(port, unbroken, tmp_path):
    whole, its_diary = unbroken(port)
    for steps in (37, STEPS):
        diary = Diary()
        parts = train(port, tmp_path, steps, ONE_THREAD.get(port, {}), callbacks=[diary])
    assert_same_run(parts, whole)
    assert diary.scores == its_diary.scores
    # Navigation logs means, and also logs them wherever a run ends. So does any port its closing evaluation.
    if not port.startswith("nav_"):
        assert untimed(tags(parts), but="eval") == untimed(tags(whole), but="eval") != {}


@each_of(PRESETS)
def test_callbacks_hear_every_episode_and_can_stop_the_run(port, tmp_path):
    class Stop(tf2rl_ports.Callback):
        def on_episode(self, run, episode):
            if len(diary.scores) == 3:
                run.stop()

    diary = Diary()
    run = train(port, tmp_path, 50_000, callbacks=[diary, Stop()])
    assert run.status == "finished" and run.agent_steps == checkpoint_steps(run) < 50_000
    assert (diary.seen.hooks[0], diary.seen.hooks[-1]) == ("start", "end")
    assert {"episode", "checkpoint", "evaluation"} <= set(diary.seen.hooks)
    assert diary.scores == [float(row["return"]) for row in rows(run)]
    assert diary.seen.threads == {threading.current_thread()}
    assert isinstance(diary.seen.agent, AGENTS[port])


@each_of(PRESETS)
def test_a_subclasss_loss_is_the_one_descended_and_a_nan_spares_the_checkpoint(port, unbroken, tmp_path):
    class Scaled(AGENTS[port]):
        scale = 0.0

        def loss(self, batch):
            return self.scale * super().loss(batch)[0], {}

        def actor_loss(self, batch):
            losses, metrics = super().actor_loss(batch)
            return self.scale * losses, metrics

    class Poison(tf2rl_ports.Callback):
        def on_episode(self, run, episode):
            if run.agent_steps > STEPS + 60:
                run.agent.scale = float("nan")

    stock, stock_diary = unbroken(port)
    assert stock_diary.seen.has_learnt(stock)
    diary = Diary()
    run = train(port, tmp_path, agent=Scaled, callbacks=[diary])
    assert run.updates > 0 and not diary.seen.has_learnt(run)

    with pytest.raises(tf2rl_ports.RunFailure, match="diverged"):
        train(port, tmp_path, 5000, agent=Scaled, callbacks=[Poison()])
    assert record(run)["status"] == "failed"
    assert checkpoint_steps(run) >= run.agent_steps and not diary.seen.has_learnt(run)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("worker")]


@pytest.mark.parametrize("method", ["outputs", "policy_outputs"])
@each_of(["dqn", "paac", "ppo", "mpi_pg"], extended={"dqn", "paac", "ppo"})
def test_training_plays_by_a_subclasss_outputs(port, method, tmp_path):
    def pushes_right(self, observation):
        return getattr(AGENTS[port], method)(self, observation) + np.float32([-1e6, 1e6])

    agent = type("PushesRight", (AGENTS[port],), {method: pushes_right})
    run = train(port, tmp_path, values={"execution": "fast"}, agent=agent)
    assert (
        max(int(row["length"]) for row in rows(run)) <= 11
    )  # Any push to the left would keep the pole up longer.


@pytest.mark.parametrize("name", ["tau", "action_rule", "error_loss"])
def test_a_class_attribute_that_init_would_hide_is_refused(name):
    with pytest.raises(tf2rl_ports.BadInput, match=f"Mine.{name} would have no effect"):
        tf2rl_ports.make_agent("dqn", agent=type("Mine", (agents.DQN,), {name: 0.5}))


@each_of(PRESETS)
def test_a_warm_start_takes_every_network_that_learns_and_targets_follow(port, unbroken, tmp_path):
    class Compare(tf2rl_ports.Callback):
        def on_start(self, run):
            ours, theirs = (each.holdings.trained_networks() for each in (run.agent, diary.seen.agent))
            assert ours.keys() == theirs.keys()
            for one, other in [*zip(ours.values(), theirs.values(), strict=True), *run.agent.target_pairs]:
                np.testing.assert_equal(one.get_weights(), other.get_weights())
            run.stop()

    source, diary = unbroken(port)
    run = train(port, tmp_path, seed=77, init_from=source.path, callbacks=[Compare()])
    assert run.agent_steps < STEPS and not record(run)["started_from"]["fresh"]


@each_of(PRESETS)
def test_the_export_acts_as_the_loaded_policy(port, unbroken, tmp_path):
    run, diary = unbroken(port)
    policy = tf2rl_ports.load(run)
    np.testing.assert_equal(policy.model.get_weights(), diary.seen.agent.model.get_weights())
    exported = tf.saved_model.load(str(tf2rl_ports.export(run, tmp_path / "model")))
    each = observations(policy.spaces.observation)
    np.testing.assert_allclose(exported.act(batch_of(each)), list(map(policy.act, each)), atol=1e-5)


@each_of(PRESETS, extended=PRESETS.keys() - {"dqn", "ppo", "a3c", "mpi_pg"})
def test_two_devices_learn_what_one_does(port, unbroken, tmp_path):
    """Threads take the devices in turn, and the order of their updates is left to chance."""
    one, diary = unbroken(port)
    two = train(port, tmp_path, devices=2)
    assert len(record(two)["devices"]) == 2
    assert diary.seen.has_learnt(two)
    if port in SYNCHRONOUS:
        np.testing.assert_allclose(flat_weights(two), flat_weights(one), atol=2e-5)
