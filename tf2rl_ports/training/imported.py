"""Puts a converted TF1 checkpoint into a new trainer. Unlike a warm start, it takes everything or nothing."""

import logging
from dataclasses import dataclass
from typing import Any

import keras

from tf2rl_ports.errors import BadInput
from tf2rl_ports.rl.named_weights import layer_of, named_weights
from tf2rl_ports.rl.optimizers import Adam
from tf2rl_ports.training.tf1 import Converted, some_of
from tf2rl_ports.training.trainer import Trainer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Imported:
    converted: Converted

    def apply(self, trainer: Trainer) -> dict[str, Any]:
        """Returns what `run.json` records of it."""
        converted, ours = self.converted, named_weights(trainer.networks())
        self._require_fit(ours)
        for name, value in converted.weights.items():
            ours[name].assign(value)
        fresh = self._fill_optimizers(trainer, ours)
        trainer.adopt_weights()
        trainer.schedule.last_eval_step = converted.agent_steps
        if len(fresh) == sum(weight.trainable for weight in ours.values()):
            optimizer = "The file has no state for this optimizer, so it starts afresh."
        elif fresh:
            optimizer = f"The optimizer's state is taken, except for {some_of(fresh)}."
        else:
            optimizer = "The optimizer's state is taken."
        logger.info("Read %s, of step %s. %s", converted.source, f"{converted.agent_steps:,}", optimizer)
        record = {"source": converted.source, "port": "tf1", "agent_steps": converted.agent_steps}
        return {**record, "taken": list(dict.fromkeys(map(layer_of, converted.weights))), "fresh": []}

    def _require_fit(self, ours: dict[str, keras.Variable]) -> None:
        theirs = self.converted.weights
        # A constant that follows from the settings, such as LPQ's temperature, is in no file.
        lacking = [name for name, weight in ours.items() if name not in theirs and weight.ndim]
        misfits = [
            f"{name} is {list(value.shape)} there and {list(ours[name].shape)} here"
            for name, value in theirs.items()
            if name in ours and value.shape != tuple(ours[name].shape)
        ]
        faults = {
            "It would lose": [name for name in theirs if name not in ours],
            "It lacks": lacking,
            "Shapes differ:": misfits,
        }
        if found := "".join(f"\n  {kind} {some_of(names)}." for kind, names in faults.items() if names):
            raise BadInput(
                f"{self.converted.source} is not of the network that these settings build. Import into the original "
                f"preset, with the --env and -p that it was trained with.{found}"
            )

    def _fill_optimizers(self, trainer: Trainer, ours: dict[str, keras.Variable]) -> list[str]:
        """Returns the names of the trained weights that keep fresh slots."""
        filled = set()
        adam_powers = self.converted.adam_powers
        for optimizer in trainer.agent.holdings.optimizers():
            for name, saved in self.converted.slots.items():
                slots = optimizer.slots_of(ours[name])
                for kind in slots.keys() & saved.keys():
                    if saved[kind].shape != slots[kind].shape:
                        raise BadInput(
                            f"The optimizer's state for {name} has another shape than that weight."
                        )
                    slots[kind].assign(saved[kind])
                    filled.add(name)
                network = name.removesuffix("/".join(name.split("/")[-2:]))
                if isinstance(optimizer, Adam) and slots and "m" in saved and network in adam_powers:
                    optimizer.powers.assign(adam_powers[network])
        return [name for name, weight in ours.items() if weight.trainable and name not in filled]
