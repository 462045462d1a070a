"""Scripted environments and choices drive the workers that training uses, built from the original presets."""

from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np
import pytest

from tests.parity.cases import cases
from tests.support import settings_of
from tf2rl_ports.agents.nav_a3c import NavA3C
from tf2rl_ports.agents.nav_dqn import NavDQN
from tf2rl_ports.compute.devices import Devices
from tf2rl_ports.ports.navigation.factored import Factored
from tf2rl_ports.ports.navigation.port import NavA3CPort, NavDQNPort
from tf2rl_ports.ports.navigation.scenes.scene import Scene
from tf2rl_ports.ports.navigation.tasks import Task, load_tasks, make_task_env


@pytest.fixture(autouse=True)
def _with_details(monkeypatch):
    monkeypatch.setattr(NavA3C, "details", ("return", "advantage"))
    monkeypatch.setattr(NavDQN, "details", ("td_target", "td_loss"))


class Script(gym.Env):
    """Shows `states` and pays `rewards` in turn. `ends` says of each step whether it is terminal."""

    observation_space, action_space = gym.spaces.Dict(), gym.spaces.Discrete(4)

    def __init__(self, rewards, ends, states, target):
        self.rewards, self.ends, self.states, self.target, self.steps = rewards, ends, states, target, 0

    def scene(self):
        """Each column of each state is a frame."""
        features = self.states.transpose(0, 2, 1).reshape(-1, 1, self.states.shape[1])
        return Scene(Path("script"), features, None, None, None, None)

    def reset(self, *, seed=None, options=None):
        return self._seen()

    def step(self, action):
        self.steps += 1
        observation, info = self._seen()
        return observation, self.rewards[self.steps - 1], self.ends[self.steps - 1], False, info

    def _seen(self):
        index, depth = self.steps % len(self.states), self.states.shape[2]
        frames = np.arange(depth, dtype=np.int32) + depth * index
        return {"history": self.states[index], "target": self.target}, {"frames": frames}


class InTensorFlowsLayout:
    def __init__(self, variable):
        self._variable = variable

    def assign(self, value):
        self._variable.assign(value.T)

    def numpy(self):
        return self._variable.numpy().T


def named(network, scenes, prefix=""):
    layers = {"siamese": network.siamese, "fusion": network.fusion}
    for scene, head in zip(scenes, network.heads, strict=True):
        layers |= {f"{scene}/{layer.name.rpartition('_')[0]}": layer for layer in head}
    return {
        f"{prefix}{name}/{weight.name}": InTensorFlowsLayout(weight)
        for name, layer in layers.items()
        for weight in layer.weights
    }


def network_settings(port, case, execution, prefix, *others):
    values = {name: value for name, value in case.settings.items() if name not in ("learning_rate", *others)}
    scenes = values.pop("scenes")
    trunk_width, head_width = case.shape_of(f"{prefix}{scenes[0]}/hidden/kernel")
    sizes = {"history_length": case.inputs["target"].shape[1], "trunk_width": trunk_width}
    tasks = dict.fromkeys(scenes, (0,))
    return settings_of(
        f"{port}/thor", tasks=tasks, head_width=head_width, execution=execution, **sizes, **values
    )


def loop_on(port, settings, script, scenes, env=None, learning_rate=0.0):
    """With a worker in each of `scenes`, all of whom play the script."""
    tasks = [Task(scene, script.scene(), settings.head_of(scene), 0) for scene in scenes]
    loop = port.loop_on(settings, tasks, [env or script] * len(tasks), Devices())
    for worker in loop.workers:
        assert isinstance(worker.update.__self__, Factored) == (settings.execution == "fast")
        worker.agent.learning_rate = learning_rate
    return loop


def outputs_by_scene(network, scenes, inputs):
    """As a saved policy calls the network."""
    states = inputs["states"]
    batch = {"history": states, "target": np.broadcast_to(inputs["target"], states.shape)}
    return {
        scene: network({**batch, "scene": np.full(len(states), head)}) for head, scene in enumerate(scenes)
    }


def as_acted(worker, script, ask):
    """What a worker's agent makes of each state, as the player passes through them."""
    script.ends, script.steps, answers = [False] * len(script.rewards), 0, []
    worker.player.restart(0)
    worker.agent.synchronize()
    answers.append(ask(worker.player.observation))
    answers += [ask(worker.player.step(0)[0]) for _ in script.states[1:]]
    return answers


def rewind(worker, script, actions, ends_episode):
    """The agent still computes its own choice, and then plays the script's."""
    script.ends, script.steps = [False] * (len(actions) - 1) + [ends_episode], 0
    worker.player.restart(0)
    agent = worker.agent
    choose = agent.choose
    agent.choose = lambda *given: (choose(*given), int(actions[script.steps]))[1]


@cases("nav_a3c_update", "nav_a3c_shared")
def test_a3c_update(case, execution):
    inputs, scenes = case.inputs, case.settings["thread_scenes"]
    settings = network_settings("nav_a3c", case, execution, "", "thread_scenes")
    script = Script(inputs["rewards"], [], inputs["states"], inputs["target"])
    loop = loop_on(NavA3CPort(), settings, script, scenes, learning_rate=case.settings["learning_rate"])
    variables = named(loop.agent.model, settings.scenes)
    case.assign(variables)
    actual = {"returns": [], "advantages": [], "loss": []}
    for scene, (logits, values) in outputs_by_scene(loop.agent.model, settings.scenes, inputs).items():
        actual[f"policy/{scene}"] = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
        actual[f"value/{scene}"] = values[:, 0]
    # The scenes that are played are scored by the acting path instead.
    for scene, worker in zip(scenes, loop.workers, strict=True):
        answers = as_acted(worker, script, worker.agent.logits_and_value)
        logits, actual[f"value/{scene}"] = zip(*answers, strict=True)
        actual[f"policy/{scene}"] = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)

    for thread in inputs["thread"][: case.updates]:
        worker = loop.workers[thread]
        rewind(worker, script, inputs["actions"], inputs["ends_episode"])
        (metrics,) = worker.cycle(0).metrics
        actual["loss"].append(metrics["loss"])
        actual["returns"].append(worker.agent.latest["return"])
        actual["advantages"].append(worker.agent.latest["advantage"])
    case.check(actual, variables)


@cases("nav_a3c_returns")
def test_a3c_returns(case, execution):
    """The critic is set to read each state's value from its first feature."""
    values, rewards = dict(case.settings), case.inputs["rewards"]
    steps_before = values.pop("steps_before_capped")
    sizes = {"tasks": {"script": [0]}, "trunk_width": 2, "head_width": 2}
    settings, actual = settings_of("nav_a3c/thor", execution=execution, **sizes, **values), {}
    states = np.zeros((len(case.inputs["values"]), 2048, settings.history_length), np.float32)
    states[:, 0, 0] = case.inputs["values"]
    script = Script(rewards, [], states, states[0])
    env = gym.wrappers.TimeLimit(script, settings.longest_episode)
    loop = loop_on(NavA3CPort(), settings, script, ["script"], env)
    siamese, fusion, hidden, _, value = loop.agent.model.layers_of(0)
    # One unit carries the positive part through the ReLUs, and the other the negative.
    for layer, corner in (
        (siamese, [[1], [-1]]),
        (fusion, np.eye(2)),
        (hidden, np.eye(2)),
        (value, [[1, -1]]),
    ):
        kernel, bias = map(np.zeros_like, layer.get_weights())
        kernel[:, : len(corner[0])] = corner
        layer.set_weights([kernel, bias])
    (worker,) = loop.workers
    for name in ("bootstrapped", "goal", "capped"):
        rewind(worker, script, [0] * len(rewards), name == "goal")
        env._elapsed_steps = steps_before * (name == "capped")
        worker.cycle(0)
        latest = worker.agent.latest
        actual[f"{name}/returns"], actual[f"{name}/advantages"] = latest["return"], latest["advantage"]
    case.check(actual)


@cases("nav_a3c_schedule")
def test_schedule(case):
    for preset in ("nav_a3c/thor", "nav_dqn/thor"):
        settings = [
            settings_of(preset, **{**case.settings, "lr_log_rate": float(rate)})
            for rate in case.inputs["rates"]
        ]
        schedule = settings_of(preset, **case.settings).learning_rate
        case.check(
            {
                "log_uniform": [each.learning_rate(0) for each in settings],
                "learning_rate": [schedule(int(step)) for step in case.inputs["global_steps"]],
            }
        )


@cases("nav_a3c_env")
def test_environment(case, tmp_path):
    values, inputs = dict(case.settings), case.inputs
    goal, start, actions = values.pop("goal"), values.pop("start"), inputs.pop("actions")
    with h5py.File(tmp_path / "scene.h5", "w") as file:
        states = len(inputs["graph"])
        file.update({**inputs, "location": np.zeros((states, 2)), "rotation": np.zeros(states, int)})
    settings = settings_of("nav_a3c/thor", scene_dir=str(tmp_path), tasks={"scene": [goal]}, **values)
    env = make_task_env(settings, load_tasks(settings, settings.tasks)[0], settings.longest_episode)
    env.reset(seed=0)
    starts = {env.reset()[1]["state"] for _ in range(50 * states)}
    first, _ = env.reset(options={"start": start})
    observations, rewards, terminals, _, infos = zip(*map(env.step, actions), strict=True)
    case.check(
        {
            "possible_starts": sorted(starts),
            "target_row": first["target"][7],
            "first_row": first["history"][7],
            "state_id": [info["state"] for info in infos],
            "reward": rewards,
            "collided": [info["collided"] for info in infos],
            "terminal": terminals,
            "row": [observation["history"][7] for observation in observations],
        }
    )


@cases("nav_dqn_update", "nav_dqn_batch")
def test_dqn_update(case, execution):
    inputs, scene = case.inputs, case.settings["thread_scene"]
    settings = network_settings("nav_dqn", case, execution, "online/", "thread_scene", "thread_steps_before")
    script = Script(inputs["rewards"], [], inputs["states"], inputs["target"])
    loop = loop_on(NavDQNPort(), settings, script, [scene], learning_rate=case.settings["learning_rate"])
    (worker,), online = loop.workers, loop.agent.model
    agent, worker.steps = worker.agent, case.settings["thread_steps_before"]
    variables = named(online, settings.scenes, "online/") | named(agent.target, [scene], "target/")
    case.assign(variables)
    actual = {
        f"q/online/{name}": q for name, (q,) in outputs_by_scene(online, settings.scenes, inputs).items()
    }
    actual[f"q/online/{scene}"] = as_acted(worker, script, agent.outputs)
    (actual[f"q/target/{scene}"],) = outputs_by_scene(agent.target, [scene], inputs)[scene]

    actual |= {"sampled_step": [], "td_target": [], "loss": []}
    batches, update = [], worker.update
    worker.update = lambda batch: (batches.append(batch), update(batch))[1]
    for number in range(case.updates):
        rewind(worker, script, inputs["actions"], inputs["ends_episode"][number])
        worker.choose_slots = lambda number=number: inputs["sampled_slots"][number]
        worker.cycle(0)
        histories = batches[-1].observation["history"]
        steps = [next(i for i, state in enumerate(script.states) if (state == h).all()) for h in histories]
        actual["sampled_step"].append(steps)
        actual["td_target"].append(agent.latest["td_target"])
        actual["loss"].append(agent.latest["td_loss"])
    case.check(actual, variables)


@cases("nav_dqn_sync")
def test_dqn_sync(case, execution):
    sizes = {"tasks": {"script": [0]}, "trunk_width": 1, "head_width": 1, "history_length": 1}
    settings, sync_steps = settings_of("nav_dqn/thor", execution=execution, **sizes, **case.settings), []
    goals = iter([*case.inputs["steps_to_goal"], 0])

    class Episodes(Script):
        def reset(self, **_):
            self.ends = [False] * (self.steps + next(goals) - 1) + [True]
            return super().reset()

    states = np.zeros((1, 2048, 1), np.float32)
    script = Episodes(np.zeros(case.inputs["steps_to_goal"].sum()), [], states, states[0])
    env = gym.wrappers.TimeLimit(script, settings.longest_episode)
    (worker,) = loop_on(NavDQNPort(), settings, script, ["script"], env).workers
    worker.agent.sync_target = lambda: sync_steps.append(script.steps)
    # What is learnt has no bearing on when to sync, and would take thousands of calls.
    worker.update = lambda batch: {}
    worker.agent.choose = lambda *_: 0
    lengths, cycles = [], 0
    while len(lengths) < len(case.inputs["steps_to_goal"]):
        if worker.cycle(0).episode_is_over:
            lengths += [episode.length for episode in worker.player.reset()]
        cycles += 1
    case.check({"episode_lengths": lengths, "cycles": cycles, "sync_steps": sync_steps})
