"""The public agents, and the fast path against the plain one."""

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf

import tf2rl_ports
from tests.navigation.scenes import SMALL_ROOM
from tests.support import bindings_for, record, rows, saved, tags, trainer_of
from tf2rl_ports.agents import NavA3C, NavDQN
from tf2rl_ports.errors import BadInput
from tf2rl_ports.ports.navigation.env import NavigationEnv
from tf2rl_ports.ports.navigation.factored import Factored
from tf2rl_ports.ports.navigation.networks import Network
from tf2rl_ports.rl.named_weights import layer_of, named_weights
from tf2rl_ports.rl.optimizers import KerasOptimizer

TINY = {"trunk_width": 8, "head_width": 8, "history_length": 2, "longest_episode": 7, "rollout_length": 4}
ONE_SCENE = {**TINY, "scene_dir": str(SMALL_ROOM.parent), "tasks": {"small_room": [13]}, "threads": 1}


@pytest.fixture(scope="module")
def two_scenes(tmp_path_factory):
    tasks = {"room_3x1_seed2": [1], "room_2x2_seed1": [3]}
    return {**TINY, "scene_dir": str(tmp_path_factory.mktemp("scenes")), "tasks": tasks, "threads": 1}


def after_cycles(preset, devices=1, **values):
    """The change of each weight, and each update's metrics."""
    loop = trainer_of(preset, devices=devices, **values).loop
    assert isinstance(loop.workers[0].update.__self__, Factored) == (values["execution"] == "fast")
    before, metrics = weights_in(loop.agent.model), []
    for worker in list(loop.workers) * 4:
        cycle = worker.cycle(0)
        metrics += cycle.metrics
        if cycle.episode_is_over:
            worker.player.reset()
    return {name: new - before[name] for name, new in weights_in(loop.agent.model).items()}, metrics


def weights_in(model):
    return {name: weight.numpy() for name, weight in named_weights({"": model}).items()}


@pytest.mark.parametrize(
    ("preset", "values", "devices"),
    [
        ("nav_a3c/rooms_corrected", {"clip_norm": 0.3, "frozen_layers": ["fusion", "value_1"]}, 1),
        pytest.param("nav_a3c/rooms", {}, 2, marks=pytest.mark.extended),
        pytest.param(
            *("nav_dqn/rooms_corrected", {"batch_size": 16, "target_sync_period": 6, "clip_norm": 0.3}, 2),
            marks=pytest.mark.extended,
        ),
        pytest.param(
            *("nav_dqn/rooms", {"batch_size": 2, "memory_size": 5, "target_sync_period": 7}, 1),
            marks=pytest.mark.extended,
        ),
    ],
)
def test_fast_equals_plain(preset, values, devices, two_scenes):
    """Over short and whole rollouts, collisions, two heads, clipping, frozen layers and syncs."""
    values = {**two_scenes, **values, "lr_low": 2e-3, "lr_high": 2e-3}
    fast, fast_metrics = after_cycles(preset, devices, execution="fast", **values)
    plain, plain_metrics = after_cycles(preset, execution="eager", **values)
    for name, change in plain.items():
        assert change.any() == (layer_of(name) not in values.get("frozen_layers", ()))
        assert np.linalg.norm(fast[name] - change) <= 2e-3 * np.linalg.norm(change)
    for ours, theirs in zip(fast_metrics, plain_metrics, strict=True):
        assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-5)


def test_a_warm_start_deals_heads_by_scene_name_and_trains_only_the_new_head(two_scenes, tmp_path):
    """The scene that both runs have is the first head of one, and the second of the other."""

    def train(name, **values):
        values = {**two_scenes, "batch_size": 2, "eval_episodes": 0, "execution": "eager", **values}
        bindings = bindings_for("nav_dqn", **values)
        run = tf2rl_ports.train("nav_dqn/rooms_corrected", out=tmp_path / name, steps=12, bindings=bindings)
        return weights_in(tf2rl_ports.load(run).model)

    old = train("old", seed=1)
    tasks, frozen = {"room_1x2_seed0": [1], "room_2x2_seed1": [3]}, ["siamese", "fusion", "*_1"]
    new = train("new", tasks=tasks, init_from=str(tmp_path / "old"), frozen_layers=frozen)
    assert record(tmp_path / "new")["started_from"]["fresh"] == ["hidden_0", "q_0"]
    for name, weight in new.items():
        assert "_0" in name or (weight == old[name.replace("_1", "_0")]).all()
    target = saved(tmp_path / "new", "state")["loop"]["workers"][0]["agent"]["added"]["target"]
    assert (target[0] == old["siamese/kernel"]).all() and (target[-1] != new["q_0/bias"]).any()


@pytest.mark.parametrize("execution", ["eager", pytest.param("fast", marks=pytest.mark.extended)])
def test_a_worker_keeps_its_weights_until_its_next_cycle(execution, two_scenes):
    one, other = trainer_of("nav_a3c/rooms_corrected", execution=execution, **two_scenes).loop.workers
    one.agent.synchronize()
    before = [weight.numpy() for weight in one.agent.private_weights]
    logits = one.agent.outputs(one.player.observation)
    other.cycle(0)
    np.testing.assert_equal([weight.numpy() for weight in one.agent.private_weights], before)
    assert (one.agent.outputs(one.player.observation) == logits).all()
    one.agent.synchronize()
    assert (one.agent.outputs(one.player.observation) != logits).any()


class Tempered(NavA3C):
    """Has a penalty, a learnt variable, a Keras optimizer, a metric, a list and an action rule of its own."""

    def __init__(self, model, optimizer, **options):
        model.fusion.kernel.regularizer = keras.regularizers.L2(10.0)
        self.offset, self.actions = keras.Variable(0.0), []
        super().__init__(model, optimizer, **options)
        variables = [*model.trainable_variables, self.offset]
        self.optimizer = KerasOptimizer(keras.optimizers.Adam(), variables, follows_rate=True)

    def loss(self, batch):
        losses, metrics = super().loss(batch)
        return losses + tf.square(self.offset - 1), {**metrics, "mine/offset": tf.identity(self.offset)}

    def act(self, observation, rng=None):
        self.actions.append(int(self.rng.integers(2)) + 1)
        return self.actions[-1]


@pytest.mark.extended
def test_what_a_subclass_trains_is_shared_and_its_other_attributes_are_each_workers(two_scenes, tmp_path):
    class Noting(tf2rl_ports.Callback):
        def on_evaluation(self, run, evaluation):
            self.walks = evaluation.walks

    values = {**two_scenes, "eval_episodes": 1, "eval_max_steps": 5, "lr_low": 0.01, "lr_high": 0.01}
    bindings, noting = bindings_for("nav_a3c", **values, execution="plain"), Noting()
    options = {"out": tmp_path, "steps": 70, "bindings": bindings, "agent": Tempered, "callbacks": [noting]}
    run = tf2rl_ports.train("nav_a3c/rooms_corrected", **options)
    assert tags(run)["mine/offset"][-1][1] > 0.05
    fresh = tf2rl_ports.make_agent("nav_a3c/rooms_corrected", bindings=bindings).model
    assert np.abs(saved(run)["weights"][2]).mean() < 0.5 * np.abs(fresh.fusion.kernel).mean()

    workers = saved(run, "state")["loop"]["workers"]
    one, other = (each["agent"]["attributes"]["actions"]["items"] for each in workers)
    assert len(one) + len(other) == run.agent_steps and one[:20] != other[:20]
    # It only turns, so it stays in one cell, whose four states are numbered in a row.
    assert len(rows(run, "evals.csv")) == 2
    assert all(len({state // 4 for state in walk.states}) == 1 for walk in noting.walks)


@pytest.mark.extended
def test_threads_share_a_keras_optimizer_from_gin(tmp_path):
    bindings = [*bindings_for("nav_dqn", **ONE_SCENE, batch_size=2), "nav_dqn.optimizer = @keras_optimizer"]
    run = tf2rl_ports.train("nav_dqn/rooms", out=tmp_path, steps=40, workers=2, bindings=bindings)
    iterations, learning_rate, *_ = saved(tmp_path, "state")["agent"]["training_variables"]
    assert (iterations, learning_rate) == (run.updates, pytest.approx(7e-4, rel=0.01))
    assert {"loss", "td_loss", "td_target", "q"} < set(tags(tmp_path))


def test_eager_shows_values_and_marks_only_the_minimised_pass_as_training(monkeypatch, capsys):
    class Printing(NavDQN):
        def loss(self, batch):
            print(batch.reward.numpy().shape)
            return super().loss(batch)

    passes, call = [], Network.call

    def noted(self, observation, training=False):
        passes.append((len(observation["history"]), bool(training)))
        return call(self, observation)

    monkeypatch.setattr(Network, "call", noted)
    bindings = bindings_for("nav_dqn", **ONE_SCENE, execution="eager")
    agent = tf2rl_ports.make_agent("nav_dqn/rooms_corrected", bindings=bindings, agent=Printing)
    agent.act((batch := transitions(3)).observation[0])
    agent.update(batch)
    assert (capsys.readouterr().out, passes) == ("(3,)\n", [(1, False), (3, False), (3, True)])


def transitions(rows):
    env = NavigationEnv(SMALL_ROOM, 13, history_length=2)
    seen = [env.reset(seed=0)[0], *(env.step(1)[0] for _ in range(rows))]
    return tf2rl_ports.Transitions(seen[:-1], [1] * rows, [1.0] * rows, seen[1:], [0.0] * rows)


def test_agents_are_built_by_hand_from_any_keras_model():
    inputs = {name: keras.Input((2048, 2), name=name) for name in ("history", "target")}
    both = keras.layers.Flatten()(keras.layers.Concatenate()(list(inputs.values())))
    four, one = (keras.layers.Dense(units, kernel_initializer="zeros")(both) for units in (4, 1))
    batch, options = transitions(2), {"execution": "eager"}

    actor_critic = NavA3C(keras.Model(inputs, [four, one]), keras.optimizers.SGD(1e-5), **options)
    metrics = actor_critic.update((batch.observation, batch.action, [2.0, 2.0]))
    assert metrics["loss"] == pytest.approx(2 * (2 * np.log(4) - 0.01 * np.log(4) + 1))
    assert actor_critic.act(batch.observation[0]) == 1

    q_learner = NavDQN(keras.Model(inputs, four), keras.optimizers.SGD(1e-5), **options)
    state = q_learner.state()
    first, second = (q_learner.update(batch)["loss"] for _ in range(2))
    q_learner.restore(state)
    assert second < first == q_learner.update(batch)["loss"]
    with pytest.raises(ValueError, match="one row for each step"):
        q_learner.update(batch._replace(reward=[1.0]))


def test_a_presets_network_can_be_cloned_for_a_target():
    model = tf2rl_ports.make_agent("nav_dqn/rooms", bindings=bindings_for("nav_dqn", **TINY)).model
    target = NavDQN(model, keras.optimizers.Adam()).target
    assert target is not model and len(target.heads) == 2
    assert all((a == b).all() for a, b in zip(target.get_weights(), model.get_weights(), strict=True))


@pytest.mark.parametrize(
    ("env", "message"),
    [(gym.make("CartPole-v1"), "a history and a target"), (NavigationEnv(SMALL_ROOM, 13), "need a `scene`")],
)
def test_make_agent_refuses_an_environment_that_does_not_suit(env, message):
    with pytest.raises(BadInput, match=message):
        tf2rl_ports.make_agent("nav_a3c/rooms", env)
