"""Builds the optimizer that a configuration chooses: one of a port's own, or any of Keras's."""

import inspect
from collections.abc import Callable
from typing import Any

import keras

from tf2rl_ports.config import Part
from tf2rl_ports.config.parts import Options
from tf2rl_ports.errors import BadInput, did_you_mean
from tf2rl_ports.rl import weights
from tf2rl_ports.rl.optimizers import Adam, KerasOptimizer, Optimizer, as_optimizer


def keras_optimizer(*, name: str = "Adam", options: dict[str, Any] | None = None) -> keras.Optimizer:
    """`keras.optimizers.<name>(**options)`, at the port's learning rate.

    name: The class in `keras.optimizers`.
    options: Its keyword arguments.
    """
    kinds = {key: kind for key, kind in vars(keras.optimizers).items() if inspect.isclass(kind)}
    if name not in kinds:
        raise BadInput(f"Keras has no optimizer {name!r}.{did_you_mean(name, kinds)}")
    try:
        return kinds[name](**(options or {}))
    except (TypeError, ValueError) as error:
        raise BadInput(f"keras_optimizer.options do not suit {name}: {error}") from error


OPTIMIZERS: Options = {"adam": Adam, "keras_optimizer": keras_optimizer}


def build_optimizer(part: Callable[..., Any], model: keras.Layer, *further: Any) -> Optimizer:
    """A port's own part is called with the trainable variables and `further`, which `Adam` does not take.

    A part that needs no argument gives a Keras optimizer. That keeps its own learning rate, unless it is
    `keras_optimizer` with no rate among its options. In the place of a part, a port may give its origin's rule.
    """
    if not isinstance(part, Part):
        return part(weights.trainable(model))
    parameters = inspect.signature(part.function).parameters.values()
    positional = [each for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    needs_variables = any(each.default is each.empty and each.name not in part.bound() for each in positional)
    further = () if part.function is Adam else further
    built = part(weights.trainable(model), *further) if needs_variables else part()
    if not isinstance(built, keras.Optimizer):
        return as_optimizer(built, model, learning_rate=0.0)
    inner = getattr(built, "inner_optimizer", built)
    if inner.use_ema and not inner.ema_overwrite_frequency:
        raise BadInput(
            "With use_ema alone, Keras puts the averages in place as `fit` ends, and a run can always go on. Give "
            "the optimizer an ema_overwrite_frequency too."
        )
    follows = part.function is keras_optimizer and "learning_rate" not in (part.arguments["options"] or {})
    return KerasOptimizer(built, model.trainable_variables, follows_rate=follows)
