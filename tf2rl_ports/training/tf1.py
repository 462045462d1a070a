"""Reads the checkpoints of the TF1 originals. What their variables mean is in each port's `read_tf1`."""

import contextlib
import glob
import re
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf2rl_ports.config.text_files import read_config_text
from tf2rl_ports.errors import BadInput, logger
from tf2rl_ports.rl.named_weights import layer_of, named_weights
from tf2rl_ports.rl.optimizers import Adam
from tf2rl_ports.training.trainer import Trainer

Arrays = dict[str, np.ndarray]

_VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"
_SLOT = "/.OPTIMIZER_SLOT/optimizer/"
_ORIGINS_BETAS = (0.9, 0.999)
_BATCH_NORM = ("gamma", "beta", "moving_mean", "moving_variance")
_BATCH_NORM_EPSILON = 1e-3
_NAMES_SHOWN = 8
_ORIGINS_INPUTS = {"observation_scale": None, "observation_keys": None, "normalize_observations": False}


@dataclass
class Converted:
    """A checkpoint under our names, such as `dense1/kernel`, and in our layouts."""

    source: str
    agent_steps: int
    weights: Arrays
    slots: dict[str, Arrays] = field(default_factory=dict)
    """For each weight, its optimizer's slots under TF1's names: rms, mg and momentum, or m and v."""
    adam_powers: Arrays = field(default_factory=dict)
    """For each network's prefix, both betas to the power of its number of updates."""

    def apply(self, trainer: Trainer) -> dict[str, Any]:
        """Unlike a warm start, it takes everything or nothing. Returns what `run.json` records of it."""
        ours = named_weights(trainer.networks())
        self._require_fit(ours)
        for name, value in self.weights.items():
            ours[name].assign(value)
        fresh = self._fill_optimizers(trainer, ours)
        trainer.adopt_weights()
        trainer.schedule.last_eval_step = self.agent_steps
        if len(fresh) == sum(weight.trainable for weight in ours.values()):
            optimizer = "The file has no state for this optimizer, so it starts afresh."
        elif fresh:
            optimizer = f"The optimizer's state is taken, except for {some_of(fresh)}."
        else:
            optimizer = "The optimizer's state is taken."
        logger.info("Read %s, of step %s. %s", self.source, f"{self.agent_steps:,}", optimizer)
        record = {"source": self.source, "port": "tf1", "agent_steps": self.agent_steps}
        return {**record, "taken": list(dict.fromkeys(map(layer_of, self.weights))), "fresh": []}

    def _require_fit(self, ours: dict[str, keras.Variable]) -> None:
        theirs = self.weights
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
                f"{self.source} is not of the network that these settings build. Import into the original "
                f"preset, with the --env and -p that it was trained with.{found}"
            )

    def _fill_optimizers(self, trainer: Trainer, ours: dict[str, keras.Variable]) -> list[str]:
        """Returns the names of the trained weights that keep fresh slots."""
        filled = set()
        for optimizer in trainer.agent.holdings.optimizers():
            for name, saved in self.slots.items():
                slots = optimizer.slots_of(ours[name])
                for kind in slots.keys() & saved.keys():
                    if saved[kind].shape != slots[kind].shape:
                        raise BadInput(f"The optimizer's state for {name} differs from it in shape.")
                    slots[kind].assign(saved[kind])
                    filled.add(name)
                network = name.removesuffix("/".join(name.split("/")[-2:]))
                if isinstance(optimizer, Adam) and slots and "m" in saved and network in self.adam_powers:
                    optimizer.powers.assign(self.adam_powers[network])
        return [name for name, weight in ours.items() if weight.trainable and name not in filled]


class OldCheckpoint:
    """Variables are taken out one by one, so that whatever nobody asked for can be named at the end."""

    def __init__(self, path: Path) -> None:
        """`path` is a folder, a prefix, or one of a prefix's files."""
        self.prefix = _find_prefix(path)
        with self._reader() as reader:
            stored = reader.get_variable_to_shape_map()
        self._left = {name.removesuffix(_VALUE).removesuffix(":0"): name for name in sorted(stored)}

    def names(self, pattern: str) -> list[str]:
        """Those that are left and match, without their endings `:0` and `/.ATTRIBUTES/VARIABLE_VALUE`."""
        return [name for name in self._left if re.fullmatch(pattern, name)]

    def take(self, name: str) -> np.ndarray:
        if name not in self._left:
            raise BadInput(f"{self.prefix} lacks the variable {name}.")
        with self._reader() as reader:
            value = np.asarray(reader.get_tensor(self._left.pop(name)))
        if not np.isfinite(value).all():
            raise BadInput(f"{name} in {self.prefix} holds NaN or infinity. Try an earlier checkpoint.")
        return value

    def skip(self, pattern: str) -> None:
        for name in self.names(pattern):
            del self._left[name]

    def require(self, pattern: str, origin: str) -> None:
        if not self.names(pattern):
            raise BadInput(f"{self.prefix} is not a checkpoint of {origin}. It holds {some_of(self._left)}.")

    def finish(self) -> None:
        if self._left:
            raise BadInput(f"{self.prefix} holds variables that would be dropped: {some_of(self._left)}.")

    @contextlib.contextmanager
    def _reader(self) -> Iterator[Any]:
        try:
            with tempfile.TemporaryDirectory() as folder:
                prefix = str(self.prefix)
                # TensorFlow takes the path for a pattern, so one with [ ] is read through links.
                if glob.has_magic(prefix):
                    for name in glob.glob(f"{glob.escape(prefix)}.*"):
                        Path(folder, f"model{name.removeprefix(prefix)}").symlink_to(Path(name).absolute())
                    prefix = f"{folder}/model"
                yield tf.train.load_checkpoint(prefix)
        # The reader turns some of its errors into Python's own.
        except (tf.errors.OpError, ValueError, IndexError, RuntimeError) as error:
            raise BadInput(f"{self.prefix} is damaged or incomplete: {error}") from error


def read_eager(checkpoint: OldCheckpoint, prefix: str = "") -> Converted:
    """TF2_RL's layout, which DQN and DDPG share: a `tf.train.Checkpoint` of a model, its optimizer and a step."""
    checkpoint.require("model/.*", "TF2_RL's DQN or DDPG")
    converted = Converted(str(checkpoint.prefix), 0, {})
    for name in checkpoint.names(r"model/\w+/\w+"):
        ours = prefix + name.removeprefix("model/")
        converted.weights[ours] = checkpoint.take(name)
        slots = checkpoint.names(re.escape(name + _SLOT) + "(rms|mg|momentum|m|v)")
        converted.slots[ours] = {slot.rpartition("/")[2]: checkpoint.take(slot) for slot in slots}
    if checkpoint.names("optimizer/beta1_power"):
        # TF1 keeps the powers for the next update, and we keep those of the last.
        powers = [checkpoint.take(f"optimizer/beta{number}_power") for number in (1, 2)]
        converted.adam_powers[prefix] = np.minimum(np.divide(powers, _ORIGINS_BETAS), 1).astype(np.float32)
    if checkpoint.names("optimizer_step"):
        converted.agent_steps = int(checkpoint.take("optimizer_step"))
    checkpoint.skip("save_counter|_CHECKPOINTABLE_OBJECT_GRAPH")
    checkpoint.finish()
    return converted


def fold_batch_norm(converted: Converted, norm: str, following: str) -> None:
    """Moves a batch normalisation, if it is there, into the dense layer that directly follows it."""
    weights = converted.weights
    parts, kernel = [f"{norm}/{part}" for part in _BATCH_NORM], weights.get(f"{following}/kernel")
    shapes = {weights[name].shape if name in weights else None for name in parts}
    if kernel is None or shapes != {kernel.shape[:1]}:
        return
    gamma, beta, mean, variance = (weights.pop(name).astype(np.float64) for name in parts)
    scale = gamma / np.sqrt(variance + _BATCH_NORM_EPSILON)
    weights[f"{following}/kernel"] = (scale[:, None] * kernel).astype(np.float32)
    bias = weights[f"{following}/bias"] + (beta - scale * mean) @ kernel
    weights[f"{following}/bias"] = bias.astype(np.float32)
    # The moments of the old kernel are those of other inputs. The bias's gradient is as it was.
    for name in (*parts, f"{following}/kernel"):
        converted.slots.pop(name, None)
    logger.info("The batch normalisation %s is folded into %s, with the same outputs.", norm, following)


def require_setting(name: str, ours: object, origins: object) -> None:
    """For a setting that changes what the weights compute, and not their shapes."""
    if ours != origins:
        raise BadInput(
            f"The checkpoint was trained with {name} = {origins!r}, and with {ours!r} its weights would compute "
            f'something else. Add -p "{name} = {origins!r}", or import into the original preset.'
        )


def require_origins_inputs(settings: object, owner: str) -> None:
    """No origin's checkpoint knows of our other ways to present an observation."""
    for name, origins in _ORIGINS_INPUTS.items():
        require_setting(f"{owner}.{name}", getattr(settings, name, origins), origins)


def some_of(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


def _find_prefix(path: Path) -> Path:
    if path.name == "checkpoint" and path.is_file():
        path = path.parent
    if not path.is_dir():
        prefix = path.with_name(re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", path.name))
        if not Path(f"{prefix}.index").is_file():
            raise BadInput(
                f"{path} is neither a folder nor a TF1 checkpoint: there is no {prefix.name}.index."
            )
        return prefix
    prefixes = {index.stem: index.with_suffix("") for index in path.glob("*.index")}
    if not prefixes:
        below = sorted({str(index.parent) for index in path.glob("*/*.index")})
        hint = f" These do: {some_of(below)}." if below else ""
        raise BadInput(f"{path} holds no TF1 checkpoint.{hint}")
    # The folder has often been moved since, so only the last part of the recorded path counts.
    record = read_config_text(path / "checkpoint") if (path / "checkpoint").is_file() else ""
    named = re.search(r'^model_checkpoint_path: "(.*)"', record, re.MULTILINE)
    if (newest := PureWindowsPath(named[1]).name if named else None) in prefixes:
        return prefixes[newest]
    highest = max(prefixes, key=lambda name: [int(number) for number in re.findall(r"\d+", name)])
    if newest:
        logger.warning("%s names %s as its newest, which is not there. Taking %s.", path, newest, highest)
    return prefixes[highest]
