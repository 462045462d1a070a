import shutil

import numpy as np
import pytest

import tf2rl_ports
from tests.all_ports.test_stored_runs import STORED
from tests.all_ports.tiny import PRESETS, tiny
from tests.support import record, rows, saved
from tf2rl_ports import BadInput, Callback, load
from tf2rl_ports.rl.named_weights import layer_of, named_weights
from tf2rl_ports.rl.seeds import derived_seed
from tf2rl_ports.training.saved import find_policy

FIRST_LAYER = {
    **dict.fromkeys(("dqn", "ddpg", "apex", "ppo", "sac", "td3"), "dense1"),
    **dict.fromkeys(("a3c", "paac"), "actor1"),
    **dict.fromkeys(("nav_a3c", "nav_dqn"), "siamese"),
    "mpi_pg": "trunk",
}


def values(model):
    return {name: weight.numpy() for name, weight in named_weights({"": model}).items()}


def same_layers(one, other):
    differing = {layer_of(name) for name in one if not np.array_equal(one[name], other.get(name))}
    return {layer_of(name) for name in one} - differing


class AtTheStart(Callback):
    """Copies the agent's networks before its first step, and ends the run there."""

    def on_start(self, run):
        names = ("model", "target", "critic", "target_actor", "target_critic")
        self.networks = {name: values(getattr(run.agent, name)) for name in names if hasattr(run.agent, name)}
        run.stop()


def started(port, source, out, *bindings, **options):
    start = AtTheStart()
    given = [*tiny(port), f"{port}.execution = 'eager'", *bindings]
    tf2rl_ports.train(PRESETS[port], out=out, init_from=source, bindings=given, callbacks=[start], **options)
    return start.networks


def test_another_game_takes_the_layers_that_fit_and_says_which(tmp_path, notices):
    networks = started("dqn", STORED / "dqn", tmp_path, "dqn.dueling = True", env="Acrobot-v1")
    assert same_layers(networks["model"], values(load(STORED / "dqn").model)) == {"dense2"}
    assert same_layers(networks["target"], networks["model"]) == {"dense1", "dense2", "pred", "value"}
    assert "Taken: dense2\n" in notices.text and "dense1 ([4, 4] there, [6, 4] here)" in notices.text
    assert "value (not in the source)" in notices.text
    started_from = record(tmp_path)["started_from"]
    assert (started_from["taken"], set(started_from["fresh"])) == (["dense2"], {"dense1", "pred", "value"})
    assert record(tmp_path)["agent_steps"] == 0


def test_a_frozen_layer_that_would_stay_random_is_refused(tmp_path):
    with pytest.raises(BadInput, match=r"frozen at random values: dense1 \(\[4, 4\] there"):
        started("dqn", STORED / "dqn", tmp_path, "dqn.frozen_layers = ['dense1']", env="Acrobot-v1")


def test_ddpg_takes_its_critic_from_a_checkpoint_but_finds_none_in_a_policy(tmp_path):
    networks = started("ddpg", STORED / "ddpg", tmp_path / "a")
    for name in ("critic", "target_critic"):
        for ours, theirs in zip(
            networks[name].values(), saved(STORED / "ddpg", "state")["agent"], strict=False
        ):
            np.testing.assert_array_equal(ours, theirs)
    assert len(same_layers(networks["target_actor"], values(load(STORED / "ddpg").model))) == 3
    started("ddpg", tmp_path / "a", tmp_path / "b", init_checkpoint="best")
    assert record(tmp_path / "b")["started_from"]["fresh"] == [
        "critic/dense1",
        "critic/dense2",
        "critic/pred",
    ]


@pytest.mark.parametrize(("source", "port"), [("a3c", "paac"), ("paac", "a3c")])
def test_a3c_and_paac_start_from_one_another(source, port, tmp_path):
    model = started(port, STORED / source, tmp_path)["model"]
    assert same_layers(model, values(load(STORED / source).model)) == {"actor1", "critic1", "policy", "value"}


def test_unnamed_layers_of_a_users_network_match_by_their_place(tmp_path):
    own = ["import tests.networks", "dqn.network = @own_network", "own_network.dropout = 0.1"]
    source = started("dqn", None, tmp_path / "seed7", *own, "block.units = 5", seed=1)["model"]
    model = started("dqn", tmp_path / "seed{seed}", tmp_path / "b", *own, "block.units = 5", seed=7)["model"]
    assert same_layers(model, source) == {"dense", "dense_1"}
    with pytest.raises(BadInput, match=r"No layer .* dense \(\[4, 5\] there, \[4, 6\] here\)"):
        started("dqn", tmp_path / "seed7", tmp_path / "c", *own, "block.units = 6")
    assert not (tmp_path / "c").exists()


def test_the_source_is_not_needed_afterwards_and_cannot_be_swapped(tmp_path):
    source, run = shutil.copytree(STORED / "dqn", tmp_path / "source"), tmp_path / "run"
    options = {"out": run, "bindings": [*tiny("dqn"), "dqn.execution = 'eager'"]}

    class Crash(Callback):
        def on_episode(self, run, episode):
            raise SystemExit

    with pytest.raises(SystemExit):
        tf2rl_ports.train("dqn/cartpole", init_from=source, callbacks=[Crash()], **options)
    shutil.rmtree(source)
    assert tf2rl_ports.train("dqn/cartpole", steps=5, init_from=source, **options).agent_steps == 5
    assert tf2rl_ports.train("dqn/cartpole", steps=10, **options).agent_steps == 10
    assert len(same_layers(values(load(run).model), values(load(STORED / "dqn").model))) == 3
    assert f"dqn.init_from = '{source}'" in (run / "config.gin").read_text()
    assert record(run)["started_from"]["source"] == str(source)
    with pytest.raises(BadInput, match="holds a run that started from"):
        tf2rl_ports.train("dqn/cartpole", steps=15, init_from=STORED / "dqn", **options)


@pytest.mark.parametrize(
    ("layers", "message"),
    [(["dens1"], "Did you mean dense1.*dense1, dense2, pred"), (["*"], "leaves no layer")],
)
def test_frozen_layers_must_exist_and_leave_something_to_learn(layers, message, tmp_path):
    with pytest.raises(BadInput, match=message):
        started("dqn", None, tmp_path, f"dqn.frozen_layers = {layers}")


@pytest.mark.parametrize(
    "port", [pytest.param(port, marks=() if port == "dqn" else pytest.mark.extended) for port in PRESETS]
)
def test_every_port_fine_tunes_with_a_frozen_layer_and_keeps_its_history(port, tmp_path):
    bindings = [*tiny(port), f"{port}.execution = 'plain'", f"{port}.frozen_layers = ['{FIRST_LAYER[port]}']"]
    # The goal is out of reach, but it makes every port evaluate on the way.
    options = {"init_from": STORED / port, "keep_policy_every": 50, "stop_at_return": 1e9, "steps": 120}
    run = tf2rl_ports.train(PRESETS[port], out=tmp_path, bindings=bindings, **options)
    source, tuned = values(load(STORED / port).model), values(load(run).model)
    unchanged = same_layers(tuned, source)
    assert FIRST_LAYER[port] in unchanged and len(unchanged) < len(set(map(layer_of, source)))
    assert tf2rl_ports.evaluate(run, 1, checkpoint=100).agent_steps >= 100

    scores = {}
    for row in rows(run, "evals.csv"):
        scores.setdefault(int(row["agent_steps"]), []).append(float(row["mean_return"]))
    step, episodes = find_policy(run, "best").agent_steps, int(row["episodes"])
    best = tf2rl_ports.evaluate(run, episodes, derived_seed(run.seed, "evaluation", step), checkpoint="best")
    assert (best.agent_steps, best.mean_return) == (step, pytest.approx(np.mean(scores[step])))
