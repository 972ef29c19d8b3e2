"""An rclpy node that takes its frames from zerolane, without a copy, and publishes its results to ROS 2 as before."""

from __future__ import annotations

import rclpy
import zerolane as zl
from rclpy.executors import ExternalShutdownException
from std_msgs.msg import Float32


def main() -> None:
    rclpy.init()
    node = rclpy.create_node("inference")
    results = node.create_publisher(Float32, "brightness", 10)

    def infer(frame: zl.Sample) -> None:
        # A model would take torch.from_dlpack(frame).
        results.publish(Float32(data=float(frame.numpy().mean())))

    with zl.Subscriber("shm://image?qos=sensor", zl.CameraFrame) as frames, frames.listen(infer):
        try:
            rclpy.spin(node)
        except (KeyboardInterrupt, ExternalShutdownException):
            pass


if __name__ == "__main__":
    main()
