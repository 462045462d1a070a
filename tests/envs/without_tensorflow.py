"""Runs exported files under LiteRT and ONNX Runtime. For each FILE it reads FILE.in.npz and writes FILE.out.npz."""

import sys

sys.modules.update(tensorflow=None, keras=None, tf2rl_ports=None)

import numpy as np  # noqa: E402
import onnxruntime  # noqa: E402
from ai_edge_litert.interpreter import Interpreter  # noqa: E402

for file in sys.argv[1:]:
    inputs = dict(np.load(f"{file}.in.npz"))
    if file.endswith(".onnx"):
        session = onnxruntime.InferenceSession(file)
        outputs = dict(
            zip([each.name for each in session.get_outputs()], session.run(None, inputs), strict=True)
        )
    else:
        outputs = Interpreter(file).get_signature_runner()(**inputs)
    np.savez(f"{file}.out.npz", **outputs)
