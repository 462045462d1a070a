"""Images as losslessly compressed uint8 frames, which the observations that show them share."""

import itertools
import zlib
from collections.abc import Mapping

import cv2
import numpy as np
from gymnasium.spaces import Box
from numpy.typing import DTypeLike

from tf2rl_ports.rl.layers import is_image

Columns = Mapping[str, np.ndarray]

_FRAMES, _ENDS, _INDEX = "frames", "frame_ends", "_frame"


class Packer:
    """A packed image is an object array with one `bytes` per channel. Other observations stay as they are."""

    def __init__(self, space: Box) -> None:
        self._shape = space.shape
        self.compresses = is_image(space.shape) and space.dtype == np.uint8
        self.column: tuple[tuple[int, ...], DTypeLike] = (
            (space.shape[-1:], object) if self.compresses else (space.shape, space.dtype.type)
        )
        """The shape and type of one packed observation."""
        self._latest: dict[bytes, bytes] = {}

    def pack(self, observation: np.ndarray) -> np.ndarray:
        """A frame that the previous observation showed too is not compressed again."""
        if not self.compresses:
            return observation
        frames = [frame.tobytes() for frame in cv2.split(observation)]
        self._latest = {frame: self._latest.get(frame) or zlib.compress(frame, 1) for frame in frames}
        return np.array([self._latest[frame] for frame in frames], object)

    def unpack(self, *batches: np.ndarray) -> list[np.ndarray]:
        """Batches of observations, from batches of packed ones. A frame that they share is inflated once."""
        if not self.compresses:
            return list(batches)
        height, width, _ = self._shape
        frames = {
            packed: np.ndarray((height, width), np.uint8, zlib.decompress(packed, bufsize=height * width))
            for packed in set(itertools.chain(*(batch.flat for batch in batches)))
        }
        unpacked = [np.empty((len(batch), *self._shape), np.uint8) for batch in batches]
        for batch, images in zip(batches, unpacked, strict=True):
            for channels, image in zip(batch.tolist(), images, strict=True):
                cv2.merge([frames[packed] for packed in channels], image)
        return unpacked


def to_plain(columns: Columns) -> dict[str, np.ndarray]:
    """Numeric arrays alone, for a file or the network. Each distinct frame appears once."""
    plain: dict[str, np.ndarray] = {}
    numbers: dict[bytes, int] = {}
    for name, column in columns.items():
        if column.dtype == object:
            index = [numbers.setdefault(frame, len(numbers)) for frame in column.flat]
            plain[name + _INDEX] = np.array(index, np.int32).reshape(column.shape)
        else:
            plain[name] = column
    if numbers:
        plain[_FRAMES] = np.frombuffer(b"".join(numbers), np.uint8)
        plain[_ENDS] = np.cumsum([len(frame) for frame in numbers])
    return plain


def from_plain(plain: Columns) -> dict[str, np.ndarray]:
    columns = dict(plain)
    if _FRAMES in columns:
        joined, ends = columns.pop(_FRAMES).tobytes(), columns.pop(_ENDS).tolist()
        frames = np.array([joined[start:end] for start, end in itertools.pairwise([0, *ends])], object)
        for name in [name for name in columns if name.endswith(_INDEX)]:
            columns[name.removesuffix(_INDEX)] = frames[columns.pop(name)]
    return columns
