import sys

import pytest
from gymnasium.spaces import Box

import tf2rl_ports
from tests.environments import DictObservations, OldApi, registered
from tf2rl_ports.cli.main import main
from tf2rl_ports.errors import BadInput
from tf2rl_ports.training.configure import config_from_text, read_target
from tf2rl_ports.training.presets import all_presets

CLEAN = "# caf\xe9\ndqn.env_name = 'CartPole-v1'\ndqn.num_frames = 1000000\ndqn.gamma = 1.0\n"


def config_of(target, **options):
    return read_target(target, **options).config({})


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "mine.gin").write_text("dqn.gamma = 0.5")
    (tmp_path / "config.json").write_text('{"apex": {"discount_factor": 0.5}}')
    assert (
        config_of("~/mine.gin").settings.gamma
        == config_of("dqn", gin_files="~/mine.gin").settings.gamma
        == 0.5
    )
    assert read_target("apex").config({}, "~/config.json").settings.discount_factor == 0.5


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"\ufeff{CLEAN}".encode("utf-16-be"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(" = ", "\t=\t").replace("dqn.n", "\t dqn.n").replace("dqn.g", "  dqn.g").encode(),
        CLEAN.replace("1000000", "1e6").replace("1.0", "1").encode(),
        CLEAN.replace("1000000", "1_000_000").rstrip().encode(),
        CLEAN.replace("CartPole-v1", "cartpole-V1").encode(),
        b"STEPS = 1e6\ndqn:\n  env_name = 'CartPole-v1'\n  num_frames = %STEPS\n  gamma = 1\n",
        b"include '../clean.gin'",
    ],
)
def test_a_file_as_users_save_it_gives_the_clean_configuration(data, tmp_path):
    (tmp_path / "clean.gin").write_text(CLEAN, encoding="utf-8")
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "saved.gin").write_bytes(data)
    assert config_of(tmp_path / "sub" / "saved.gin").text() == config_of(tmp_path / "clean.gin").text()


def test_unquoted_strings_and_other_letter_case():
    loose = config_of("DQN/CartPole", bindings=["dqn.env_name=Acrobot-v1", "dqn.loss_fn = mse"])
    assert loose == config_of("dqn/cartpole", bindings=["dqn.env_name = 'Acrobot-v1'", "dqn.loss_fn = @MSE"])


@pytest.mark.parametrize("preset", all_presets().values(), ids=all_presets())
def test_a_presets_text_gives_the_same_configuration_back(preset):
    config = config_of(preset.name)
    assert config_from_text(preset.port, config.text()).text() == config.text()
    assert preset.kind != "original" or all_presets()[preset.corrected].kind == "corrected"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "dqn.gamma = 0.9\ndqn.sync_frq = 5",
            "line 2: there is no setting dqn.sync_frq. Did you mean dqn.sync_freq",
        ),
        ("dqn.gamma = 0,9", "line 1: Expected newline"),
        ("dqn.env_name = \u201cPong\u201d", "line 1: .* strings in quotes"),
        ("dqn.hidden_units = [1,\n", "never closed"),
        ("dqn.hidden_units = " + "[" * 5000, "bad.gin"),
        ("dqn.gamma = %missing", "never defined"),
        ("a = [%a, %a]\ndqn.hidden_units = %a", "refers to itself"),
        ("include 'bad.gin'", "including itself"),
        ("include 'absent.gin'", "cannot find 'absent.gin'"),
        ("import no_such_module\ndqn.gamma = 1", "line 1: Cannot import no_such_module"),
        ("train_eval.gamma = 0.9", "train PORT --gin_file"),
        ("dqn.gamma = 1\n" + "#" * 2**20, "limit of 1 MiB"),
        ("\0\0\0\1", "not text"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_bad_file_is_named_with_its_line_and_cause(text, message, tmp_path):
    (tmp_path / "bad.gin").write_text(text, encoding="utf-8")
    with pytest.raises(BadInput, match=message):
        config_of(tmp_path / "bad.gin")


def test_includes_have_a_depth_limit(tmp_path):
    for depth in range(30):
        (tmp_path / f"{depth}.gin").write_text(f"include '{depth + 1}.gin'")
    with pytest.raises(BadInput, match="16 deep"):
        config_of(tmp_path / "0.gin")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["dqn/cartpol"], "Did you mean dqn/cartpole?"),
        (["dqn", "-p", "ddpg.gamma = 0.5"], "Did you mean dqn.gamma?"),
        (["dqn", "-p", "gamma = 0.5"], "write dqn.gamma"),
        (["dqn", "-p", "adam.beta3 = 0.5"], "Did you mean adam.beta"),
        (["dqn", "-p", "dqn.gamma = 1.5"], "less than or equal to 1"),
        (["dqn", "-p", "dqn.learning_rate = nan"], "finite"),
        (["dqn", "-p", "dqn.batch_size = 0"], "greater than or equal to 1"),
        (["dqn", "-p", "dqn.batch_size = 2.5"], "valid integer"),
        (["dqn", "-p", "dqn.batch_size = True"], "should be a number"),
        (["dqn", "-p", "dqn.grad_clip_flg = 'both'"], "'norm' or 'by_value'"),
        (["dqn", "-p", "dqn.optimizer = @huber_loss"], "Choose from @rmsprop"),
        (["dqn", "-p", "dqn.optimizer = @adam", "-p", "adam.beta1 = 1"], "less than 1"),
        (["dqn", "-p", "import tests.networks", "-p", "dqn.network = @own_critic"], "own_critic failed"),
        (["dqn/pong", "-p", "dqn.memory_size = 1e9"], "Lower dqn.memory_size"),
        (["dqn/pong", "-p", "dqn.conv1_stride = 40"], "Lower dqn.conv1_stride to 4"),
        (["dqn", "--env", "CartPol-v1"], "Did you mean CartPole-v1?"),
        (["dqn", "--env", "absent_module:Thing-v0"], "Cannot import absent_module"),
        (["dqn", "--env", "Pendulum-v1"], "needs Discrete actions"),
        (["dqn", "--env", registered(OldApi)], "old gym API"),
        (["ddpg", "--env", "Pong"], "needs continuous Box actions"),
        (["ddpg", "--env", registered(action_space=Box(-float("inf"), 1, (1,)))], "unbounded"),
        (["dqn", "--workers", "2"], "takes no --workers"),
        (["dqn", "--job_name", "actor"], "takes no --job_name"),
        (["dqn", "--config", "config.json"], "Only apex"),
        (["dqn", "--steps", "0"], "--steps"),
        (["dqn", "--seed", "-1"], "--seed"),
        (["dqn", "--devices", "0"], "--devices"),
        (["dqn", "--devices", "99"], "asks for more"),
        (["dqn", "--devices", "2", "-p", "dqn.batch_size = 1"], "cannot be split"),
        (["dqn", "--google_colab"], "only on Colab"),
        (["dqn", "--gin_file", "absent.gin"], "Cannot read absent.gin"),
        (["a3c", "--workers", "100000"], "1024"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_bad_input_exits_2_with_one_message_and_leaves_nothing(arguments, message, tmp_path, capsys):
    assert main(["train", *arguments, "--out", str(tmp_path / "runs" / "a")]) == 2
    output = capsys.readouterr()
    assert message in output.err
    assert (output.out, output.err.count("error:")) == ("", 1)
    assert not list(tmp_path.iterdir())


def test_dict_observations_train_once_flattened(tmp_path):
    env, wrap = registered(DictObservations), "dqn.wrappers = [@flatten_observation]"
    run = tf2rl_ports.train(
        "dqn/origin", env=env, bindings=[wrap, "dqn.execution = 'plain'"], steps=110, out=tmp_path
    )
    assert tf2rl_ports.load(run).act([1.0, 0.0, 3.0]) in (0, 1)


def test_a_missing_extra_is_named(monkeypatch, tmp_path):
    for module in [name for name in sys.modules if name.startswith("gymnasium.envs.mujoco")]:
        monkeypatch.delitem(sys.modules, module)
    monkeypatch.setitem(sys.modules, "mujoco", None)
    with pytest.raises(BadInput, match=r"pip install '\.\[mujoco\]'"):
        tf2rl_ports.train("ddpg/halfcheetah", out=tmp_path)
