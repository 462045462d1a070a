"""Roles from flags and variables, and the origin's config.json."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import tf2rl_ports
from tests.apex.stand_ins import tiny
from tf2rl_ports.errors import BadInput
from tf2rl_ports.ports.apex.cluster.roles import TOKEN_VARIABLE, Address, Role, endpoint_at, resolved, role_of
from tf2rl_ports.training.configure import read_target
from tf2rl_ports.user_code.signatures import HOME_VARIABLE

CLUSTER = {"learner": ["head:7"], "actor": ["a:1", "b:1"]}
SRUN = {"SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "4"}
ORIGINS = {
    "impala": {"batch_size": 1, "env": "not ours"},
    "apex": {
        "server_ip": "localhost",
        "server_port": 8000,
        "num_actors": 20,
        "env": ["BreakoutDeterministic-v4"] * 19 + ["PongDeterministic-v4"],
        "available_action": [4] * 19 + [6],
        "batch_size": 32,
        "queue_size": 32,
        "model_input": [84, 84, 4],
        "model_output": 6,
        "reward_clipping": "abs_one",
        "trajectory": 32,
        "start_learning_rate": 1e-4,
        "end_learning_rate": 0.0,
        "learning_frame": 1e14,
        "gradient_clip_norm": 40.0,
        "discount_factor": 0.99,
        "optimization_method": "adam",
    },
}
TEXT = json.dumps(ORIGINS, indent="\t")


def tf_config(job_name, index, cluster=CLUSTER):
    return {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": job_name, "index": index}})}


def from_json(tmp_path, data):
    (tmp_path / "config.json").write_bytes(data)
    return read_target("apex/origin").config({}, tmp_path / "config.json").settings


@pytest.mark.parametrize(
    ("flags", "variables", "role"),
    [
        (Role(), {}, None),
        (Role(), {"TF_CONFIG": "{}"}, None),
        (Role(), {"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}, None),
        (Role(task=0), {}, Role("learner", 0)),
        (Role("actor", 3, "x:1"), {}, Role("actor", 3, "x:1")),
        (Role(), tf_config("learner", 0), Role("learner", 0, "head:7", 2)),
        (Role(), tf_config("actor", 1), Role("actor", 1, "head:7", 2)),
        (Role(task=0, learner="x:1"), tf_config("actor", 1), Role("actor", 0, "x:1", 2)),
        (Role(), tf_config("worker", 0, {"chief": ["c:1"], "worker": ["w:1"]}), Role("actor", 0, "c:1", 1)),
        (Role(learner="x:1"), {**SRUN, "SLURM_PROCID": "0"}, Role("learner", 0, "x:1", 3)),
        (Role(learner="x:1"), {**SRUN, "SLURM_PROCID": "3"}, Role("actor", 2, "x:1", 3)),
        (Role("actor"), {**SRUN, "SLURM_PROCID": "3"}, Role("actor", 3)),
    ],
)
def test_role(flags, variables, role):
    assert role_of(flags, variables) == role


def test_addresses():
    assert resolved("localhost:80") == Address("127.0.0.1", 80)
    assert str(resolved("[::1]:80")) == "[::1]:80"
    # These two only judge an address: they open nothing.
    assert endpoint_at(Address("192.0.2.1", 80), {TOKEN_VARIABLE: "secret\n"}).token == "secret"
    with pytest.raises(BadInput, match=TOKEN_VARIABLE):
        endpoint_at(Address("0.0.0.0", 80), {})


def test_without_a_token_one_users_commands_share_a_private_one(tmp_path, monkeypatch):
    def token(_=None):
        return endpoint_at(Address("127.0.0.1", 80), {}).token

    def new_home(name):
        (tmp_path / name).mkdir()
        monkeypatch.setenv(HOME_VARIABLE, str(tmp_path / name))

    new_home("other")
    others = token()
    new_home("me")
    with ThreadPoolExecutor(8) as commands:
        (mine,) = set(commands.map(token, range(8)))
    (file,) = [path for path in (tmp_path / "me").rglob("*") if path.is_file()]
    assert len(mine) == 32 and mine != others and file.stat().st_mode & 0o777 == 0o600

    for mode, text in ((0o644, mine), (0o600, "\n")):
        file.write_text(text), file.chmod(mode)
        with pytest.raises(BadInput, match="empty, or open to other users"):
            token()
    monkeypatch.setenv(HOME_VARIABLE, str(file))
    with pytest.raises(BadInput, match=f"Cannot keep a token.* set {TOKEN_VARIABLE}"):
        token()


@pytest.mark.parametrize(
    ("flags", "variables", "cause"),
    [
        ({"job_name": "actor"}, {}, "add --task K"),
        ({"task": 2}, {}, "add --job_name actor"),
        ({"learner": "localhost"}, {}, "HOST:PORT"),
        ({"learner": "localhost:70000"}, {}, "HOST:PORT"),
        ({}, {"TF_CONFIG": "{"}, "Cannot read TF_CONFIG"),
        ({}, {"TF_CONFIG": "[1]"}, "Cannot read TF_CONFIG"),
        ({}, tf_config("ps", 0), "learner or actor, not 'ps'"),
        ({}, {**SRUN, "SLURM_PROCID": "0", "SLURM_STEP_NUM_NODES": "2"}, "spans several nodes"),
    ],
)
def test_a_bad_role_is_refused_before_anything_is_written(flags, variables, cause, tmp_path, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(BadInput, match=cause):
        tf2rl_ports.train("apex/cartpole", out=tmp_path / "run", bindings=tiny(), **flags)
    assert not (tmp_path / "run").exists()


def test_more_actors_than_fit_in_memory_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("tf2rl_ports.parallel.resources.available_bytes", lambda: 10**9)
    with pytest.raises(BadInput, match="Lower --workers"):
        tf2rl_ports.train("apex/breakout", out=tmp_path)


@pytest.mark.parametrize(
    "data",
    [TEXT.encode(), TEXT.encode("utf-8-sig"), TEXT.replace("\n", "\r\n").encode("utf-16")],
    ids=["plain", "marked", "windows"],
)
def test_the_origins_config_as_editors_save_it(data, tmp_path):
    differences = {"env": ["Breakout"] * 19 + ["Pong"], "available_action": [4] * 19 + [6], "num_actions": 6}
    bindings = [f"apex.{name} = {value}" for name, value in differences.items()]
    assert from_json(tmp_path, data) == read_target("apex/breakout", bindings=bindings).config({}).settings


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"batch_size": 32', '"batch_size": 0', "line 54: apex.batch_size cannot be 0"),
        ('"batch_size": 32', '"batchsize": 32', "line 54: .* Did you mean apex.batch_size"),
        ('"batch_size": 32', "'batch_size': 32", "line 54: .* double quotes"),
        ("0.99", "NaN", "must be finite"),
        ("84,", "42,", r"model_input must be \[84, 84, 4\]"),
        ('"apex"', '"r2d2"', 'no "apex" section'),
        pytest.param("0.99", "[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_fault_in_the_origins_config_is_named(old, new, cause, tmp_path):
    with pytest.raises(BadInput, match=cause):
        from_json(tmp_path, TEXT.replace(old, new).encode())
