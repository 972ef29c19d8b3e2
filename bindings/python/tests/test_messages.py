"""What arrives is what was sent."""

import doctest
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import zerolane as zl

DTYPES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64".split()
CUBE = np.arange(120, dtype=np.int32).reshape(4, 5, 6)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_loan_is_read_in_place(pair, dtype):
    pub, sub = pair()
    values = np.arange(6).reshape(2, 3).astype(dtype)
    for spelling in [dtype, "".join(dtype), np.dtype(dtype), np.dtype(dtype).type]:
        with pub.loan(shape=(2, 3), dtype=spelling) as loan:
            loan.numpy()[:] = values
        msg = sub.recv(timeout=1.0)
        assert (msg.shape, msg.dtype, msg.device, msg.type) == ((2, 3), dtype, "cpu", "Tensor")
        assert msg.numpy().dtype == dtype and np.array_equal(msg.numpy(), values)
        assert msg.numpy().ctypes.data % 256 == 0
    assert (pub.copies, sub.copies, sub.lost, sub.received, sub.try_recv()) == (0, 0, 0, 4, None)


@pytest.mark.parametrize(
    "array",
    [
        CUBE,
        CUBE.T,
        CUBE[::-1, 1::2, ::-3],
        np.broadcast_to(np.float32(2), (3, 4)),
        CUBE.astype(">i4"),
        np.array([(1, 2.5)] * 3, dtype="u1,<f8")["f1"],
        CUBE[:, :0],
        np.float64(3.5),
        [[1.0, 2.0]],
        np.arange(1_000_000).reshape(1000, 1000).T,
    ],
    ids=range(10),
)
def test_any_array_is_published(pair, array):
    pub, sub = pair()
    pub.publish(array)
    received = sub.recv(timeout=1.0).numpy()
    assert received.shape == np.shape(array) and np.array_equal(received, array) and pub.copies == 1


def test_labels_and_header(pair):
    pub, sub = pair()
    labels = {"name": "logits", "model_id": "resnet18", "layout": "NC", "scale": 0.5, "zero_point": -3}
    pub.publish(np.zeros(2, np.int8), frame_id="camera_color_optical_frame", time_meas=42, **labels)
    with pub.loan((2, 2), "int8", strides=(1, 4)) as loan:
        loan.set(frame_id="late", time_meas=7)
    first, second = sub.recv(), sub.recv()
    assert {name: getattr(first, name) for name in labels} == labels
    assert (first.header.seq, first.header.frame_id, first.header.time_meas) == (0, "camera_color_optical_frame", 42)
    assert (second.header.seq, second.header.frame_id, second.header.time_meas) == (1, "late", 7)
    assert (second.strides, second.scale) == ((1, 4), None) and not hasattr(second, "width")

    assert pickle.loads(pickle.dumps(first.header)) == first.header

    pub.publish(first, name="again")
    forwarded = sub.recv()
    assert (forwarded.name, forwarded.scale, forwarded.header.time_meas) == ("again", 0.5, 42)


@pytest.mark.parametrize(
    "format, shape, dtype",
    [
        ("rgb8", (4, 6, 3), "uint8"),
        ("bgra16", (4, 6, 4), "uint16"),
        ("mono8", (4, 6), "uint8"),
        ("32FC1", (4, 6), "float32"),
        ("yuyv", (4, 6, 2), "uint8"),
        ("nv12", (6, 6), "uint8"),
        ("yuv420p", (6, 6), "uint8"),
        ("rgb8_planar", (3, 4, 6), "uint8"),
    ],
)
def test_frames(pair, format, shape, dtype):
    pub, sub = pair(zl.CameraFrame)
    image = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    pub.publish(image[..., ::-1], format=format, channel=2, frequency=30)
    with pub.loan(width=6, height=4, format=format) as loan:
        loan.numpy()[:] = image
    first, second = sub.recv(), sub.recv()
    assert (first.width, first.height, first.format, first.channel, first.frequency) == (6, 4, format, 2, 30)
    assert np.array_equal(first.numpy(), image[..., ::-1]) and np.array_equal(second.numpy(), image)


def test_a_padded_frame_is_repacked_or_refused(pair):
    pub, sub = pair(zl.CameraFrame)
    with pub.loan(4, 2, "nv12", planes=[(0, 7), (100, 9)]) as loan:
        loan.plane(0)[:] = 1
        loan.plane(1).numpy()[:] = (2, 3)
    msg = sub.recv()
    with pytest.raises(zl.Error, match="planes one by one"):
        msg.numpy()
    assert msg.planes == [(0, 7), (100, 9)] and msg.plane(1).shape == (1, 2, 2) and msg.plane(0).sum() == 8
    assert msg.copy().tolist() == [[1] * 4, [1] * 4, [2, 3, 2, 3]]


def test_bytes_and_compressed_frames(pair, url):
    pub, sub = pair(zl.RawData)
    for data in [b"abc", bytearray(b"de"), b""]:
        pub.publish(data)
        assert bytes(sub.recv()) == data
    anything = zl.Subscriber(f"{url}/video")
    with zl.Publisher(f"{url}/video", zl.CameraFrame).loan(64, 48, "h264", size=1000) as loan:
        loan.numpy()[:3] = list(b"nal")
        loan.set_len(3)
        loan.set(picture_type="I")
        assert loan.numpy().shape == (3,)
    msg = anything.recv(timeout=1.0)
    assert (msg.type, msg.picture_type, bytes(msg)) == ("CameraFrame", "I", b"nal")


def test_an_exception_publishes_nothing(pair):
    pub, sub = pair()
    with pytest.raises(KeyError), pub.loan(shape=3):
        raise KeyError
    pub.loan(shape=3).discard()
    pub.loan(shape=3)
    assert (sub.try_recv(), pub.held) == (None, 0)


def test_a_publish_that_times_out_can_be_tried_again(pair):
    pub, sub = pair(options="depth=1&timeout=20ms")
    pub.publish([1])
    with pytest.raises(TimeoutError, match="is behind") as caught, pub.loan(1, "int64") as loan:
        kept = loan.numpy()
        kept[0] = 2
    assert isinstance(caught.value, zl.Error) and sub.recv().numpy()[0] == 1
    loan.publish()
    assert sub.recv().numpy()[0] == 2


@pytest.mark.parametrize(
    "misuse, cause",
    [
        (lambda pub, sub: zl.Publisher("http://x", zl.Tensor), "valid are shm, intra"),
        (lambda pub, sub: zl.Publisher("x", np.ndarray), "is not a type such as zerolane.Tensor"),
        (lambda pub, sub: zl.Subscriber(pub.url, zl.RawData), "publishes Tensor"),
        (lambda pub, sub: pub.loan(), "needs shape"),
        (lambda pub, sub: pub.loan(shape=(-1, 2)), r"shape=\(-1, 2\)"),
        (lambda pub, sub: pub.loan(shape=(2**40, 2**40)), "too large"),
        (lambda pub, sub: pub.loan(shape=(2**37,), dtype="float64"), "out of memory"),
        (lambda pub, sub: pub.loan(shape=(1,) * 9), "at most 8"),
        (lambda pub, sub: pub.loan(3, "complex64"), "valid are uint8"),
        (lambda pub, sub: pub.loan(3, colour="red"), "unexpected.*colour"),
        (lambda pub, sub: pub.loan(3, "int8", 5), "unexpected"),
        (lambda pub, sub: pub.loan(3, device="tpu"), "valid are cpu, cuda"),
        (lambda pub, sub: pub.loan(3, device="cuda:99"), "no GPU"),
        (lambda pub, sub: pub.loan(3, stream=1), 'add device="cuda"'),
        (lambda pub, sub: pub.loan(3, device="cuda", stream=12), "neither a CUDA stream"),
        (lambda pub, sub: pub.loan(3, frame_id="x" * 65), "too long"),
        (lambda pub, sub: pub.loan(3).plane(1), "only the plane 0"),
        (lambda pub, sub: pub.loan(3).set_len(1), "follows from its shape"),
        (lambda pub, sub: pub.loan(3, "bfloat16").__dlpack__(stream=5), "does not allow stream=5"),
        (lambda pub, sub: pub.publish("text"), "cannot be sent"),
        (lambda pub, sub: pub.publish(np.ma.array([1], mask=[1])), "mask"),
        (lambda pub, sub: pub.loan(shpe=3), "shpe"),
        (lambda pub, sub: pub.loan(3, time_meas=1.5), "nanoseconds"),
        (lambda pub, sub: zl.Subscriber(None), "URL"),
        (lambda pub, sub: sub.recv(timeout="1"), "seconds"),
        (lambda pub, sub: sub.listen(sub.recv_async), "recv_async"),
        (lambda pub, sub: pub.publish(None), "cannot be sent"),
        (lambda pub, sub: zl.Publisher("x", zl.CameraFrame).publish(CUBE), "needs format"),
        (lambda pub, sub: zl.Publisher("x", zl.CameraFrame).publish(CUBE, format="rgb8"), "takes uint8 in the shape"),
        (lambda pub, sub: sub.recv(timeout=-1), "cannot be -1"),
        (lambda pub, sub: (sub.close(), sub.recv()), "closed"),
        (lambda pub, sub: (pub.close(), pub.loan(3)), "closed"),
        (lambda pub, sub: [(t.publish(), t.publish()) for t in [pub.loan(3)]], "has ended"),
        (lambda pub, sub: [(t.publish(), t.numpy()) for t in [pub.loan(3)]], "has ended"),
        (lambda pub, sub: [(m.release(), m.numpy()) for m in [pub.publish([1]) or sub.recv()]], "released"),
        (lambda pub, sub: [pub.publish([1]) or sub.recv() for _ in range(17)], "holds 16 samples"),
    ],
)
def test_misuse_raises(pair, misuse, cause):
    with pytest.raises(zl.Error, match=cause):
        misuse(*pair())


def test_the_manuals_examples_run():
    assert doctest.testmod(zl).failed == 0
    pages = "".join((Path(__file__).parents[3] / "docs" / page).read_text() for page in ("python.md", "messages.md"))
    blocks = re.findall(r"```python\n(.*?)```", pages, re.S)
    runnable = [block for block in blocks if "torch" not in block]
    assert runnable
    for block in runnable:
        exec(block, {})
