import shutil

import numpy as np
import pytest
import tensorflow as tf

import tf2rl_ports
from tests.all_ports.tiny import tiny
from tests.reuse.support import restored
from tests.reuse.tf1_files import EagerModel, dense, dense_shapes, random_weights, relu, v1
from tests.support import record
from tf2rl_ports import BadInput, import_checkpoint
from tf2rl_ports.cli.main import main
from tf2rl_ports.rl.named_weights import named_weights

CARTPOLE = dense_shapes(dense1=(4, 16), dense2=(16, 16), dense3=(16, 16), pred=(16, 2))
OBSERVATIONS = np.random.default_rng(0).uniform(-1, 1, (5, 4)).astype(np.float32)
EAGER = ["dqn.execution = 'eager'", "dqn.hot_start = 10", "dqn.momentum = 0.5"]


def assert_same_next_update(old, optimizer, variables, rate, prefix=""):
    """The original's optimizer and ours take one more step on the same gradients."""
    gradients = old.update(seed=9)
    ours = [variables[prefix + name].value for name in gradients]
    optimizer.apply([tf.constant(each) for each in gradients.values()], rate, ours)
    for name, variable in zip(gradients, ours, strict=True):
        np.testing.assert_allclose(variable, old.weights[name], atol=1e-6)


def old_dqn(folder, shapes=CARTPOLE, saves=1):
    old = EagerModel(folder, random_weights(shapes), v1.train.RMSPropOptimizer(0.01, 0.95, 0.5, 1e-5), 320)
    for seed in range(saves):
        old.update(seed)
        old.save()
    return old


def test_dqn_keeps_its_outputs_step_and_optimizer_and_trains_on(tmp_path, capsys):
    old, run = old_dqn(tmp_path / "first place", saves=11), tmp_path / "run"
    moved = (tmp_path / "first place").rename(tmp_path / "old [v2]*")
    assert (
        main(["import", "dqn/cartpole", str(moved), "--out", str(run), *(f"-p={each}" for each in EAGER)])
        == 0
    )
    assert "step 320" in capsys.readouterr().out
    assert (record(run)["status"], record(run)["started_from"]["source"]) == (
        "imported",
        str(moved / "ckpt-11"),
    )
    shutil.rmtree(moved)

    q = OBSERVATIONS
    for layer in ("dense1", "dense2", "dense3"):
        q = relu(dense(q, old.weights, layer))
    q, agent = dense(q, old.weights, "pred"), restored(run, "dqn/cartpole", EAGER).agent
    for network in (tf2rl_ports.load(run).model, agent.target):
        np.testing.assert_allclose(network(OBSERVATIONS), q, atol=1e-5)
    assert_same_next_update(old, agent.optimizer, named_weights({"": agent.model}), 0.01)

    after = tf2rl_ports.train("dqn/cartpole", out=run, steps=325, bindings=EAGER)
    assert (after.agent_steps, after.updates) == (325, 5)
    assert f"dqn.init_from = 'tf1:{moved}'" in (run / "config.gin").read_text()
    with pytest.raises(BadInput, match="already holds a run"):
        import_checkpoint("dqn/cartpole", moved, run)


@pytest.mark.parametrize("name", ["ckpt-1", "ckpt-1.index", "ckpt-1.data-00000-of-00001"])
def test_a_prefix_or_one_of_its_files_chooses_an_older_checkpoint(name, tmp_path):
    old_dqn(tmp_path, saves=2)
    run = import_checkpoint("dqn/cartpole", tmp_path / name, tmp_path / "run", bindings=EAGER)
    assert record(run)["started_from"]["source"] == str(tmp_path / "ckpt-1")


@pytest.mark.parametrize(
    ("shapes", "target", "bindings", "message"),
    [
        (
            CARTPOLE | dense_shapes(dense4=(16, 16)),
            "dqn/cartpole",
            [],
            "would lose dense4/bias, dense4/kernel",
        ),
        (CARTPOLE, "dqn/cartpole", ["dqn.dueling = True"], "lacks value/kernel"),
        (
            CARTPOLE,
            "dqn/cartpole",
            ["dqn.env_name = 'Acrobot-v1'"],
            r"dense1/kernel is \[4, 16\] there and \[6, 16\]",
        ),
        (CARTPOLE, "dqn/cartpole", ["dqn.observation_scale = 0.1"], "dqn.observation_scale = None"),
        (CARTPOLE, "dqn/cartpole", ["dqn.normalize_observations = True"], "observations = False"),
        (CARTPOLE, "dqn/cartpole_episodic", [], "dqn.q_activation = 'linear'"),
        (CARTPOLE, "a3c/catch", [], "not a checkpoint of deeprl's A3C. It holds .*model/dense1"),
        (CARTPOLE, "ddpg/pendulum", [], "two folders, actor and critic"),
        (CARTPOLE, "mpi_pg/cartpole", [], "never wrote one"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(shapes, target, bindings, message, tmp_path):
    old_dqn(tmp_path / "old", shapes)
    with pytest.raises(BadInput, match=message):
        plain = f"{target.partition('/')[0]}.execution = 'eager'"
        import_checkpoint(target, tmp_path / "old", tmp_path / "run", bindings=[*bindings, plain])
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("damage", ["short", "flipped", "no shard", "index", "nothing"])
def test_damaged_files_are_refused(damage, tmp_path):
    old_dqn(tmp_path / "old")
    shard = tmp_path / "old" / "ckpt-1.data-00000-of-00001"
    data = shard.read_bytes()
    {
        "short": lambda: shard.write_bytes(data[:100]),
        "flipped": lambda: shard.write_bytes(bytes(byte ^ 1 for byte in data)),
        "no shard": shard.unlink,
        "index": lambda: shard.with_suffix(".index").write_text("version https://git-lfs"),
        "nothing": shard.with_suffix(".index").unlink,
    }[damage]()
    with pytest.raises(BadInput, match=r"damaged or incomplete|holds no TF1 checkpoint"):
        import_checkpoint("dqn/cartpole", tmp_path / "old", tmp_path / "run")


@pytest.mark.parametrize("normalised", [False, True])
def test_ddpg_takes_both_networks_and_folds_a_batch_normalisation(normalised, tmp_path):
    norm = {
        f"batch2/{name}": (4,) for name in ("gamma", "beta", "moving_mean", "moving_variance") if normalised
    }
    olds = {}
    for seed, (name, rows) in enumerate({"actor": 4, "critic": 5}.items()):
        values = random_weights(dense_shapes(dense1=(3, 4), dense2=(rows, 4), pred=(4, 1)) | norm, seed)
        values = {key: np.abs(value) if "variance" in key else value for key, value in values.items()}
        olds[name] = old = EagerModel(tmp_path / name, values, v1.train.AdamOptimizer(0.01), 200)
        for update in range(2 + seed):
            old.update(update)
        old.save()
    bindings = [*tiny("ddpg"), "ddpg.execution = 'eager'"]
    source = tmp_path / "critic" / "ckpt-1" if normalised else tmp_path
    run = import_checkpoint("ddpg/pendulum", source, tmp_path / "run", bindings=bindings)
    agent = restored(run, "ddpg/pendulum", bindings).agent

    def forward(w, *action):
        hidden = relu(dense(np.hstack([relu(dense(seen, w, "dense1")), *action]), w, "dense2"))
        if normalised:
            hidden = (hidden - w["batch2/moving_mean"]) / np.sqrt(w["batch2/moving_variance"] + 1e-3)
            hidden = hidden * w["batch2/gamma"] + w["batch2/beta"]
        return dense(hidden, w, "pred")

    seen, action = OBSERVATIONS[:, :3], OBSERVATIONS[:, 3:]
    for actor, critic in ((agent.model, agent.critic), (agent.target_actor, agent.target_critic)):
        np.testing.assert_allclose(actor(seen), np.tanh(forward(olds["actor"].weights)), atol=1e-5)
        np.testing.assert_allclose(critic([seen, action]), forward(olds["critic"].weights, action), atol=1e-5)
    if not normalised:
        variables = named_weights(agent.holdings.trained_networks())
        assert_same_next_update(olds["actor"], agent.optimizer, variables, 0.01)
        assert_same_next_update(olds["critic"], agent.critic_optimizer, variables, 0.01, "critic/")
