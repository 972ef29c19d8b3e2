"""Preprocessing against OpenCV: on the CPU, and by the kernel wherever there is a driver, real or fake."""

import importlib.util

import driver
import numpy as np
import pytest
import zerolane as zl
from conftest import LONG, need

need("cv2", importlib.util.find_spec("cv2"))
import cv2  # noqa: E402

# OpenCV rounds to 8 bits after converting and again after resizing.
STEPS = 1.6
FORMATS = {
    "nv12": (lambda w, h: (h * 3 // 2, w), cv2.COLOR_YUV2RGB_NV12),
    "nv21": (lambda w, h: (h * 3 // 2, w), cv2.COLOR_YUV2RGB_NV21),
    "yuv420p": (lambda w, h: (h * 3 // 2, w), cv2.COLOR_YUV2RGB_I420),
    "yuyv": (lambda w, h: (h, w, 2), cv2.COLOR_YUV2RGB_YUYV),
    "uyvy": (lambda w, h: (h, w, 2), cv2.COLOR_YUV2RGB_UYVY),
    "yvyu": (lambda w, h: (h, w, 2), cv2.COLOR_YUV2RGB_YVYU),
    "rgb8": (lambda w, h: (h, w, 3), None),
    "bgr8": (lambda w, h: (h, w, 3), cv2.COLOR_BGR2RGB),
    "rgba8": (lambda w, h: (h, w, 4), cv2.COLOR_RGBA2RGB),
    "bgra8": (lambda w, h: (h, w, 4), cv2.COLOR_BGRA2RGB),
    "mono8": (lambda w, h: (h, w), cv2.COLOR_GRAY2RGB),
}


@pytest.fixture(params=["cpu", "cuda"])
def send(request, pair):
    """Makes a sample of an array, on each device."""
    if request.param == "cuda":
        need("cuda", driver.load())
    pub, sub = pair(zl.CameraFrame)

    def send(array, **fields):
        pub.publish(array, device=request.param, **fields)
        return sub.recv(LONG)

    return send


def noise(format, width, height):
    """A frame, and what OpenCV makes of it. Y starts at 16, since OpenCV does not convert what is blacker."""
    shape, code = FORMATS[format]
    pixels = np.random.default_rng(1).integers(16, 256, shape(width, height), np.uint8)
    return pixels, pixels if code is None else cv2.cvtColor(pixels, code)


def assert_close(got, expected, steps=STEPS):
    assert got.shape == expected.shape
    assert np.abs(got.astype(np.float32) - expected).max() <= steps / 255


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("source,target", [((1920, 1080), (640, 640)), ((1282, 722), (97, 61)), ((34, 18), (225, 33))])
def test_each_format_matches_opencv(send, format, source, target):
    pixels, rgb = noise(format, *source)
    got = zl.Preprocess(*target)(send(pixels, format=format))
    assert_close(got.numpy(), cv2.dnn.blobFromImage(rgb, 1 / 255, target))


def test_letterbox_normalisation_and_the_way_back(send):
    pixels, rgb = noise("nv12", 640, 360)
    mean, std = np.float32([0.4, 0.5, 0.6]), np.float32([0.5, 2.0, 1.0])
    preprocess = zl.Preprocess(320, 321, fit="letterbox", channels="bgr", layout="NHWC", mean=mean, std=std)
    boxed = cv2.copyMakeBorder(cv2.resize(rgb, (320, 180)), 70, 71, 0, 0, cv2.BORDER_CONSTANT, value=(114,) * 3)
    got = preprocess(send(pixels, format="nv12")).numpy()
    assert_close(got * std + mean, boxed[None, ..., ::-1] / 255)
    assert preprocess.to_frame(320, 250, 640, 360) == (640, 360)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("dtype", ["float16", "uint8"])
def test_crop_cover_and_narrow_types(send, layout, dtype):
    pixels, rgb = noise("yuyv", 400, 300)
    preprocess = zl.Preprocess(50, 50, crop=(31, 7, 201, 101), fit="cover", layout=layout, dtype=dtype)
    got = preprocess(send(pixels, format="yuyv")).numpy()
    assert got.dtype == dtype
    got = (got[0] if layout == "NHWC" else got[0].transpose(1, 2, 0)) / (255 if dtype == "uint8" else 1)
    assert_close(got, cv2.resize(rgb[7:108, 81:182], (50, 50)) / 255, 2)


def test_one_channel(send):
    pixels, rgb = noise("bgr8", 64, 48)
    got = zl.Preprocess(64, 48, channels="mono")(send(pixels, format="bgr8"))
    assert_close(got.numpy(), cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)[None, None] / 255)


@pytest.mark.parametrize(
    "color,bars",
    [
        # The red, green and blue colour bars, as Y, U and V.
        ("bt601", [(81, 90, 240), (145, 54, 34), (41, 240, 110)]),
        ("bt601_full", [(76, 85, 255), (150, 44, 21), (29, 255, 107)]),
        ("bt709", [(63, 102, 240), (173, 42, 26), (32, 240, 118)]),
        ("bt709_full", [(54, 99, 255), (182, 30, 12), (18, 255, 116)]),
    ],
)
def test_a_frames_colour_space_is_followed(send, color, bars):
    planes = np.uint8(bars).T.reshape(3, 1, 3)
    frame = send(planes, format="yuv444p", color=color)
    assert frame.color == color
    assert_close(zl.Preprocess(3, 1)(frame).numpy()[0, :, 0], np.eye(3))
    assert_close(zl.Preprocess(3, 1, color=color)(send(planes, format="yuv444p")).numpy()[0, :, 0], np.eye(3))


def test_padded_planes_into_a_batch_of_a_loan(send, pair, url):
    pixels, rgb = noise("nv12", 98, 40)
    with zl.Publisher(url + "/padded", zl.CameraFrame) as camera, zl.Subscriber(url + "/padded") as frames:
        with camera.loan(98, 40, "nv12", planes=[(8192, 128), (100, 256)]) as loan:
            loan.plane(0)[:], loan.plane(1)[:] = pixels[:40], pixels[40:].reshape(20, 49, 2)
        frame, device = frames.recv(LONG), send(pixels, format="nv12").device
    preprocess = zl.Preprocess(30, 20)
    with zl.Publisher(url + "/batch", zl.Tensor) as pub, zl.Subscriber(url + "/batch") as sub:
        with pub.loan(preprocess.shape(2), preprocess.dtype, device=device) as batch:
            assert preprocess(frame, batch, 1) is batch
            preprocess(send(np.full((2, 2), 51, np.uint8), format="mono8"), batch)
        got = sub.recv(LONG).numpy()
    assert_close(got, np.concatenate([np.full((1, 3, 20, 30), 0.2), cv2.dnn.blobFromImage(rgb, 1 / 255, (30, 20))]))


def test_plain_arrays_of_any_strides():
    pixels, _ = noise("bgr8", 90, 70)
    view, out = pixels[::-1, 3:50], np.empty((3, 8, 9), np.float32)
    zl.Preprocess(9, 8)(view, out, format="bgr8")
    assert_close(out[None], cv2.dnn.blobFromImage(view.copy(), 1 / 255, (9, 8), swapRB=True))


def test_mistakes_are_named():
    pixels, preprocess = np.zeros((4, 4, 3), np.uint8), zl.Preprocess(4, 4)
    frozen = np.zeros((1, 3, 4, 4), np.float32)
    frozen.flags.writeable = False
    for call, cause in [
        (lambda: zl.Preprocess(0, 4), "from 1 to 32768"),
        (lambda: zl.Preprocess(4, 4, std=0), "std not 0"),
        (lambda: zl.Preprocess(4, 4, fit="squash"), "valid are stretch"),
        (lambda: zl.Preprocess(4, 4, mean=123.7, std=58.4), "by 255"),
        (lambda: zl.Preprocess(4, 4, means=0), "Preprocess takes"),
        (lambda: zl.Preprocess(4, 4, dtype="uint8", mean=0.5), "not normalised"),
        (lambda: zl.Preprocess(4, 4, crop=(1, 0, 4, 4))(pixels, format="rgb8"), "not within 4x4"),
        (lambda: preprocess(pixels), "needs format="),
        (lambda: preprocess(pixels[..., 0], format="bayer_rggb8"), "not an RGB, YUV or mono"),
        (lambda: preprocess(pixels, frozen, format="rgb8"), "writable"),
        (lambda: preprocess(pixels, frozen.astype(">f4"), format="rgb8"), "writable"),
        (lambda: preprocess(pixels, np.zeros((1, 4, 4, 3), np.float32), format="rgb8"), r"of shape \[1, 3, 4, 4\]"),
        (lambda: preprocess(pixels, frozen.copy(), 1, format="rgb8"), "no picture 1"),
        (lambda: zl.Preprocess(4, 4, dtype="uint8", layout="NHWC")(pixels, pixels, format="rgb8"), "overlap"),
    ]:
        with pytest.raises(zl.UsageError, match=cause):
            call()
