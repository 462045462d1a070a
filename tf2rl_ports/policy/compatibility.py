"""Whether weights that were trained in one environment's spaces mean the same in another's."""

from typing import Any

import numpy as np
from gymnasium.spaces import Dict

from tf2rl_ports.envs.reading import NUMERIC, Field, Path, Reading, name_of
from tf2rl_ports.envs.spaces import Spaces


def differences(trained: Spaces, given: Spaces, *, any_image_size: bool = False) -> dict[str, str]:
    """What differs, under "observation" and "action". Types that hold the same numbers do not count.

    `any_image_size` is for single layers: convolutions suit any size, and the shapes of the others show a change.
    """
    found = {}
    then, now = (
        {name_of(path): field for path, field in fields_of(spaces.observation).items()}
        for spaces in (trained, given)
    )
    if list(then) != list(now):
        found["observation"] = f"the observation's parts were {', '.join(then)} and are now {', '.join(now)}"
    elif changed := [name for name in then if not _mean_the_same(then[name], now[name], any_image_size)]:
        found["observation"] = "; ".join(
            f"{name} was read as {then[name]}, and is now read as {now[name]}" for name in changed
        )
    if _action_meaning(trained) != _action_meaning(given):
        found["action"] = f"actions were {trained.action} and are now {given.action}"
    for side in trained.flattened.keys() & given.flattened.keys():
        old, new = (", ".join(spaces.flattened[side]) for spaces in (trained, given))
        if old != new:
            found[side] = f"the {side} was flattened in the order {old}, and now in the order {new}"
    return found


def fields_of(space: Any) -> dict[Path, Field]:
    """The parts that are read, in the order in which a network gets them. A Dict here is a port's own."""
    if isinstance(space, Dict):
        return {(key, *path): field for key in sorted(space) for path, field in fields_of(space[key]).items()}
    return {field.path: field for field in Reading.of(space).fields}


def _mean_the_same(one: Field, other: Field, any_image_size: bool) -> bool:
    def meaning(field: Field) -> tuple[Any, ...]:
        start = np.ravel(field.space.start).tolist() if field.choices else None
        return field.choices, start, field.dtype, field.scale, field.axes, field.normalize

    is_resized = any_image_size and one.axes is not None and one.size != other.size
    return meaning(one) == meaning(other) and (is_resized or one.space.shape == other.space.shape)


def _action_meaning(spaces: Spaces) -> Any:
    if not isinstance(spaces.action, NUMERIC):
        return spaces.action
    dtype = np.float32 if spaces.continuous else np.int64
    bounds = [bound.astype(dtype).tolist() for bound in spaces.action_bounds]
    return spaces.continuous, spaces.multi_binary, spaces.action.shape, bounds
