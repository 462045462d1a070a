"""`init_from`: a new run takes each layer of another run that has the same name, shapes and meaning."""

import collections
import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tf2rl_ports.config import CommonSettings
from tf2rl_ports.config.trust import Trust
from tf2rl_ports.envs.spaces import Spaces, differences
from tf2rl_ports.errors import BadInput, logger
from tf2rl_ports.policy.probe import passes, take_probe
from tf2rl_ports.rl import weights
from tf2rl_ports.rl.named_weights import Networks, edge_weights, layer_of, named_layers, named_weights
from tf2rl_ports.run.checkpoints import Checkpoint
from tf2rl_ports.training.environment import network_spaces
from tf2rl_ports.training.gym_port import GymPort
from tf2rl_ports.training.job import Job
from tf2rl_ports.training.old_states import stored_agent
from tf2rl_ports.training.registry import port_of
from tf2rl_ports.training.saved import IMPORTED, find_policy
from tf2rl_ports.training.trainer import Trainer

_READING_SETTINGS = ("normalize_observations", "observation_scale")


class WarmStart:
    def __init__(self, source: str, settings: CommonSettings, trust: Trust) -> None:
        saved = find_policy(source, settings.init_checkpoint)
        self.source, self.port, self.agent_steps = source, saved.port, saved.agent_steps
        config = saved.config(trust)
        policy, port = saved.policy_under(config), port_of(config)
        self.networks, self.spaces = {"": policy.model}, network_spaces(policy.spaces)
        stored = stored_agent(saved.checkpoint.read("state")) if saved.checkpoint else {}
        if stored and isinstance(port, GymPort):
            with config.in_gin():
                source_agent = port.stock_agent(config.settings, policy.spaces)
            self.networks = {**source_agent.holdings.with_networks_of(stored), **self.networks}
        then, now = config.settings, vars(settings)
        self.names = {name: settings.name_for_weight(name, then) for name in named_weights(self.networks)}
        """The new run's name for each of the source's weights."""
        self.settings = {name: value for name, value in vars(then).items() if now.get(name, value) != value}
        """The source's values of those that differ."""
        self.added = stored.get("added", {})
        """The variables of whatever the source's subclass held, by attribute."""

    @classmethod
    def read(cls, settings: CommonSettings, trust: Trust) -> "WarmStart | None":
        """None without `init_from`. It builds the source's networks, so seed Keras afterwards."""
        if settings.init_from is None:
            if settings.init_checkpoint is not None:
                raise BadInput(
                    "--init_checkpoint chooses among the policies of --init_from, which is not given."
                )
            return None
        source = settings.init_from.replace("{seed}", str(settings.seed))
        if source.startswith(IMPORTED):
            raise BadInput(
                f"This configuration is that of a run imported from {source.removeprefix(IMPORTED)}. Repeat it "
                "with `tf2rl-ports import`, or give that run's folder to --init_from."
            )
        return cls(source, settings, trust)

    def apply(self, trainer: Trainer) -> dict[str, Any]:
        """Returns what `run.json` records of it."""
        record = self.give_to(trainer.networks(), trainer.policy.spaces)
        trainer.adopt_weights()
        return record

    def give_to(self, networks: Networks, spaces: Spaces) -> dict[str, Any]:
        ours, layers = named_weights(networks), named_layers(networks)
        offered = self._offered(networks)
        # A layer is taken whole or not at all: a bias means nothing without its kernel.
        misfits = {layer: _misfit(offered.get(layer, {}), ours) for layer in layers}
        misfits |= self._changed_meanings(networks[""], network_spaces(spaces), misfits)
        taken = [layer for layer, misfit in misfits.items() if not misfit]
        fresh = {layer: f"{layer} ({misfit})" for layer, misfit in misfits.items() if misfit}
        unused = [layer for layer in offered if layer not in layers]
        if not taken:
            raise BadInput(
                f"No layer of {self.source} fits this network. Ours: {_listed(fresh.values())}. "
                f"Its others: {_listed(unused)}."
            )
        if frozen := [reason for layer, reason in fresh.items() if not layers[layer].trainable]:
            raise BadInput(
                f"These layers would be frozen at random values: {_listed(frozen)}. Let them learn."
            )
        for layer in taken:
            for name, value in offered[layer].items():
                ours[name].assign(value)
        for network in networks.values():
            weights.finalize(network)
        if fresh.keys().isdisjoint(named_layers({"": networks[""]})):
            self._require_same_outputs(networks[""], network_spaces(spaces), unused)
        logger.info(
            "Starting from %s at its step %s.\n  Taken: %s\n  Left fresh: %s%s",
            *(self.source, f"{self.agent_steps:,}", _listed(taken), _listed(fresh.values())),
            f"\n  Not used: {_listed(unused)}" if unused else "",
        )
        record = {"source": self.source, "port": self.port, "agent_steps": self.agent_steps}
        return {**record, "taken": taken, "fresh": list(fresh)}

    def _offered(self, networks: Networks) -> dict[str, dict[str, np.ndarray]]:
        """The source's values, by layer and weight, under the new run's names."""
        theirs = named_weights(self.networks)
        values = {self.names[name]: np.asarray(each.numpy()) for name, each in theirs.items()}
        for prefix, network in networks.items():
            if len(added := self.added.get(prefix.rstrip("/"), ())) == len(network.variables):
                by_id = dict(zip(map(id, network.variables), added, strict=True))
                values |= {name: by_id[id(each)] for name, each in named_weights({prefix: network}).items()}
        offered: dict[str, dict[str, np.ndarray]] = collections.defaultdict(dict)
        for name in filter(None, values):
            offered[layer_of(name)][name] = values[name]
        return offered

    def _changed_meanings(
        self, model: keras.Model, spaces: Spaces, misfits: dict[str, str]
    ) -> dict[str, str]:
        """The layers that fit by shape, but meet an observation or an action that is not the source's; and why."""
        found = differences(self.spaces, spaces, any_image_size=True)
        if (then := _scalings(self.networks[""])) != (now := _scalings(model)):
            found.setdefault("observation", f"pixels were scaled as {then}, and are now as {now}")
        if "action" in found and self.spaces.action_size != spaces.action_size:
            del found["action"]  # The shapes show it.
        reasons = {}
        for prefix, network in self.networks.items():
            if not (found and isinstance(network, keras.Function)):
                continue
            (observing, *others), acting = edge_weights(network)
            further = zip(others, network.inputs[1:], strict=True)
            actions = [ids for ids, each in further if "action" in each.name]
            edges = {"observation": observing, "action": set().union(*actions, () if prefix else acting)}
            for name, weight in named_weights({prefix: network}).items():
                for side, reason in found.items():
                    if id(weight) in edges[side] and misfits.get(layer_of(name)) == "":
                        reasons[layer_of(name)] = reason
        wanted = [f"{name} = {self.settings[name]}" for name in _READING_SETTINGS if name in self.settings]
        if wanted and found.get("observation") in reasons.values():
            raise BadInput(
                f"In {self.source}, {found['observation']}. To start from it, bind {_listed(wanted)}."
            )
        return reasons

    def _require_same_outputs(self, model: keras.Model, spaces: Spaces, unused: list[str]) -> None:
        """For what no shape shows, such as an activation."""
        if differences(self.spaces, spaces) or any(name != ours for name, ours in self.names.items()):
            return
        probe = take_probe(self.networks[""], spaces)
        if probe and not passes(model, probe, compared=1):
            raise BadInput(
                f"This network takes all its layers from {self.source}, and yet gives other outputs. Bind the "
                f"network's settings as they are there. Those that differ: {_listed(self.settings)}. Its layers that "
                f"have no place here: {_listed(unused)}."
            )


def _misfit(offered: dict[str, np.ndarray], ours: dict[str, Any]) -> str:
    """Why a layer cannot take these weights; empty if it can."""
    for name, value in offered.items():
        if name not in ours:
            return "another kind of layer there"
        if value.shape != (here := tuple(ours[name].shape)):
            return f"{list(value.shape)} there, {list(here)} here"
    return "" if offered else "not in the source"


def _scalings(model: keras.Model) -> str:
    layers = [layer for layer in model.layers if isinstance(layer, keras.layers.Rescaling)]
    steps = [
        f"{each.scale:.4g} x + {each.offset:.4g}" for each in layers if (each.scale, each.offset) != (1, 0)
    ]
    return " then ".join(steps) or "x"


def with_stored_source(job: Job, checkpoint: Checkpoint) -> Job:
    """A run that continues keeps the source that it began with, whether or not the command names it again."""
    settings = job.config.settings
    source, choice = checkpoint.setting("init_from"), checkpoint.setting("init_checkpoint")
    named = None if settings.init_from is None else _origin(settings.init_from, settings.init_checkpoint)
    if named and (source is None or _origin(source, choice) != named):
        start = f"{source} ({choice or 'last'})" if source else "fresh weights"
        raise BadInput(
            f"{job.out} holds a run that started from {start}. To continue it, leave out --init_from; for a "
            "new run, choose another folder."
        )
    return dataclasses.replace(job, config=job.config.with_settings(init_from=source, init_checkpoint=choice))


def _origin(source: str, choice: object) -> tuple[Path, str]:
    return Path(source).expanduser().resolve(), "last" if choice is None else str(choice)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(names) or "nothing"
