"""Computes a scene's features from its views with ResNet-50."""

import shutil
from pathlib import Path

import cv2
import h5py
import keras
import numpy as np

from tf2rl_ports.errors import BadInput
from tf2rl_ports.policy.video import as_rgb
from tf2rl_ports.ports.navigation.scenes import file as scene_file
from tf2rl_ports.run.files import drafted

_INPUT_SIZE = (224, 224)
_BATCH_SIZE = 16


def write_resnet_features(path: Path, out: Path, weights: Path | None) -> None:
    """Writes `out`: the scene at `path`, which may be the same file, with one new vector per state."""
    with scene_file.open_scene_file(path) as file:
        views = scene_file.checked_views(file)
        model = _imagenet_model() if weights is None else _model_from_file(weights)
        model.compile(jit_compile=True)  # without XLA, small batches can take a very slow CPU path
        batches = (views[first : first + _BATCH_SIZE] for first in range(0, len(views), _BATCH_SIZE))
        features = np.concatenate([resnet_features(model, batch) for batch in batches])
    if not np.isfinite(features).all():
        raise BadInput(f"The weights in {weights} give NaN or infinite features. Nothing was written.")
    with drafted(out) as draft:
        shutil.copyfile(path, draft)
        with h5py.File(draft, "r+") as file:
            if scene_file.has_dataset(file, "resnet_feature"):
                del file["resnet_feature"]
            file["resnet_feature"] = features[:, None]
            file["resnet_feature"].attrs["extractor"] = "ResNet-50"


def resnet_features(model: keras.Model, views: np.ndarray) -> np.ndarray:
    resized = [cv2.resize(as_rgb(v), _INPUT_SIZE, interpolation=cv2.INTER_AREA) for v in views]
    return model.predict_on_batch(keras.applications.resnet50.preprocess_input(np.array(resized, np.float32)))


def _imagenet_model() -> keras.Model:
    try:
        return keras.applications.ResNet50(include_top=False, pooling="avg", weights="imagenet")
    except Exception as error:  # Keras reports a failed download as a bare Exception
        raise BadInput(
            f"The ImageNet weights could not be fetched ({error}). Give a weights file with --weights."
        ) from error


def _model_from_file(weights: Path) -> keras.Model:
    if not weights.is_file():
        raise BadInput(f"There is no weights file {weights}.")
    if not h5py.is_hdf5(weights):
        raise BadInput(f"{weights} is not a weights file: Keras writes those as .weights.h5 or .h5.")
    for with_classifier in (False, True):
        model = keras.applications.ResNet50(include_top=with_classifier, pooling="avg", weights=None)
        try:
            model.load_weights(weights)
        except (ValueError, OSError, KeyError):
            continue
        return keras.Model(model.input, model.get_layer("avg_pool").output)
    raise BadInput(f"{weights} does not hold the weights of keras.applications.ResNet50.")
