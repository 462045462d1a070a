import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from tests.apex.stand_ins import RecordingConnection
from tests.parity.cases import cases, named_weights
from tests.support import bindings_for, settings_of, trainer_of
from tf2rl_ports.compute.devices import Devices
from tf2rl_ports.envs.score import Scored
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.ports.apex import stages
from tf2rl_ports.ports.apex.actor import Actor
from tf2rl_ports.ports.apex.games import actors_env
from tf2rl_ports.ports.apex.loop import Learner
from tf2rl_ports.ports.apex.messages import Delivery
from tf2rl_ports.ports.apex.port import ApexPort
from tf2rl_ports.ports.apex.transitions import Step, fold
from tf2rl_ports.rl.packing import Packer
from tf2rl_ports.rl.prioritised_replay import Sample
from tf2rl_ports.training.contract import Plan

SMALL = {"conv_filters": [2, 2, 2], "head_units": [], "previous_action_units": []}


class OneBatch:
    """A replay that always gives the rows that were added, and keeps the errors that it is told."""

    added = 0

    def __init__(self, importance):
        self.importance, self.errors = importance, []

    def add(self, rows, errors):
        self.rows = rows
        self.errors.append(errors)

    def sample(self, batch_size, rng):
        return Sample(None, self.rows, self.importance)

    def reprioritise(self, slots, errors, added=None):
        self.errors.append(errors)


@cases("apex_update", "apex_update_clipped")
def test_update(case, execution):
    values, inputs = dict(case.settings), case.inputs
    adam = bindings_for(
        "adam", **{name: values.pop(f"adam_{name}") for name in ("beta1", "beta2", "epsilon")}
    )
    rows, *shape = inputs["state"].shape
    settings = settings_of(
        "apex/breakout", adam, batch_size=rows, trajectory=rows, execution=execution, **values
    )
    agent = ApexPort().make_agent(
        settings, Spaces(Box(0, 255, shape, np.uint8), Discrete(settings.num_actions)), Devices()
    )
    variables = named_weights(agent.model, "online/") | named_weights(agent.target, "target/")
    case.assign(variables)

    packer = Packer(agent.spaces.observation)
    columns = (inputs[name] for name in ("previous_action", "action", "reward", "done"))
    steps = map(Step, map(packer.pack, inputs["state"]), *columns, map(packer.pack, inputs["next_state"]))
    learner = Learner(settings, Plan(agent.spaces, {}, None, settings.replay_capacity), agent, None)
    replay = learner.replay = OneBatch(inputs["is_weight"])
    sent = fold([(step,) for step in steps], settings.discount_factor, settings.clips_rewards)
    learner.store(Delivery(sent, None, rows, []))
    batch = agent.prepare(sent.batch(packer, inputs["is_weight"]))
    all_q = (
        agent.model(batch.observation),
        agent.model(batch.next_observation),
        agent.target(batch.next_observation),
    )
    actual = dict(zip(("q", "next_q_online", "next_q_target"), all_q, strict=True))
    actual["loss"] = [learner.update()["loss"] for _ in range(case.updates)]
    actual["abs_td"], *actual["update_abs_td"] = replay.errors
    case.check(actual, variables)


class Drawn:
    def __init__(self, numbers):
        self.random = lambda count: numbers[:count]


@cases("apex_replay")
def test_replay(case):
    values, inputs, actual = dict(case.settings), case.inputs, {}
    values["replay_capacity"] = values.pop("capacity")
    learner = trainer_of(
        "apex/origin", env="CartPole-v1", head_units=[], previous_action_units=None, **values
    ).loop
    replay, types = learner.replay, learner.types
    for turn in ("first", "second"):
        errors, numbers = inputs[f"{turn}_errors"], inputs[f"{turn}_u"]
        replay.add({name: np.zeros((len(errors), *shape)) for name, (shape, _) in types.items()}, errors)
        actual[f"{turn}_priorities"] = replay.tree.priorities.copy()
        slots, _, weights = replay.sample(len(numbers), Drawn(numbers))
        actual |= {f"{turn}_slots": slots, f"{turn}_weights": weights, f"{turn}_beta": replay.beta}
        if turn == "first":
            replay.reprioritise(slots, inputs["new_errors"])
    betas = {1: actual["first_beta"], 2: actual["second_beta"]}
    for count in range(3, inputs["sample_counts"].max() + 1):
        replay.sample(1, Drawn(np.zeros(1)))
        betas[count] = replay.beta
    case.check({**actual, "beta_at_counts": [betas[count] for count in inputs["sample_counts"]]})


class ScriptedEmulator(gym.Env):
    """Stands where the emulator does. Without a script it shows `screens` in turn, and never ends."""

    observation_space = Box(0, 255, (210, 160, 3), np.uint8)

    def __init__(self, actions, script=None, screens=None):
        self.action_space, self.script, self.screens = Discrete(actions), script, screens
        self.received = []

    def get_action_meanings(self):
        return ["NOOP", "NOOP" if self.script else "FIRE", "RIGHT", "LEFT"]

    def reset(self, *, seed=None, options=None):
        return self.screen(), {"lives": 99}

    def step(self, action):
        self.received.append(action)
        names, now = ("reward", "game_over", "lives"), len(self.received) - 1
        reward, over, lives = (self.script[name][now] for name in names) if self.script else (0, False, 5)
        return self.screen(), reward, over, False, {"lives": lives}

    def screen(self):
        return np.zeros(self.observation_space.shape, np.uint8) if self.script else next(self.screens)


@cases("apex_actor")
def test_actor(case, execution, monkeypatch):
    values, script = dict(case.settings), case.inputs
    bindings = [
        *bindings_for("origins_atari", initial_lives=values.pop("initial_lives")),
        *bindings_for("episodic_epsilon", rate=values.pop("epsilon_rate")),
    ]
    settings = settings_of("apex/breakout", bindings, execution=execution, **SMALL, **values)
    game, epsilons = ScriptedEmulator(values["available_action"], script), []
    monkeypatch.setattr(stages, "emulator", lambda *name, **options: Scored(game))

    def choose(q_values, epsilon, rng):
        epsilons.append(epsilon)
        return script["action"][len(game.received)]

    def scripted_q(observation):
        now, q = len(game.received) % len(script["action"]), np.full(settings.num_actions, 99.0)
        q[script["action"][now]] = script["chosen_q"][now]
        return q

    monkeypatch.setattr("tf2rl_ports.ports.apex.actor.epsilon_greedy", choose)
    learner = RecordingConnection(clock=lambda: len(game.received))
    env = actors_env(settings, 0, settings.num_actions)
    agent = ApexPort().make_agent(settings, Spaces.of(env), Devices())
    agent.outputs = scripted_q
    actor = Actor(settings, 0, [env], agent, learner)
    for _ in script["action"]:
        actor.step()
    stored = Step(*zip(*(window[0] for window in actor.envs[0].sender.ring), strict=True))
    sent = [report for delivery in learner.deliveries for report in delivery.reports]
    reports = sent + actor.envs[0].unsent_reports
    tags = [report.tags() for report in reports]
    case.check(
        {
            "env_action": game.received,
            "previous_action": stored.previous_action,
            "stored_action": stored.action,
            "stored_reward": stored.reward,
            "stored_done": stored.terminal,
            "epsilon": epsilons,
            "sync_before_steps": [steps + 1 for steps in learner.copied_at],
            "push_after_steps": learner.pushed_at,
            **{tag: [game[tag] for game in tags] for tag in case.file["expected"] if tag.startswith("data/")},
        }
    )


@cases("apex_frames")
def test_frames(case, monkeypatch):
    inputs = case.inputs
    game = ScriptedEmulator(4, screens=iter(inputs["frames"]))
    game.observation_space = Box(0, 255, inputs["frames"].shape[1:], np.uint8)
    monkeypatch.setattr(stages, "emulator", lambda *name, **options: Scored(game))
    bindings = bindings_for("origins_atari", stacked_frames=case.settings["stack"])
    env = actors_env(settings_of("apex/breakout", bindings), 0, 4)
    shown, reset_actions = [env.reset()[0]], list(game.received)
    shown += [env.step(0)[0] for _ in inputs["frames"][1 + len(reset_actions) :]]
    case.check(
        {
            "reset_actions": reset_actions,
            "mean": np.mean(shown, axis=(1, 2)),
            "pixels": np.array(shown)[:, inputs["rows"], inputs["cols"]],
        }
    )


@cases("apex_breakout_episode")
def test_breakout_episode(case):
    # Without the penalty for lost lives, the rewards are the game's.
    settings = settings_of(
        "apex/breakout", ["origins_atari.life_change_reward = None"], env=case.settings["game"]
    )
    env = settings.atari(settings.env[0])
    options = env.unwrapped.protocol()["emulator"]
    assert all(options[name] == case.settings[name] for name in ("frameskip", "repeat_action_probability"))
    observation, info = env.reset(seed=0)
    events, means, lives = [], [observation.mean(axis=(0, 1))], info["lives"]
    for step, action in enumerate(case.inputs["actions"], start=1):
        observation, reward, terminated, truncated, info = env.step(action)
        if reward or info["lives"] != lives:
            events.append([step, reward, lives := info["lives"]])
        if step % 20 == 0:
            means.append(observation.mean(axis=(0, 1)))
        if terminated or truncated:
            break
    case.check({"steps": step, "events": events, "mean": means})
