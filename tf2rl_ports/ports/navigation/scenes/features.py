"""2048 features of a view, with no trained weights."""

import functools

import cv2
import numpy as np

from tf2rl_ports.ports.navigation.scenes.scene import FEATURES

_THUMBNAIL_SIZE = (24, 18)
_BANDWIDTH = 0.12  # the root-mean-square difference of thumbnails at which views stop looking alike
_THRESHOLD, _SCALE = 0.3, 1.7


def thumbnail(view: np.ndarray) -> np.ndarray:
    return cv2.resize(view, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA).ravel() / 255


def random_features(thumbnails: np.ndarray) -> np.ndarray:
    """[B, 2048] rectified random Fourier features (Rahimi and Recht, 2007) of thumbnails.

    Similar views get similar features. Like ResNet's they are never negative and of the order of 1.
    """
    directions, phases = _projection(thumbnails.shape[1])
    return (_SCALE * np.maximum(np.cos(thumbnails @ directions + phases) - _THRESHOLD, 0)).astype(np.float32)


@functools.cache
def _projection(inputs: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.RandomState(0)  # one stream in every NumPy version, and one extractor for all scenes
    directions = rng.standard_normal((inputs, FEATURES)) / (_BANDWIDTH * np.sqrt(inputs))
    return directions, rng.uniform(0, 2 * np.pi, FEATURES)
