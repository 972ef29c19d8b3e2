"""The CPU cost of one message of each type, from its sending to its array, on one thread, to 1 and 8 subscribers."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import statistics
import timeit
from typing import Any, Callable

import numpy as np
import zerolane as zl

URL = "intra://bench"
POINT = np.dtype([(name, "f4") for name in ("x", "y", "z", "intensity")])
Odometry = zl.msg.nav_msgs.Odometry

LOANS: list[tuple[str, Any, dict[str, Any]]] = [
    ("RawData", zl.RawData, {"size": 64}),
    ("RawData, 100 MB", zl.RawData, {"size": 100_000_000}),
    ("CameraFrame", zl.CameraFrame, {"width": 3840, "height": 2160, "format": "nv12"}),
    ("Tensor", zl.Tensor, {"shape": (8400, 84), "dtype": "float32"}),
    ("PointCloud", zl.PointCloud, {"shape": (128, 2048), "dtype": POINT}),
    ("OccupancyGrid", zl.OccupancyGrid, {"width": 4000, "height": 4000, "resolution": 0.05}),
    ("AudioFrame", zl.AudioFrame, {"samples": 480, "channels": 2, "rate": 48_000, "format": "s16"}),
]
COPIES: list[tuple[str, Any, Any]] = [
    ("bytes", zl.RawData, bytes(64)),
    ("an array", zl.Tensor, np.ones(16, np.float32)),
    ("an array of 6.2 MB", zl.Tensor, np.ones((1080, 1920, 3), np.uint8)),
    ("the same, channels first", zl.Tensor, np.ones((1080, 1920, 3), np.uint8).transpose(2, 0, 1)),
    ("the same, channels reversed", zl.Tensor, np.ones((1080, 1920, 3), np.uint8)[..., ::-1]),
    ("the same, channels last", zl.Tensor, np.ones((3, 1080, 1920), np.uint8).transpose(1, 2, 0)),
    ("100 points", zl.PointCloud, np.ones(100, POINT)),
    ("100 objects", zl.ObjectArray, np.zeros(100, zl.ObjectArray.dtype)),
    ("Plain", zl.Plain("Point", POINT), (1.0, 2.0, 3.0, 4.0)),
    ("Odometry", Odometry, Odometry()),
]


def nanoseconds(step: Callable[[], object]) -> float:
    rounds = max(3, int(0.02 / min(timeit.repeat(step, number=1, repeat=3))))
    return statistics.median(timeit.repeat(step, number=rounds, repeat=15)) / rounds * 1e9


def hand_off(kind: Any, send: Callable[[zl.Publisher], object], readers: int) -> float:
    with contextlib.ExitStack() as stack:
        pub = stack.enter_context(zl.Publisher(URL, kind))
        subs = [stack.enter_context(zl.Subscriber(URL, kind)) for _ in range(readers)]
        read = zl.Sample.decode if kind is Odometry else zl.Sample.numpy

        def step() -> None:
            send(pub)
            for sub in subs:
                read(sub.recv())

        return nanoseconds(step)


def report(name: str, kind: Any, send: Callable[[zl.Publisher], object]) -> None:
    print(f"{name:<36} {hand_off(kind, send, 1):>9.0f} ns, to 8 subscribers {hand_off(kind, send, 8):>9.0f} ns")


def lending(fields: dict[str, Any]) -> Callable[[zl.Publisher], None]:
    def send(pub: zl.Publisher) -> None:
        with pub.loan(**fields) as loan:
            loan.numpy()

    return send


def copying(value: Any) -> Callable[[zl.Publisher], object]:
    return lambda pub: pub.publish(value)


def primitives() -> None:
    data = bytes(64)
    with zl.Server(URL, zl.RawData, zl.RawData) as server, zl.Client(URL, zl.RawData, zl.RawData) as client:

        def call() -> None:
            pending = client.send(data)
            server.recv().reply(data)
            pending.result()

        print(f"{'a request and its reply':<36} {nanoseconds(call):>9.0f} ns")
    with zl.Setter(URL, zl.RawData) as setter, zl.Getter(URL, zl.RawData) as getter:

        def change() -> None:
            setter.set(data)
            getter.get()

        print(f"{'a value, set and got':<36} {nanoseconds(change):>9.0f} ns")
    with zl.Publisher(URL, zl.RawData) as pub, zl.Subscriber(URL, zl.RawData) as sub:

        async def thousand() -> None:
            for _ in range(1000):
                pub.publish(data)
                await sub.recv_async()

        print(f"{'recv_async':<36} {nanoseconds(lambda: asyncio.run(thousand())) / 1000:>9.0f} ns")


def main() -> None:
    for name, kind, fields in LOANS:
        report(f"loan: {name}", kind, lending(fields))
    for name, kind, value in COPIES:
        report(f"publish: {name}", kind, copying(value))
        if isinstance(value, np.ndarray) and value.nbytes > 1 << 20:
            target = np.empty(value.shape, value.dtype)
            print(f"{'  np.copyto':<36} {nanoseconds(functools.partial(np.copyto, target, value)):>9.0f} ns")
    primitives()


if __name__ == "__main__":
    main()
