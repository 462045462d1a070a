"""The origin's six models, as choices of layers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from tf2rl_ports.ports.actor_critic.layers import SpatialSoftmax, WhatAndWhere


@dataclass(frozen=True)
class Architecture:
    """Every model is convolutions, a summary of their maps, the dense layer `fc`, and two heads."""

    kernels: tuple[tuple[int, int], ...] = ((8, 4), (4, 2), (3, 1))
    """Size and stride of each convolution. The third, the Nature network's, needs a third `conv_filters`."""
    local_weight_sharing: Literal["glorot", "fan_in"] | None = None
    """The initializer of LWS layers, or None for plain convolutions."""
    last_relu: bool = True
    summary: type[SpatialSoftmax] | None = None
    """None flattens the maps."""
    head: Literal["dense", "lpq", "glpq"] = "dense"

    @property
    def needs_images(self) -> bool:
        return bool(self.local_weight_sharing or self.summary)


_FINE_KERNELS = ((5, 3), (3, 2), (3, 1))


def a3cff() -> Architecture:
    return Architecture()


def a3clpq() -> Architecture:
    return Architecture(head="lpq")


def a3cglpq() -> Architecture:
    return Architecture(head="glpq")


def a3css() -> Architecture:
    return Architecture(_FINE_KERNELS, last_relu=False, summary=SpatialSoftmax)


def a3cww() -> Architecture:
    return Architecture(_FINE_KERNELS, summary=WhatAndWhere)


def a3clws(*, initializer: Literal["glorot", "fan_in"] = "fan_in") -> Architecture:
    """Local weight sharing. The origin leaves these layers at Glorot's initializer, unlike its others.

    initializer: The first weights of the layers with local weight sharing.
    """
    return Architecture(local_weight_sharing=initializer)


MODELS: dict[str, Callable[..., Architecture]] = {
    model.__name__: model
    for model in (a3cff, a3clpq, a3cglpq, a3css, a3cww, a3clws)  # type: ignore[misc]
}
