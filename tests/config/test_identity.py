"""A run knows its imports and the user's code, and continues from its folder alone."""

import shutil
from pathlib import Path

import pytest

import tf2rl_ports
from tests.all_ports.tiny import tiny
from tests.config.hill_climbing import HillClimbing
from tests.support import record
from tf2rl_ports.agents import DQN
from tf2rl_ports.cli.main import main
from tf2rl_ports.config.identity import Record, identities
from tf2rl_ports.config.trust import Trust
from tf2rl_ports.errors import BadInput
from tf2rl_ports.training.configure import config_from_text, read_target

STORED = Path(__file__).parent.parent / "all_ports" / "format_1"
NETWORK = """
    import keras, helpers

    @gin.configurable
    def net(shape, actions, units=3):
        return keras.Sequential([keras.Input(shape), helpers.own_block(units), keras.layers.Dense(actions)])
"""
HELPERS = """
    import keras

    @gin.configurable
    def own_block(units, use_bias=True):
        return keras.layers.Dense(units, "relu", use_bias)
"""
OWN = ["import mine", "dqn.network = @net"]


def text_of(*bindings, **flags):
    return read_target("dqn", bindings=bindings).config(flags).text()


def same(*texts):
    first, *others = identities(texts)
    return [first == other for other in others]


@pytest.fixture
def write(module):
    def both(network=NETWORK, helpers=HELPERS):
        module("helpers", helpers)
        module("mine", network)

    both()
    return both


def test_what_tells_runs_apart(write):
    first = text_of(*OWN)
    assert {"net.units = 3", "own_block.use_bias = True"} <= set(first.splitlines())
    circumstances = text_of(*OWN, "dqn.execution = 'plain'", "mine.net.units = 3", seed=5, steps=9)
    write(NETWORK + "    # A comment.\n")
    assert same(first, circumstances, text_of(*OWN)) == [True, True]
    write(helpers=HELPERS.replace("relu", "sigmoid"))
    assert same(first, text_of(*OWN)) == [False]
    assert same(text_of(), text_of("import mine"), text_of("dqn.init_from = 'elsewhere'")) == [False, False]


def test_a_value_that_the_calling_programs_configurable_computed_is_the_same_when_stored(module):
    module("mine", "@gin.configurable\ndef own_discount(horizon=10):\n    return 1 - 1 / horizon")
    config = read_target("dqn", bindings=["dqn.gamma = @own_discount()"]).config({})
    assert config_from_text("dqn", config.text()).fixed_bindings() == config.fixed_bindings()


def test_a_notebooks_agent_is_known_by_its_code_and_its_constants():
    def agent_with(weight):
        class Mine(DQN):
            def loss(self, batch):
                return weight * super().loss(batch)

        return Mine

    assert same(*(text_of(agent=agent_with(weight)) for weight in (1, 1, 2))) == [True, False]


@pytest.mark.parametrize("port", sorted(path.name for path in STORED.iterdir() if path.is_dir()))
def test_a_run_of_the_first_release_groups_with_its_repetition_today(port):
    old = (STORED / port / "config.gin").read_text()
    today = config_from_text(port, old, [f"{port}.seed = 99"]).text()
    changed = config_from_text(port, old, [f"{port}.frozen_layers = ['any']"]).text()
    assert same(old, today, changed) == [True, False]
    then, now = Record.parse(old), Record.parse(today)
    assert then.circumstances & then.bindings.keys() <= now.circumstances


def test_an_old_record_without_defaults_or_sources_is_still_the_same_run(write):
    today = text_of(*OWN, "net.units = (3, 3)")
    old = [
        line
        for line in today.replace("(3, 3)", "[3, 3]").splitlines()
        if not line.startswith(("#", "own_block."))
    ]
    assert same("\n".join(old), today) == [True]
    then, now = (
        config_from_text("dqn", text, trust=Trust(True)).fixed_bindings() for text in ("\n".join(old), today)
    )
    assert then == now


def test_the_first_releases_spellings_group_with_todays(write):
    today = text_of(*OWN, "SIZE = @helpers.own_block()", "mine.net.units = %SIZE")
    lines = [line for line in today.splitlines() if not line.startswith(("#", "SIZE", "own_block."))]
    old = (
        "\n".join(lines)
        .replace("%SIZE", "@own_block()")
        .replace("@net", "@mine.net")
        .replace("\nnet.", "\nmine.net.")
    )
    assert same(today, old, old.replace("@own_block()", "3")) == [True, False]


def test_an_edited_network_a_lost_import_and_a_changed_default_are_refused(write, tmp_path, notices):
    def train(*bindings):
        return tf2rl_ports.train(
            "dqn/cartpole", out=tmp_path / "run", steps=5, bindings=[*tiny("dqn"), *bindings]
        )

    run = train(*OWN, "import json")
    with pytest.raises(BadInput, match="import: json, mine in the run, mine now"):
        train(*OWN)
    train(*OWN, "import json")
    assert "has changed" not in notices.text

    write(helpers=HELPERS.replace("relu", "sigmoid"))
    for use in (tf2rl_ports.load, tf2rl_ports.evaluate, lambda run: train(*OWN, "import json")):
        with pytest.raises(
            BadInput, match=r"code of helpers has changed .* no longer gives the saved outputs"
        ):
            use(run)
    write(helpers=HELPERS.replace('"relu"', "keras.activations.relu"))
    assert tf2rl_ports.load(run) and train(*OWN, "import json")
    assert "has changed" not in notices.text

    write(NETWORK.replace("units=3", "units=8"))
    with pytest.raises(BadInput, match=r"net\.units: 3 in the run, 8 now"):
        train(*OWN, "import json")
    assert tf2rl_ports.load(run).model.get_weights()[0].shape == (4, 3)


def test_a_notebooks_agent_is_needed_only_to_continue(tmp_path):
    class Mine(DQN):
        def __init__(self, *args, alpha=1.0, **kwargs):
            super().__init__(*args, **kwargs)
            alphas.append(alpha)

    alphas, bindings = [], tiny("dqn")
    run = tf2rl_ports.train(
        "dqn/cartpole", out=tmp_path, steps=5, agent=Mine, bindings=[*bindings, "Mine.alpha = 0.5"]
    )
    assert tf2rl_ports.load(run).act([0.0] * 4) in (0, 1)
    with pytest.raises(BadInput, match=r"Mine.*pass that class as agent="):
        tf2rl_ports.train("dqn/cartpole", out=tmp_path, steps=9, bindings=bindings)
    with pytest.raises(BadInput, match=r"Mine was made in a notebook.*Give it again"):
        tf2rl_ports.train(run, steps=9)
    assert (tf2rl_ports.train(run, steps=9, agent=Mine).agent_steps, alphas) == (9, [0.5, 0.5])
    assert not any(b"cloudpickle" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_a_folder_asks_for_what_its_script_defined_and_can_do_without_a_callback(tmp_path, monkeypatch):
    class Quiet(tf2rl_ports.Callback):
        def __init__(self, level=0):
            pass

    bindings = ["HillClimbing.callbacks = [@Quiet()]", "Quiet.level = 1"]
    with monkeypatch.context() as script:
        script.setattr("__main__.Quiet", Quiet, raising=False)
        run = tf2rl_ports.train(HillClimbing, out=tmp_path, steps=20, bindings=bindings)
    with pytest.raises(BadInput, match="needs @Quiet, which is not defined here"):
        tf2rl_ports.train(run)
    assert main(["show", str(tmp_path)]) == 0
    assert tf2rl_ports.train(run, steps=500, bindings="HillClimbing.callbacks = []").agent_steps >= 500


def test_a_folder_continues_to_its_latest_goal_with_the_checkpoints_settings(tmp_path):
    run = tf2rl_ports.train(HillClimbing, out=tmp_path / "first", steps=50, seed=3)
    assert tf2rl_ports.train(run).agent_steps == run.agent_steps
    moved = Path(shutil.move(run, tmp_path / "moved"))
    text = (moved / "config.gin").read_text()
    (moved / "config.gin").write_text(
        text.replace("steps = 50\n", "steps = 900\n").replace("seed = 3", "seed = 4")
    )
    assert tf2rl_ports.train(moved).agent_steps >= 900
    assert record(moved)["seed"] == 3
    with pytest.raises(BadInput, match="seed: 3 in the run, 4 now"):
        tf2rl_ports.train(moved, seed=4)
    with pytest.raises(BadInput, match="continues in its own folder"):
        tf2rl_ports.train(moved, out=tmp_path / "other")
