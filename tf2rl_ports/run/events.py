"""TensorBoard's event records, encoded directly: `tf.summary` costs more per value than a small update."""

import struct
import time
from collections.abc import Callable, Mapping

import google_crc32c
import numpy as np
from numpy.typing import ArrayLike
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.types_pb2 import DT_STRING

_MAX_BUCKETS = 30


class Board:
    """One TensorBoard run. `write` takes whole records."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write

    def scalars(self, values: Mapping[str, float], step: int) -> None:
        event = Event(wall_time=time.time(), step=step)
        add = event.summary.value.add
        for tag, value in values.items():
            add(tag=tag, simple_value=value)
        self._write(_record(event))

    def histogram(self, tag: str, values: ArrayLike, step: int) -> None:
        numbers = np.asarray(values, np.float64).ravel()
        counts, edges = np.histogram(numbers, _MAX_BUCKETS)
        event = Event(wall_time=time.time(), step=step)
        histogram = event.summary.value.add(tag=tag).histo
        histogram.min, histogram.max, histogram.num = numbers.min(), numbers.max(), numbers.size
        histogram.sum, histogram.sum_squares = numbers.sum(), np.square(numbers).sum()
        histogram.bucket_limit.extend(edges[1:].tolist())
        histogram.bucket.extend(counts.tolist())
        self._write(_record(event))

    def text(self, tag: str, markdown: str, step: int) -> None:
        event = Event(wall_time=time.time(), step=step)
        value = event.summary.value.add(tag=tag)
        value.metadata.plugin_data.plugin_name = "text"
        value.tensor.dtype = DT_STRING
        value.tensor.string_val.append(markdown.encode())
        self._write(_record(event))

    def graph(self, serialized_graph_def: bytes) -> None:
        self._write(_record(Event(wall_time=time.time(), graph_def=serialized_graph_def)))


def file_header() -> bytes:
    return _record(Event(wall_time=time.time(), file_version="brain.Event:2"))


def _record(event: Event) -> bytes:
    payload = event.SerializeToString()
    length = struct.pack("<Q", len(payload))
    return length + _masked_crc(length) + payload + _masked_crc(payload)


def _masked_crc(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)
