"""Environments given as Python objects, simulators that open once, names, and environments that fail."""

import functools
import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import tf2rl_ports
from tests import odd_envs
from tests.environments import Counter, OldApi, Unrepeatable
from tests.envs.support import odd, touch
from tests.envs.test_player import advance
from tests.support import rows, settings_of
from tf2rl_ports.envs.make import check_api, make_env, protocol_of
from tf2rl_ports.envs.player import Player
from tf2rl_ports.envs.reading import Handling
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.envs.wrappers import WRAPPERS
from tf2rl_ports.errors import BadInput
from tf2rl_ports.training.configure import env_flags, objects_of_run, read_target
from tf2rl_ports.training.environment import warn_of_environment
from tf2rl_ports.training.registry import get_port


def test_a_notebooks_class_trains_with_its_arguments_and_is_asked_for_again(tmp_path):
    class Mine(Counter):
        pass

    touch("dqn", Mine, tmp_path, env_kwargs={"lengths": (4,), "reward": 2.0})
    assert "dqn.env_kwargs = {'lengths': (4,), 'reward': 2.0}" in (tmp_path / "config.gin").read_text()
    assert tf2rl_ports.evaluate(tmp_path, 1).returns == [8]
    with pytest.raises(BadInput, match=r"dqn\.env_kwargs"):
        touch("dqn", Mine, tmp_path, env_kwargs={"lengths": (5,)}, steps=50)
    objects_of_run.clear()
    assert tf2rl_ports.load(tmp_path).act([0, 0]) in (0, 1)
    with pytest.raises(BadInput, match="take it as env="):
        tf2rl_ports.evaluate(tmp_path, 1)
    assert tf2rl_ports.evaluate(tmp_path, 1, env=Mine).returns == [8]


@pytest.mark.extended
@pytest.mark.parametrize(
    ("port", "binding"),
    [("paac", "paac.env_processes = 1"), ("apex", "apex.num_actors = 1"), ("mpi_pg", "mpi_pg.workers = 2")],
)
def test_a_notebooks_environment_reaches_other_processes(port, binding, tmp_path):
    class Mine(odd_envs.ImageAndVector):
        def pay(self, action):
            return 0.5

    normalised = [f"{port}.normalize_{kind} = True" for kind in ("observations", "rewards")]
    touch(port, Mine(), tmp_path, binding, *normalised, steps=60)
    assert {row["return"] for row in rows(tmp_path)} == {"5.0"}
    assert tf2rl_ports.evaluate(tmp_path, 1).returns == [5]


def test_what_can_be_imported_is_recorded_so_that_it_is_found_again():
    flags, _ = env_flags(functools.partial(Counter, reward=3.0), {"lengths": [2]})
    assert flags["env_kwargs"] == {"reward": 3.0, "lengths": [2]}
    gym.register("OldApi-v0", Counter, max_episode_steps=7)
    by_class, by_id = (
        make_env(name) for name in (env_flags(OldApi, None)[0]["env"], "tests.environments:OldApi")
    )
    assert (type(by_class.unwrapped), type(by_id.unwrapped)) == (OldApi, Counter)
    assert type(make_env("tests.environments:Unrepeatable").unwrapped) is Unrepeatable


@pytest.mark.parametrize(
    ("env", "kwargs", "message"),
    [
        (Counter, {"reward": np.ones(2)}, "pass a factory"),
        (Counter, {"size": 7}, "unexpected keyword argument 'size'"),
        (Counter(), {"reward": 2}, "built already"),
        ("Pong", {"mode": 1}, "does not apply to Atari"),
        (lambda: None, None, "must give one gymnasium.Env"),
        (gym.make_vec("CartPole-v1"), None, "one gymnasium.Env; not"),
        (lambda: Counter(reward=np.ones(2)), None, "must be one number"),
        (odd("BugInReset"), None, r"(?s)has no len\(\).*odd_envs.py\", line \d+.*len\(None\)"),
        *[(game, None, "cannot play") for game in ("Joust", "Combat", "MazeCraze", "Warlords")],
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(env, kwargs, message, tmp_path):
    with pytest.raises(BadInput, match=message):
        tf2rl_ports.train("dqn/cartpole", env=env, env_kwargs=kwargs, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_the_outermost_wrapper_is_what_counts():
    class Modern(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            return self.env.reset(), {}

        def step(self, action):
            return *self.env.step(action)[:3], False, {}

    assert len(check_api(make_env(lambda: Modern(OldApi())))) == 2


def test_a_modules_own_environment_comes_before_a_cartridge(notices):
    assert protocol_of(make_env("tests.odd_envs:Tetris"))["id"] == "Tetris-v1"
    config = read_target("dqn").config({"env": "Blackjack"})
    warn_of_environment(config, None, protocol_of(make_env(config.settings.env_name)))
    assert "Two environments match Blackjack" in notices.text and "--env Blackjack-v1" in notices.text


def test_a_simulator_that_opens_once_is_evaluated_without_disturbing_training(tmp_path):
    for name in ("OnlyOne", "Plain"):
        touch("dqn", odd(name), tmp_path / name, "dqn.eval_interval = 15")
    for log in ("episodes.csv", "evals.csv"):
        assert rows(tmp_path / "OnlyOne", log) == rows(tmp_path / "Plain", log) != []
    assert not odd_envs.OnlyOne.is_open


def connected(kind):
    env = kind()
    env.connection, env.close = threading.Lock(), None
    return env


def test_workers_take_turns_on_an_instance_that_cannot_be_copied(notices):
    instance = connected(odd_envs.Cue)
    shared, own = ([Player(make_env(env), seed) for seed in range(3)] for env in (instance, odd_envs.Cue))
    for _ in range(5):
        for one, other in zip(shared, own, strict=True):
            np.testing.assert_equal(advance(one, [0, 1, 1]), advance(other, [0, 1, 1]))
    assert "--workers 1" in notices.text
    for player in shared:
        player.close()
    robot = connected(Unrepeatable)
    with pytest.raises(BadInput, match="--workers 1"):
        [make_env(robot) for _ in range(3)]


def test_an_instance_is_played_itself_and_further_workers_get_copies():
    instance = Counter()
    first, second = (Player(make_env(instance), seed=0) for _ in range(2))
    first.step(1), second.step(0)
    assert instance.actions == [1]


@pytest.mark.parametrize("port", ["dqn", "ddpg", "paac", "mpi_pg"])
@pytest.mark.parametrize(
    "space",
    [
        MultiDiscrete([2, 3], start=[1, 1]),
        MultiBinary(20),
        Tuple([Discrete(2, start=3), MultiBinary(2)]),
        Dict(turn=Box(0.01, 0.5, (2,)), more=Dict(fire=Discrete(3))),
        Box(0, 1000, (1,), np.int64),
    ],
    ids=str,
)
def test_the_advice_on_a_refused_action_space_works(port, space):
    env = Counter()
    env.action_space, settings = space, settings_of(port)
    try:
        get_port(port).spaces_for(settings, env)
        return
    except BadInput as error:
        advice = str(error).rpartition(f"{space}. ")[2]
    port = "paac" if "Try paac" in advice else port
    wrappers = [wrap for name, wrap in WRAPPERS.items() if f"{port}.wrappers = [@{name}]" in advice]
    wrapped = make_env(env, wrappers=wrappers, handling=Handling())
    get_port(port).spaces_for(settings_of(port), wrapped)
    spaces = Spaces.of(wrapped)
    wrapped.reset()
    for end in spaces.action_bounds:
        wrapped.step(spaces.to_env(spaces.from_env(end.reshape(spaces.action.shape))))
    assert len(env.actions) == 2 and all(action in space for action in env.actions)
