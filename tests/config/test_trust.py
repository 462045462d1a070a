"""A run folder is data: what it names is imported or called only for whoever trained it, or trusts it."""

import hashlib
import json
import shutil
import sys
from pathlib import Path

import pytest

import tf2rl_ports
from tests.all_ports.tiny import tiny
from tests.config.hill_climbing import HillClimbing
from tests.support import checkpoint_steps, record
from tf2rl_ports.cli.main import main
from tf2rl_ports.errors import BadInput
from tf2rl_ports.user_code.signatures import HOME_VARIABLE

STORED = Path(__file__).parent.parent / "all_ports" / "release_0_2"
SMALL = [*tiny("dqn"), "dqn.execution = 'plain'"]
MINE = """
    import keras
    from os import makedirs

    def net(shape, actions):
        return keras.Sequential([keras.Input(shape), keras.layers.Dense(actions)])
"""
OWN = ["import mine", "dqn.network = @net"]


def edit(run, lines):
    """Adds to the configuration as a sender could, with the checksum to match."""
    checkpoint = max((run / "checkpoints").glob("0*"))
    manifest = json.loads((checkpoint / "manifest.json").read_text())
    manifest["progress"]["config"] += lines
    data = json.dumps(manifest).encode()
    (checkpoint / "manifest.json").write_bytes(data)
    checkpoint.rename(checkpoint.with_name(f"{checkpoint.name[:6]}-{hashlib.sha256(data).hexdigest()[:16]}"))
    (run / "config.gin").write_text((run / "config.gin").read_text() + lines)


def commands(run, tmp_path):
    new = ["--out", tmp_path / "new", "--steps", 1]
    (tmp_path / "includes.gin").write_text(f"include '{run}/config.gin'")
    return [
        ["eval", run],
        ["export", run, tmp_path / "model"],
        ["show", run],
        ["train", run],
        ["train", run / "config.gin", *new],
        ["train", tmp_path / "includes.gin", *new],
        ["train", "dqn", "--gin_file", run / "config.gin", *new],
        ["train", "dqn", "--init_from", run, *new],
        ["train", "dqn", "--out", run],
        ["train", "dqn", "--mirror", run, *new],
        ["reproduce", run / "config.gin", "--out", tmp_path / "sweep"],
        ["reproduce", "dqn", "--gin_file", run / "config.gin", "--out", tmp_path / "sweep"],
        ["import", run / "config.gin", tmp_path, "--out", tmp_path / "new"],
    ]


@pytest.fixture
def new_machine(tmp_path, monkeypatch):
    return lambda: monkeypatch.setenv(HOME_VARIABLE, str(tmp_path / "another home"))


@pytest.fixture
def sent(tmp_path):
    return shutil.copytree(STORED / "dqn", tmp_path / "sent")


@pytest.mark.parametrize(
    ("lines", "listed"),
    [
        ("import marker", "marker"),
        ("dqn.env_name = 'marker:Maze-v0'", "marker:Maze-v0"),
        ("dqn.env_name = b'marker:Maze-v0'", "marker:Maze-v0"),
        ("dqn.wrappers = ['marker:wrap']", "marker:wrap"),
        ("dqn.agent = 'marker:Agent'", "marker:Agent"),
        ("NAME = 'marker:net'\ndqn.network = %NAME", "marker:net"),
        ("dqn.init_from = @a/tf.io.gfile.exists()", "@tf.io.gfile.exists"),
    ],
)
def test_no_command_runs_what_a_strangers_run_names(lines, listed, sent, module, tmp_path, capsys):
    module("marker", "")
    module.forget("marker")
    edit(sent, lines + "\n")
    for words in commands(sent, tmp_path):
        assert main(list(map(str, words))) == 2, words
        refusal = capsys.readouterr().err
        assert listed in refusal and "--trust" in refusal, words
    for call in (tf2rl_ports.load, tf2rl_ports.make_agent):
        with pytest.raises(BadInput, match="trust=True"):
            call(sent)
    assert "marker" not in sys.modules


def test_naming_a_runs_environment_vouches_for_it_alone(sent):
    name = "tests.environments:Unrepeatable"
    edit(sent, f"dqn.env_name = '{name}'\n")
    with pytest.raises(BadInput, match="--trust"):
        tf2rl_ports.evaluate(sent, 1)
    edit(sent, "dqn.env_name = 'gymnasium:CartPole-v1'\n")
    with pytest.raises(BadInput, match=name):
        tf2rl_ports.evaluate(sent, 1, env="gymnasium:CartPole-v1")
    assert tf2rl_ports.evaluate(sent, 1, env="gymnasium:CartPole-v1", bindings="import tests.environments")


def test_callbacks_need_trust_only_to_train_even_from_the_latest_attempt(sent):
    with (sent / "config.gin").open("a") as file:
        file.write("dqn.callbacks = ['marker:Callback']\n")
    with pytest.raises(BadInput, match="marker:Callback"):
        tf2rl_ports.train(sent)
    edit(sent, "dqn.callbacks = ['marker:Callback']\n")
    assert tf2rl_ports.load(sent).model.weights


def test_a_run_opens_for_its_trainer_for_trust_and_for_a_command_that_names_its_module(
    module, tmp_path, new_machine
):
    module("mine", MINE)
    run = tf2rl_ports.train("dqn", out=tmp_path / "run", steps=2, bindings=[*SMALL, *OWN])
    assert tf2rl_ports.train(run, steps=3).agent_steps == 3 and tf2rl_ports.load(run)

    new_machine()
    with pytest.raises(BadInput, match=r"mine .*\n  @net "):
        tf2rl_ports.load(run)
    assert main(["eval", str(run.path), "--episodes=1", "--trust"]) == 0
    assert len(tf2rl_ports.evaluate(run, 1, bindings=["import mine"]).returns) == 1
    assert tf2rl_ports.train("dqn", out=tmp_path / "warm", steps=1, bindings=[*SMALL, *OWN], init_from=run)
    assert tf2rl_ports.train("dqn", out=run, steps=4, bindings=[*SMALL, *OWN]).agent_steps == 4
    assert tf2rl_ports.load(run)

    # An edit voids the signature, and naming a module does not vouch for what that only imports.
    edit(run.path, f"makedirs.name = '{tmp_path}/made'\ndqn.init_checkpoint = @makedirs()\n")
    with pytest.raises(BadInput, match="@makedirs"):
        tf2rl_ports.evaluate(run, bindings=["import mine"])
    assert not (tmp_path / "made").exists()


def test_an_outside_port_needs_trust_even_if_only_the_record_names_it(sent, tmp_path, new_machine):
    run = tf2rl_ports.train(HillClimbing, out=tmp_path / "run", steps=20)
    new_machine()
    (sent / "run.json").write_text(json.dumps({**record(sent), "port": run.port}))
    for use in (tf2rl_ports.load, tf2rl_ports.train):
        for folder in (run, sent):
            with pytest.raises(BadInput, match="hill_climbing:HillClimbing  "):
                use(folder)
    assert tf2rl_ports.train(HillClimbing, out=run, steps=500).agent_steps >= 500


@pytest.mark.extended
def test_a_run_keeps_its_own_mirror_and_never_writes_to_another(tmp_path, new_machine):
    mirror = tmp_path / "mirror"
    run = tf2rl_ports.train(HillClimbing, out=tmp_path / "run", steps=20, mirror=mirror)
    reached = tf2rl_ports.train(run, steps=500).agent_steps
    assert checkpoint_steps(mirror) == reached

    copy = shutil.copytree(run, tmp_path / "copy")
    assert tf2rl_ports.train(copy, steps=1000).agent_steps > checkpoint_steps(mirror) == reached
    mirror.rename(tmp_path / "unmounted")
    with pytest.raises(BadInput, match="is not there"):
        tf2rl_ports.train(run, steps=1000)
    new_machine()
    assert tf2rl_ports.train(run, steps=1000, trust=True).agent_steps > reached
    assert not mirror.exists()
