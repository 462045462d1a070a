"""Objects from Python, and classes that carry no @gin.configurable."""

import functools
import subprocess
import sys
import threading

import gin
import gymnasium as gym
import pytest

import tf2rl_ports
from tests.all_ports.tiny import tiny
from tests.support import rows
from tf2rl_ports import user_code
from tf2rl_ports.agents import ActorCritic
from tf2rl_ports.config import packing
from tf2rl_ports.errors import BadInput
from tf2rl_ports.training.configure import config_from_text, read_target

MINE = """
    class Conservative:
        def __init__(self, *args, alpha=1.0, **kwargs):
            self.args, self.alpha = args, alpha

    class StopWhenGood:
        def __init__(self, score=400):
            self.score = score
"""


def config_of(*bindings, **flags):
    return read_target("dqn", bindings=bindings).config(flags)


def test_plain_classes_are_chosen_and_bound_from_gin(module):
    mine = module("mine", MINE)
    config = config_of(
        "import mine",
        "Conservative.alpha = 0.5",
        "dqn.agent = @Conservative",
        "dqn.callbacks = [@StopWhenGood(), @early/mine.StopWhenGood()]",
        "early/StopWhenGood.score = 7",
    )
    for settings in (config.settings, config_from_text("dqn", config.text()).settings):
        agent = settings.agent("model")
        assert (type(agent), agent.args, agent.alpha) == (mine.Conservative, ("model",), 0.5)
        assert [part().score for part in settings.callbacks] == [400, 7]
    assert mine.Conservative().alpha == 1.0
    assert "mine.Conservative" not in gin.config._REGISTRY


def test_a_class_from_python_is_the_same_run_as_from_gin_whatever_the_callbacks(module):
    mine = module("mine", MINE)
    given = config_of("Conservative.alpha = 0.5", agent=mine.Conservative)
    named = config_of(
        "import mine\ndqn.agent = @Conservative\nConservative.alpha = 0.5",
        "dqn.callbacks = [@StopWhenGood()]\nStopWhenGood.score = 1",
    )
    assert "dqn.agent = 'mine:Conservative'" in given.text().splitlines()
    assert given.settings.agent().alpha == 0.5
    assert given.fixed_bindings() == named.fixed_bindings() != config_of().fixed_bindings()


def test_a_stored_run_is_read_without_importing_its_agent(module):
    text = config_of("Conservative.alpha = 0.5", agent=module("mine", MINE).Conservative).text()
    module.forget("mine")
    stored = config_from_text("dqn", text)
    assert "mine" not in sys.modules
    assert stored.bindings()["Conservative.alpha"] == "0.5"


@pytest.mark.parametrize(
    ("thing", "name"),
    [
        (threading.Event, "threading:Event"),
        (threading.Event(), "threading:Event(...)"),
        (threading.Event().set, "threading:Event.set(...)"),
        (functools.partial(threading.Timer, 3), "threading:Timer(...)"),
    ],
)
def test_a_name_finds_only_the_very_same_object(thing, name):
    assert user_code.name_of(thing) == name
    with user_code.given({name: thing}):
        assert user_code.find(name) is thing
    if name.endswith(")"):
        with pytest.raises(BadInput, match="Give it again"):
            user_code.find(name)
    else:
        assert user_code.find(name) is thing


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"agent": threading.Event()}, "takes a class or a function"),
        ({"agent": "absent_module:Agent"}, "Cannot import absent_module"),
        ({"agent": "threading:Agent"}, "threading has no Agent"),
        ({"agent": "Agent"}, "Import the module that defines"),
    ],
)
def test_what_is_no_agent_is_refused(flags, message):
    with pytest.raises(BadInput, match=message):
        config_of(**flags)


def test_what_cannot_reach_a_child_is_named():
    with pytest.raises(BadInput, match="An object cannot be sent to another process"):
        packing.pack(threading.Lock(), "An object")


NOTEBOOK = """
import subprocess, sys
import gin
from tf2rl_ports.config import CommonSettings
from tf2rl_ports.config.resolve import resolve
from tf2rl_ports.config.statements import read_binding

@gin.configurable
def width(units=gin.REQUIRED):
    return units

@gin.configurable
class Bonus:
    def __init__(self, size=0):
        self.size = size

class Mine:
    def __init__(self, alpha=1.0, bonus=None):
        self.values = alpha, width(), bonus.size

text = "p.agent = @a/Mine\\nMine.alpha = 0.5\\na/width.units = (3, 4)\\nMine.bonus = @Bonus()\\nBonus.size = 9"
child = '''
import sys
from tf2rl_ports.config.resolved import Config
config = Config.unpack(sys.stdin.read())
with config.in_gin():
    print(config.settings.agent().values)
'''
subprocess.run([sys.executable, "-c", child], input=resolve("p", CommonSettings, read_binding(text)).pack().encode())
"""


def test_a_notebooks_classes_and_configurables_reach_a_child():
    done = subprocess.run([sys.executable, "-c", NOTEBOOK], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("(0.5, (3, 4), 9)\n", "")


@pytest.mark.extended
def test_a_wrapper_that_cannot_be_imported_reaches_the_environments_workers(tmp_path):
    @gin.configurable(module="notebook")
    def limit(steps=99):
        return steps

    @gin.configurable(module="notebook")
    def cut_in_a_worker(env, shorter_by=(0,)):
        in_worker = "tensorflow" not in sys.modules
        return gym.wrappers.TimeLimit(env, limit() - shorter_by[0] if in_worker else 99)

    class Mine(ActorCritic):
        pass

    own = ["paac.wrappers = [@a/cut_in_a_worker]", "cut_in_a_worker.shorter_by = (2,)", "a/limit.steps = 5"]
    bindings = [*tiny("paac"), "paac.env_processes = 1", *own]
    run = tf2rl_ports.train("paac/cartpole", out=tmp_path, steps=20, agent=Mine, bindings=bindings)
    assert {row["length"] for row in rows(run)} == {"3"}
