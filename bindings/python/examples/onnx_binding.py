"""Classifies frames with onnxruntime's IO binding, which reads the tensor and writes the scores where they lie.

Usage: onnx_binding.py MODEL.onnx [COUNT]. Feed it with `zerolane pub camera/front --image photo.png`.
"""

import itertools
import sys

import numpy as np
import onnxruntime as ort
import zerolane as zl

on_gpu = "CUDAExecutionProvider" in ort.get_available_providers()
device, provider = ("cuda", "CUDAExecutionProvider") if on_gpu else ("cpu", "CPUExecutionProvider")
session = ort.InferenceSession(sys.argv[1], providers=[provider])
if session.get_providers()[0] != provider:
    sys.exit(f"{provider} did not start")
image, logits = session.get_inputs()[0], session.get_outputs()[0]
preprocess = zl.Preprocess(image.shape[3], image.shape[2], mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
binding = session.io_binding()

with zl.Subscriber(f"camera/front?device={device}", zl.CameraFrame) as frames, zl.Publisher("scores", zl.Tensor) as out:
    for frame in itertools.islice(frames, int(sys.argv[2]) if len(sys.argv) > 2 else None):
        # With no stream named, this and the run each wait for the GPU. To queue both instead, pass one stream here
        # and as the provider's user_compute_stream.
        tensor = preprocess(frame)
        with out.loan((1, logits.shape[1]), "float32", device=device) as scores:
            scores.set(frame_id=frame.header.frame_id, time_meas=frame.header.time_meas)
            address = tensor.address if on_gpu else tensor.ctypes.data
            binding.bind_input(image.name, device, 0, np.float32, tensor.shape, address)
            binding.bind_output(logits.name, device, 0, np.float32, scores.shape, scores.address)
            session.run_with_iobinding(binding)
            print(frame.header.seq, scores.copy().numpy().argmax(), flush=True)
