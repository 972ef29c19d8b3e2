"""Times preprocessing beside OpenCV on the CPU, and beside PyTorch on a GPU if there is one.

Systems take turns, each figure is the median of all turns, and results are compared before they are timed.
"""

from __future__ import annotations

import importlib.util
from typing import Any

import cv2
import numpy as np
import zerolane as zl
from racing import race

CASES = [
    ("nv12", 1920, 1080, 640, 640),
    ("nv12", 1280, 720, 640, 640),
    ("nv12", 3840, 2160, 640, 640),
    ("nv12", 1920, 1200, 512, 288),
    ("nv12", 640, 480, 224, 224),
    ("yuyv", 1280, 720, 416, 416),
    ("bgr8", 1920, 1080, 640, 640),
    ("bgr8", 640, 480, 1024, 768),
    ("bgr8", 160, 120, 64, 64),
]
CONVERSIONS = {"nv12": cv2.COLOR_YUV2RGB_NV12, "yuyv": cv2.COLOR_YUV2RGB_YUYV}
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def noise(format: str, width: int, height: int) -> Any:
    shape = {"nv12": (height * 3 // 2, width), "yuyv": (height, width, 2), "bgr8": (height, width, 3)}[format]
    return np.random.default_rng(0).integers(16, 236, shape, np.uint8)


def on_cpu(format: str, width: int, height: int, *size: int) -> None:
    """OpenCV only scales to 0..1, its fastest form, and converts into a buffer that it keeps."""
    pixels, rgb = noise(format, width, height), np.empty((height, width, 3), np.uint8)
    preprocess = zl.Preprocess(size[0], size[1])
    out = np.empty(preprocess.shape(), np.float32)

    def opencv() -> Any:
        if format == "bgr8":
            return cv2.dnn.blobFromImage(pixels, 1 / 255, size, swapRB=True)
        return cv2.dnn.blobFromImage(cv2.cvtColor(pixels, CONVERSIONS[format], rgb), 1 / 255, size)

    def ours() -> Any:
        return preprocess(pixels, out, format=format)

    assert np.abs(ours() - opencv()).max() < 2 / 255
    race(f"cpu {format} {width}x{height} to {size[0]}x{size[1]}", {"zerolane": ours, "opencv": opencv})


def on_gpu(torch: Any, width: int, height: int, *size: int) -> None:
    stream, preprocess = torch.cuda.Stream(), zl.Preprocess(size[0], size[1], mean=MEAN, std=STD)
    with torch.cuda.stream(stream), torch.inference_mode():
        pixels = torch.from_numpy(noise("nv12", width, height)).cuda()
        to_rgb = torch.tensor(
            [[1.164384, 0, 1.596027], [1.164384, -0.391762, -0.812968], [1.164384, 2.017232, 0]]
        ).cuda()
        bias = (to_rgb @ torch.tensor([-16.0, -128, -128]).cuda())[:, None]
        mean, scale = (
            (255 * torch.tensor(MEAN)).view(3, 1, 1).cuda(),
            (1 / 255 / torch.tensor(STD)).view(3, 1, 1).cuda(),
        )

        def pytorch() -> Any:
            chroma = pixels[height:].view(height // 2, 1, width // 2, 1, 2).permute(4, 0, 1, 2, 3)
            yuv = torch.empty(3, height // 2, 2, width // 2, 2, device="cuda")
            yuv[0], yuv[1:] = pixels[:height].view(yuv.shape[1:]), chroma
            rgb = torch.addmm(bias, to_rgb, yuv.view(3, -1)).clamp_(0, 255).view(1, 3, height, width)
            return torch.nn.functional.interpolate(rgb, size[::-1], mode="bilinear").sub_(mean).mul_(scale)

        with zl.Publisher("intra://frames", zl.CameraFrame) as camera, zl.Subscriber("intra://frames") as frames:
            camera.publish(pixels, format="nv12", stream=stream)
            frame = frames.recv(stream=stream)
        with zl.Publisher("intra://tensors", zl.Tensor) as tensors:
            out = tensors.loan(preprocess.shape(), device="cuda", stream=stream)
            assert (torch.from_dlpack(preprocess(frame, out)) - pytorch()).abs().max() < 0.02
            systems = {"zerolane": lambda: preprocess(frame, out), "pytorch": pytorch}
            race(f"gpu nv12 {width}x{height} to {size[0]}x{size[1]}", systems, stream.synchronize, 50)


def main() -> None:
    cv2.setNumThreads(1)
    # Freeing a large block makes malloc keep later ones, which spares OpenCV its page faults.
    np.ones(30 << 20, np.uint8)
    for case in CASES:
        on_cpu(*case)
    if importlib.util.find_spec("torch"):
        import torch

        for format, *sizes in CASES if torch.cuda.is_available() else []:
            if format == "nv12":
                on_gpu(torch, *map(int, sizes))


if __name__ == "__main__":
    main()
