"""The ports by name. A port's module, and with it TensorFlow, is imported only when it is used."""

import importlib
import inspect
import re
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import tf2rl_ports
from tf2rl_ports import user_code
from tf2rl_ports.compute.runtime import start_tensorflow
from tf2rl_ports.config.resolved import Config
from tf2rl_ports.config.users_gin import UsersGin
from tf2rl_ports.errors import BadInput, did_you_mean

if TYPE_CHECKING:
    from tf2rl_ports.training.contract import Port

PORTS = {
    "dqn": "dqn.port:DQNPort",
    "ddpg": "ddpg.port:DDPGPort",
    "a3c": "actor_critic.port:A3C",
    "paac": "actor_critic.port:PAAC",
    "ppo": "ppo.port:PPOPort",
    "sac": "spinning_up.port:SACPort",
    "td3": "spinning_up.port:TD3Port",
    "apex": "apex.port:ApexPort",
    "mpi_pg": "mpi_pg.port:MpiPgPort",
    "nav_a3c": "navigation.port:NavA3CPort",
    "nav_dqn": "navigation.port:NavDQNPort",
}


def get_port(name: str, given: Mapping[str, Any] | None = None, **role: object) -> "Port":
    """A stock port's name, or `module:Class`. `train` passes its `job_name`, `task` and `learner` as `role`."""
    if user_code.is_name(name):
        return _outside_port(name, given or {})
    if name not in PORTS:
        raise BadInput(f"Unknown port {name!r}.{did_you_mean(name, PORTS)} The ports are {', '.join(PORTS)}.")
    module, _, attribute = PORTS[name].partition(":")
    # A port's package may set what TensorFlow reads only once, such as which GPUs it sees.
    package = importlib.import_module(f"tf2rl_ports.ports.{module.rpartition('.')[0]}")
    if hasattr(package, "before_tensorflow"):
        package.before_tensorflow(**role)
    start_tensorflow()
    return getattr(importlib.import_module(f"tf2rl_ports.ports.{module}"), attribute)()


def port_of(config: Config) -> "Port":
    return get_port(config.port, config.objects)


def stock_name(port_type: type) -> str | None:
    names = {f"tf2rl_ports.ports.{path}": name for name, path in PORTS.items()}
    return names.get(user_code.name_of(port_type))


def owners_of(port: "Port") -> list[str]:
    """The names under which a port's settings bind, of which the first is written.

    That is its `name` if it has one, or that of the stock port from which it descends, or else its class's.
    """
    if stock := stock_name(type(port)):
        return [stock]
    own, named = type(port).__name__, getattr(port, "name", None)
    names = [named] if isinstance(named, str) and named.isidentifier() else []
    names += [name for each in type(port).__mro__ if (name := stock_name(each))][:1]
    return [*names, own, own.lower(), re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", own).lower()]


def ports_in(modules: Sequence[str]) -> list[str]:
    """Those that these modules define, each as `module:Class`."""
    base = tf2rl_ports.Port  # Which starts TensorFlow, before the modules do.
    with UsersGin(imports=list(modules)).active():
        members = (inspect.getmembers(sys.modules[name], inspect.isclass) for name in modules)
        classes = [each for of_module in members for _, each in of_module]
    ports = [each for each in classes if issubclass(each, base) and not inspect.isabstract(each)]
    return sorted({user_code.name_of(each) for each in ports if each.__module__ in modules})


def _outside_port(name: str, given: Mapping[str, Any]) -> "Port":
    base = tf2rl_ports.Port
    with UsersGin(objects=dict(given)).active():
        found = user_code.find(name)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise BadInput(f"{name} is not a subclass of tf2rl_ports.Port.")
    if inspect.isabstract(found):
        raise BadInput(f"{name} lacks {', '.join(sorted(found.__abstractmethods__))}, which a port needs.")
    settings_type = getattr(found, "settings_type", None)
    if not (isinstance(settings_type, type) and issubclass(settings_type, tf2rl_ports.CommonSettings)):
        raise BadInput(f"{name} needs a settings_type: a frozen dataclass that subclasses CommonSettings.")
    if inspect.get_annotations(settings_type) and "__dataclass_fields__" not in vars(settings_type):
        raise BadInput(f"{settings_type.__name__} needs the decorator @dataclass(frozen=True, kw_only=True).")
    return found()
