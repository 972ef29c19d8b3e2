"""Times a 1080p frame between two rclpy nodes, and between two zerolane processes. Run it under scripts/isolated.sh.

Each frame is ready before the clock starts, and each reader sleeps.
"""

from __future__ import annotations

import array
import multiprocessing
import os
import statistics
import time
from typing import Any

import rclpy
import zerolane as zl
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import Image

WIDTH, HEIGHT, FRAMES = 1920, 1080, 60


def read_ros(arrivals: Any) -> None:
    # Its own handler of SIGTERM can leave it asleep, and the parent waiting.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    node = rclpy.create_node("reader")
    node.create_subscription(Image, "image", lambda image: arrivals.send((time.monotonic(), image.data[-1])), 10)
    rclpy.spin(node)


def read_zerolane(arrivals: Any) -> None:
    for frame in zl.Subscriber("image", zl.CameraFrame):
        last = int(frame.numpy()[-1, -1, -1])
        arrivals.send((time.monotonic(), last))


def main() -> None:
    assert os.environ.get("ZEROLANE_ISOLATED"), "run this under scripts/isolated.sh"
    context = multiprocessing.get_context("spawn")
    arrivals, theirs = context.Pipe(duplex=False)
    for reader in (read_ros, read_zerolane):
        context.Process(target=reader, args=(theirs,), daemon=True).start()
    rclpy.init()
    ros, ours = rclpy.create_node("camera").create_publisher(Image, "image", 10), zl.Publisher("image", zl.CameraFrame)
    image = Image(width=WIDTH, height=HEIGHT, encoding="rgb8", step=3 * WIDTH)
    image.data = array.array("B", bytes(3 * WIDTH * HEIGHT))
    ours.wait_for_subscribers(1)
    while ros.get_subscription_count() == 0:
        time.sleep(0.1)
    times: dict[str, list[float]] = {"zerolane": [], "rclpy": []}
    for _ in range(FRAMES):
        loan = ours.loan(width=WIDTH, height=HEIGHT, format="rgb8")
        for name in times:
            time.sleep(0.03)
            start = time.monotonic()
            loan.publish() if name == "zerolane" else ros.publish(image)
            times[name].append(arrivals.recv()[0] - start)
    fast, slow = (1e6 * statistics.median(taken) for taken in times.values())
    print(f"zerolane {fast:.0f} µs, rclpy {slow:.0f} µs: {slow / fast:.0f}x")


if __name__ == "__main__":
    main()
