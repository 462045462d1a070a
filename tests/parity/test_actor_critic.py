import gin
import gymnasium as gym
import keras
import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, Discrete

import tf2rl_ports
from tests.actor_critic.support import act_on, agent_for, trainer_for
from tests.environments import registered
from tests.parity.cases import cases, named_weights, tensor
from tests.support import bindings_for, settings_of
from tf2rl_ports.agents import ActorCritic, Rollout
from tf2rl_ports.envs.player import Player
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.ports.actor_critic.frames import origin_frame
from tf2rl_ports.ports.actor_critic.port import pixel_scaling
from tf2rl_ports.rl.seeds import derived_seed
from tf2rl_ports.training.registry import get_port

SWITCHES = {
    "average_norm_clip": ("clipping", "average_norm", "global_norm"),
    "pairwise_value_loss": ("value_loss", "pairwise", "elementwise"),
    "negative_final_lr": ("min_lr", None, 0),
    "catch_raw_pixels": ("pixel_range", None, [0, 1]),
}


def bindings_of(case, port, **overrides):
    """The vector's settings, with its switches turned into ours."""
    values = {name: value for name, value in case.settings.items() if name not in ("num_actions", "n_envs")}
    for switch, (setting, on, off) in SWITCHES.items():
        if switch in values:
            values[setting] = on if values.pop(switch) else off
    pipeline = {name: values.pop(name) for name in ["contrast_stretch"] if name in values}
    return bindings_for(port, **values | overrides) + bindings_for("origin_atari", **pipeline)


def trainer_of(case, port, **overrides):
    spaces = Spaces(Box(-1, 1, case.inputs["states"].shape[-3:]), Discrete(case.settings["num_actions"]))
    trainer = trainer_for(port, spaces, bindings_of(case, port, **overrides))
    variables = {name: each for name, each in named_weights(trainer.agent.model).items() if each.trainable}
    case.assign(variables)
    return trainer, variables


def act_and_update(agent, states, actions, returns):
    """Inputs are [E, T, ...]. The probabilities, the values and the loss from before the update."""
    logits, values = act_on(agent, states)
    loss = agent.update(Rollout(*map(np.concatenate, (states, actions, returns))))["loss"]
    return tf.nn.softmax(logits).numpy(), values, loss


def train_workers(case, execution, *inputs):
    """The first axis of the inputs, and of the results, is the worker."""
    trainer, variables = trainer_of(case, "a3c", n_threads=len(inputs[0]), execution=execution)
    agents, results = [worker.agent for worker in trainer.loop.workers], []
    for _ in range(case.updates):
        for agent in agents:
            agent.synchronize()
        results.append(
            [act_and_update(agent, *(each[[index]] for each in inputs)) for index, agent in enumerate(agents)]
        )
    policy, value, _ = zip(*results[0], strict=True)
    losses = np.array([[loss for *_, loss in of_workers] for of_workers in results])
    return np.concatenate(policy), np.concatenate(value), losses, variables


@cases(
    *("a3c_ff", "a3c_ff_elementwise", "a3c_ff_clipped", "a3c_ff_log_floor"),
    *("a3c_lpq", "a3c_lpq_manhattan", "a3c_glpq", "a3c_ss", "a3c_ww", "a3c_lws"),
)
def test_update(case, execution):
    inputs = [case.inputs[name][None] for name in ("states", "actions", "returns")]
    policy, value, losses, variables = train_workers(case, execution, *inputs)
    case.check({"policy": policy[0], "value": value[0], "loss": losses[:, 0]}, variables)


@cases("a3c_two_workers")
def test_stale_gradients(case, execution):
    inputs = map(case.inputs.get, ("states", "actions", "returns"))
    policy, value, losses, variables = train_workers(case, execution, *inputs)
    case.check({"policy": policy, "value": value, "loss": losses}, variables)


@cases("paac_update", "paac_update_elementwise")
def test_paac_update(case, execution):
    environments, t_max = case.inputs["actions"].shape
    trainer, variables = trainer_of(case, "paac", n_threads=environments, t_max=t_max, execution=execution)
    inputs = [case.inputs[name] for name in ("states", "actions", "returns")]
    results = [act_and_update(trainer.loop.agent, *inputs) for _ in range(case.updates)]
    policy, value, losses = zip(*results, strict=True)
    case.check({"policy": policy[0], "value": value[0], "loss": losses}, variables)


class BareWeights(keras.Layer):
    def __init__(self, shapes):
        super().__init__()
        self.named = {name: self.add_weight(shape, name=name) for name, shape in shapes.items()}

    def call(self, observations):
        return observations


@gin.configurable
def value_is_the_observation(observation_shape, actions, shapes=None):
    observation = keras.Input(observation_shape)
    logits = keras.layers.Dense(actions, trainable=not shapes)(observation)
    return keras.Model(observation, [logits, BareWeights(shapes or {})(observation)])


@cases("a3c_rmsprop")
def test_rmsprop(case, execution):
    shapes = {name: list(tensor(spec).shape) for name, spec in case.file["weights"].items()}
    network = ["a3c.network = @value_is_the_observation", f"value_is_the_observation.shapes = {shapes}"]
    bindings = bindings_of(case, "a3c", lr=1, execution=execution) + network
    agent = agent_for("a3c", Spaces(Box(-1, 1, (1,)), Discrete(2)), bindings)
    variables = {weight.name: weight for weight in agent.model.trainable_variables}
    case.assign(variables)

    def apply(gradients, rate):
        agent.apply(gradients, agent.optimizer, rate)

    for update in range(case.updates):
        agent.execute(apply, [case.inputs[name][update] for name in variables], case.settings["lr"][update])
    slots = zip(variables, agent.optimizer.mean_squares, strict=True)
    case.check({f"mean_square/{name}": slot.numpy() for name, slot in slots}, variables)


@cases("a3c_lr_schedule")
def test_learning_rate(case):
    settings = settings_of("a3c/origin", bindings_of(case, "a3c"))
    case.check({"lr": [settings.learning_rate_at(T - 1) for T in case.inputs["T"].tolist()]})


class Scripted(gym.Env):
    """Plays the row of each input that its seed selects. An observation is the value of its state."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Discrete(2)

    def __init__(self, inputs):
        self.inputs, self.row, self.time = {name: np.atleast_2d(rows) for name, rows in inputs.items()}, 0, 0

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            seeds = [derived_seed(0, "environment", row) for row in range(len(self.inputs["done"]))]
            self.row, self.time = seeds.index(seed) if seed in seeds else 0, 0
        return self.inputs["values"][self.row, [self.time]], {}

    def step(self, action):
        reward, done = (self.inputs[name][self.row, self.time] for name in ("rewards", "done"))
        self.time += 1
        return self.inputs["values"][self.row, [self.time]], reward, done, False, {}


def train_scripted(case, port, execution, folder, monkeypatch, **options):
    """The run, and each update's returns, advantages and learning rate."""
    notes, update = [], ActorCritic.update

    def noted(agent, batch):
        metrics = update(agent, batch)
        notes.append((batch.returns, agent.latest["advantage"], agent.learning_rate))
        return metrics

    monkeypatch.setattr(ActorCritic, "update", noted)
    bindings = bindings_of(case, port, eval_episodes=0, execution=execution)
    bindings.append(f"{port}.network = @value_is_the_observation")
    env = registered(Scripted, inputs=case.inputs)
    run = tf2rl_ports.train(f"{port}/origin", out=folder, seed=0, env=env, bindings=bindings, **options)
    return run, *zip(*notes, strict=True)


@cases("a3c_returns")
def test_returns(case, execution, tmp_path, monkeypatch):
    run, returns, advantages, rates = train_scripted(case, "a3c", execution, tmp_path, monkeypatch, workers=1)
    case.check(
        {
            "segment_lengths": [len(segment) for segment in returns],
            "returns": np.concatenate(returns),
            "advantages": np.concatenate(advantages),
            "lr": rates,
            "final_T": run.agent_steps + 1,
        }
    )


@cases("paac_returns")
def test_paac_returns(case, execution, tmp_path, monkeypatch):
    count = case.settings["n_envs"]
    _, returns, advantages, _ = train_scripted(
        case, "paac", execution, tmp_path, monkeypatch, workers=count, steps=1
    )
    case.check({"returns": returns[0].reshape(count, -1), "advantages": advantages[0].reshape(count, -1)})


def as_the_network_sees(settings, pixels):
    return pixel_scaling(settings)(pixels).numpy().astype(np.float64)


def probe(settings, observation):
    return np.sum(
        as_the_network_sees(settings, observation)
        * np.random.RandomState(0).standard_normal(observation.shape)
    )


@cases("a3c_preprocess")
def test_frame(case):
    settings, actual = settings_of("a3c/origin", bindings_of(case, "a3c")), {}
    for name, screen in case.inputs.items():
        frame = origin_frame(screen, (settings.im_h, settings.im_w), **settings.atari.arguments)
        frame, places = as_the_network_sees(settings, frame), [0, 1, 27, 55, 83]
        actual[f"{name}/stats"] = [frame.mean(), frame.std(), frame.min(), frame.max()]
        actual[f"{name}/grid"] = frame[np.ix_(places, places)]
    case.check(actual)


@cases("a3c_atari")
def test_atari(case):
    actual = {}
    for game, actions in case.inputs.items():
        settings = settings_of("a3c/origin", bindings_of(case, "a3c", env=game))
        player = Player(get_port("a3c").make_env(settings), seed=0)
        player.reset()
        rewards, ends, probes = [], [], [probe(settings, player.observation)]
        for step, action in enumerate(actions):
            _, reward, terminated, truncated = player.step(action)
            rewards += [[step, reward]] * (reward != 0)
            if terminated or truncated:
                ends.append(step)
                player.reset()
            if step % 60 == 59:
                probes.append(probe(settings, player.observation))
        found = {"num_actions": player.spaces.action_size, "rewards": rewards, "ends": ends, "probe": probes}
        actual |= {f"{game}/{key}": value for key, value in found.items()}
    case.check(actual)


class Draws:
    def __init__(self, numbers):
        self.numbers = iter(numbers)

    def integers(self, low, high):
        number = next(self.numbers)
        assert low <= number < high
        return number


@cases("a3c_catch")
def test_catch(case):
    settings = settings_of("a3c/catch", bindings_of(case, "a3c"))
    env = get_port("a3c").make_env(settings)
    env.unwrapped.np_random = Draws(case.inputs["starts"].ravel())
    actual = {"rewards": [], "done": [], "newest_frame_sum": [], "probe": []}
    for actions in case.inputs["actions"]:
        first = env.reset()[0]
        observations, rewards, done, _, _ = zip(*map(env.step, actions), strict=True)
        actual["rewards"].append(rewards)
        actual["done"].append(done)
        seen = [first, *observations]
        actual["newest_frame_sum"].append(
            [as_the_network_sees(settings, each)[..., -1].sum() for each in seen]
        )
        actual["probe"].append([probe(settings, each) for each in seen])
    case.check(actual)
