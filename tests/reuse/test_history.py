import json
import shutil

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf

import tf2rl_ports
from tests.all_ports.tiny import tiny
from tests.support import bindings_for, record, rows
from tf2rl_ports import BadInput, evaluate, load
from tf2rl_ports.cli.main import main
from tf2rl_ports.rl.seeds import derived_seed
from tf2rl_ports.run.checkpoints import Checkpoints
from tf2rl_ports.run.history import History, Kept, best_policies, read_kept
from tf2rl_ports.run.logs import Logs

SETTINGS = {"eval_interval": 40, "eval_max_steps": 200, "eval_epsilon": 0.5, "learning_rate": 0.01, "seed": 1}
SETTINGS |= {"execution": "plain"}


def train(out, steps, bindings=(), **options):
    given = [*tiny("dqn"), *bindings_for("dqn", **SETTINGS, keep_policy_every=100), *bindings]
    return tf2rl_ports.train("dqn/cartpole", out=out, steps=steps, bindings=given, **options).path


def same_weights(one, other):
    return all(map(np.array_equal, one.model.get_weights(), other.model.get_weights()))


def best_row(run):
    return max(rows(run, "policies.csv"), key=lambda row: float(row["mean_return"] or 0))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    return train(folder / "run", 400, mirror=folder / "mirror")


def test_the_best_policy_repeats_the_best_evaluation(run, capsys):
    best = best_row(run)
    step = int(best["agent_steps"])
    assert step < 400 and not same_weights(load(run, checkpoint="best"), load(run))
    seed = derived_seed(SETTINGS["seed"], "confirmation", step)
    for folder, choice in ((run.with_name("mirror"), "best"), (run, step)):
        assert (
            main(["eval", str(folder), f"--checkpoint={choice}", "--episodes=10", f"--seed={seed}", "--json"])
            == 0
        )
        result = json.loads(capsys.readouterr().out)
        assert (result["agent_steps"], result["mean_return"]) == (step, float(best["mean_return"]))
    assert main(["eval", str(run), "--episodes=1"]) == 0
    assert "step 400" in capsys.readouterr().out


@pytest.mark.extended
def test_a_periodic_policy_is_that_of_its_step_and_extending_keeps_the_same_history(run, tmp_path):
    short = train(tmp_path / "run", 200, mirror=tmp_path / "mirror")
    assert same_weights(load(short), load(run, checkpoint=200))
    exported = tf.saved_model.load(str(tf2rl_ports.export(run, tmp_path / "model", checkpoint="200")))
    seen = np.random.default_rng(0).normal(size=(20, 4)).astype(np.float32)
    np.testing.assert_array_equal(exported.act(seen), load(short).step(seen)[1])

    shutil.rmtree(short)
    train(short, 400, mirror=tmp_path / "mirror")
    for choice in (100, 300, 400):
        assert same_weights(load(short, checkpoint=choice), load(run, checkpoint=choice))
    files = [{path.name for path in (each / "policies").iterdir()} for each in (short, tmp_path / "mirror")]
    assert files[0] <= files[1] and len(files[1]) <= 4 + 3


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        (150, "It has: .*100, .*200, .*400"),
        ("worst", "best, last or a step"),
        (1.5, "not 1.5"),
        ("best:Pong", "best"),
    ],
)
def test_a_policy_that_is_not_there_is_refused(run, choice, message):
    with pytest.raises(BadInput, match=message):
        evaluate(run, checkpoint=choice)


def test_a_damaged_policy_is_refused(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    (copy / "policies" / best_policies(copy)[""].file).write_bytes(b"")
    with pytest.raises(BadInput, match="fails its checksum"):
        load(copy, checkpoint="best")


def test_each_checkpoint_keeps_the_best_of_its_own_past(tmp_path):
    logs, checkpoints = Logs(tmp_path, {}), Checkpoints(tmp_path)
    history, saved = History(tmp_path, logs, None, {}), {}
    for step, score in enumerate([1.0, 5.0, 5.0, np.nan, 7.0, 9.0]):
        history.offer(Kept(step, "", None, score, 1), dict)
        if step in (0, 3, 4):
            saved[step] = {"agent_steps": step, **logs.commit(), "policies": history.rows()}
            checkpoints.save(saved[step], {}, {})
            history.delete_surpassed()
    assert len(list((tmp_path / "policies").iterdir())) == 3
    for resumed_at, best in ((4, 4), (3, 1)):
        history = History(tmp_path, Logs(tmp_path, saved[resumed_at]), None, saved[resumed_at])
        assert read_kept(tmp_path, history.best[""])["agent_steps"] == best


def test_a_best_from_the_closing_evaluation_stays_until_it_is_beaten(tmp_path):
    logs, checkpoints = Logs(tmp_path, {}), Checkpoints(tmp_path)
    history = History(tmp_path, logs, None, {})
    saved = checkpoints.save({"agent_steps": 5, **logs.commit(), "policies": []}, {}, {}).progress
    history.offer(Kept(5, "", None, 218.0, 10), dict)
    history = History(tmp_path, Logs(tmp_path, saved, finished=True), None, saved)
    for step in (6, 7, 8):
        history.offer(Kept(step, "", None, 110.0, 10), dict)
        checkpoints.save({"agent_steps": step, "policies": history.rows()}, {}, {})
        history.delete_surpassed()
    assert read_kept(tmp_path, best_policies(tmp_path)[""])["agent_steps"] == 5


def test_scores_of_other_games_or_tasks_are_no_rivals(tmp_path):
    history = History(tmp_path, Logs(tmp_path, {}), None, {})
    for step, score, game, tasks in [(1, 1000.0, "A", ""), (2, 10.0, "B", "x"), (3, 5.0, "B", "y")]:
        history.offer(Kept(step, "", None, score, 1, game, tasks), dict)
    assert {game: kept.agent_steps for game, kept in best_policies(tmp_path).items()} == {"A": 1, "B": 3}


class Lottery(gym.Env):
    """One step, which pays 100 three times in ten, whatever the action."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), 100.0 * (self.np_random.random() < 0.3), True, False, {}


def test_one_lucky_episode_decides_neither_a_stop_nor_the_best(tmp_path):
    run = train(tmp_path, 400, env=Lottery, stop_at_return=90)
    assert ("1", "100.0") in [(row["episodes"], row["mean_return"]) for row in rows(run, "evals.csv")]
    best = best_policies(run)[""]
    assert (record(run)["agent_steps"], best.episodes) == (400, 10) and best.mean_return < 90


@pytest.mark.extended
def test_stop_at_return_ends_the_run_until_the_goal_is_raised(run, tmp_path):
    first = int(rows(run, "evals.csv")[0]["agent_steps"])
    for steps in (400, 400, 500):
        assert record(train(tmp_path, steps, stop_at_return=5))["agent_steps"] == first
    assert same_weights(load(train(tmp_path, 400, stop_at_return=1000)), load(run))
