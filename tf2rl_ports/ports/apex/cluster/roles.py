"""Which role of a cluster this process takes, and where its learner is. Imports no TensorFlow."""

import ipaddress
import json
import re
import socket
from collections.abc import Mapping
from typing import NamedTuple

from tf2rl_ports.errors import BadInput
from tf2rl_ports.parallel.resources import own_variables
from tf2rl_ports.user_code.signatures import user_secret

TOKEN_VARIABLE = "TF2RL_PORTS_TOKEN"
ACTORS_ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "-1",
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "1",
    "OMP_NUM_THREADS": "1",
}

_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<host>[^:\s]+)):(?P<port>\d{1,5})")


class Address(NamedTuple):
    host: str
    """An IP address."""
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Endpoint(NamedTuple):
    """Where the learner is, and the secret that it shares with its actors."""

    address: Address
    token: str


ANY_LOOPBACK_PORT = Address("127.0.0.1", 0)


class Role(NamedTuple):
    """What one source says; None where it says nothing."""

    job_name: str | None = None
    task: int | None = None
    learner: str | None = None
    num_actors: int | None = None


def role_of(flags: Role, variables: Mapping[str, str]) -> Role | None:
    """Flags come first, then `TF_CONFIG`, then Slurm. With None, this process starts everything."""
    described = _from_tf_config(variables) or _from_slurm(flags, own_variables(variables)) or Role()
    role = described._replace(**{name: value for name, value in flags._asdict().items() if value is not None})
    if role == Role():
        return None
    role = role._replace(job_name=role.job_name or "learner")
    if role.job_name not in ("learner", "actor"):
        raise BadInput(f"The job's name must be learner or actor, not {role.job_name!r}.")
    if role.job_name == "actor" and not (isinstance(role.task, int) and role.task >= 0):
        raise BadInput("An actor needs its number: add --task K, with K from 0.")
    if role.job_name == "learner" and flags.task:
        raise BadInput(f"The learner is task 0. For actor {flags.task}, add --job_name actor.")
    return role


def resolved(text: str) -> Address:
    parts = _ADDRESS.fullmatch(text.strip())
    if not parts or not 0 < int(parts["port"]) < 2**16:
        raise BadInput(f"The learner's address must be HOST:PORT, with a port up to 65535; not {text!r}.")
    host = parts["ipv6"] or parts["host"]
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise BadInput(f"Cannot find the learner's host, {host}: {error}.") from error
    ipv4_first = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return Address(str(ipv4_first[4][0]), int(parts["port"]))


def endpoint_at(address: Address, variables: Mapping[str, str]) -> Endpoint:
    loopback = ipaddress.ip_address(address.host).is_loopback
    token = variables.get(TOKEN_VARIABLE, "").strip()
    if loopback and _slurm_number(own_variables(variables), "SLURM_STEP_NUM_NODES", 1) > 1:
        raise BadInput(
            f"This Slurm step spans several nodes, which cannot all reach {address}. Give --learner "
            "HOST:PORT with the first node's address on the cluster's network."
        )
    if not (token or loopback):
        raise BadInput(
            f"{address} is beyond loopback, so the learner and its actors need a shared token. Give "
            f"all the same secret, as in: export {TOKEN_VARIABLE}=$(openssl rand -hex 16)"
        )
    return Endpoint(address, token or _user_token())


def checked_free(address: Address) -> Address:
    """Refuses an address that cannot be listened on. For port 0, returns a free port."""
    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(address)
            return Address(address.host, probe.getsockname()[1])
    except OSError as error:
        raise BadInput(
            f"The learner cannot listen on {address}: {error.strerror}. Give --learner an address of this "
            "machine, and a free port."
        ) from error


def _user_token() -> str:
    """Shared by this user's commands, through a file that nobody else can read."""
    try:
        return user_secret("apex_token")
    except OSError as error:
        raise BadInput(f"Cannot keep a token: {error}. Fix that, or set {TOKEN_VARIABLE}.") from error


def _from_tf_config(variables: Mapping[str, str]) -> Role | None:
    try:
        config = json.loads(variables.get("TF_CONFIG", "").strip() or "{}")
        cluster, task = config.get("cluster", {}), config.get("task", {})
        if not (cluster or task):
            return None
        # `chief` and `worker` are the names that Kubeflow and Vertex AI write.
        job_name = {"chief": "learner", "worker": "actor"}.get(task.get("type"), task.get("type"))
        learners = cluster.get("learner") or cluster.get("chief") or [None]
        actors = cluster.get("actor") or cluster.get("worker") or []
        if not (isinstance(learners, list) and isinstance(learners[0], str | None)):
            raise TypeError("the learner's address must be a string in a list")
        return Role(job_name, int(task.get("index", 0)), learners[0], len(actors) or None)
    except (ValueError, TypeError, AttributeError) as error:
        raise BadInput(
            f"Cannot read TF_CONFIG: {error}. It must look like "
            '{"cluster": {"learner": ["HOST:PORT"]}, "task": {"type": "actor", "index": 0}}'
        ) from error


def _from_slurm(flags: Role, variables: Mapping[str, str]) -> Role | None:
    if "SLURM_PROCID" not in variables:
        return None
    rank = _slurm_number(variables, "SLURM_PROCID", 0)
    if flags.job_name:
        return Role(task=rank)
    # A batch script has SLURM_NTASKS too, though it is a single process; only `srun` sets the step's count.
    tasks = _slurm_number(variables, "SLURM_NTASKS", 1) if flags.learner or rank else 1
    tasks = _slurm_number(variables, "SLURM_STEP_NUM_TASKS", tasks)
    if tasks < 2:
        return None
    return Role("actor" if rank else "learner", max(rank - 1, 0), None, tasks - 1)


def _slurm_number(variables: Mapping[str, str], name: str, default: int) -> int:
    try:
        return int(variables.get(name, default))
    except ValueError:
        raise BadInput(f"{name} must be a whole number, not {variables[name]!r}.") from None
