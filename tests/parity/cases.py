"""Reads parity vectors. PARITY_VECTORS points the tests at another folder of the same cases."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(os.environ.get("PARITY_VECTORS") or Path(__file__).parent / "vectors")


def cases(*names):
    """Parametrises a test's `case` argument."""
    return pytest.mark.parametrize("case", [Case(name) for name in names], ids=names)


def tensor(spec):
    dtype = np.dtype(spec.get("dtype", "float32"))
    if "values" in spec:
        return np.array(spec["values"], dtype)
    random = np.random.RandomState(spec["seed"])
    draw = random.randint if np.issubdtype(dtype, np.integer) else random.uniform
    return draw(spec["low"], spec["high"], spec["shape"]).astype(dtype)


def named_weights(model, prefix=""):
    """{"<prefix><layer>/<weight>": variable}"""
    return {
        f"{prefix}{layer.name}/{weight.name}": weight for layer in model.layers for weight in layer.weights
    }


class Case:
    def __init__(self, name):
        self.name = name

    @property
    def file(self):
        return json.loads((FOLDER / f"{self.name}.json").read_text())

    @property
    def settings(self):
        return self.file["settings"]

    @property
    def updates(self):
        return self.file["updates"]

    @property
    def inputs(self):
        return {name: tensor(spec) for name, spec in self.file["inputs"].items()}

    def shape_of(self, weight):
        return tensor(self.file["weights"][weight]).shape

    def assign(self, variables):
        """Gives each of `variables`, a dict by the vector's names, its weights. None may be missing on either side."""
        specs = self.file["weights"]
        assert variables.keys() == specs.keys()
        for name, variable in variables.items():
            variable.assign(tensor(specs[name]))

    def check(self, actual, variables=None):
        """Compares every key of `expected`, and the change of every weight."""
        file = self.file
        tolerance = file["tolerance"]
        assert actual.keys() == file["expected"].keys()
        for key, expected in file["expected"].items():
            ours, theirs = np.asarray(actual[key], np.float64), np.asarray(expected, np.float64)
            assert ours.shape == theirs.shape, key
            np.testing.assert_allclose(ours, theirs, tolerance["rtol"], tolerance["atol"], err_msg=key)
        for name, expected in file.get("expected_change", {}).items():
            change = np.asarray(variables[name].numpy(), np.float64) - tensor(file["weights"][name])
            probe = np.sum(change * np.random.RandomState(0).standard_normal(change.shape))
            allowed = tolerance["change_rtol"] * expected["norm"] + 1e-9
            assert abs(np.linalg.norm(change) - expected["norm"]) <= allowed, name
            assert abs(probe - expected["probe"]) <= allowed, name
