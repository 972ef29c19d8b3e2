"""Reads GPU frames in place by the handles of `zerolane bridge camera dds://camera/handles --handles`.

It needs only rclpy and the CUDA driver, and nothing of zerolane's.
"""

from __future__ import annotations

import ctypes
import struct
import time

import rclpy
from rclpy.executors import ExternalShutdownException
from std_msgs.msg import UInt8MultiArray, UInt64

HANDLE = struct.Struct("<QqQQII6Q16s64s64s")
LAZY_PEER_ACCESS = 1
cuda = ctypes.CDLL("libcuda.so.1")


class IpcMemHandle(ctypes.Structure):
    _fields_ = [("reserved", ctypes.c_ubyte * 64)]


def call(name: str, *arguments: object) -> None:
    code = getattr(cuda, name)(*arguments)
    if code != 0:
        raise RuntimeError(f"{name} failed with {code}")


def main() -> None:
    context = ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxPushCurrent_v2", context)
    rclpy.init()
    node = rclpy.create_node("handle_reader")
    acks = node.create_publisher(UInt64, "camera/handles/ack", 10)
    while acks.get_subscription_count() == 0:
        time.sleep(0.05)

    def read(message: UInt8MultiArray) -> None:
        number, _time, offset, _size, width, height, *_planes, format, _frame_id, handle = HANDLE.unpack(message.data)
        base, first = ctypes.c_uint64(), (ctypes.c_ubyte * 3)()
        call("cuIpcOpenMemHandle_v2", ctypes.byref(base), IpcMemHandle.from_buffer_copy(handle), LAZY_PEER_ACCESS)
        # A model would read the frame at base + offset. Its work has to end before the acknowledgement.
        call("cuMemcpyDtoHAsync_v2", first, ctypes.c_uint64(base.value + offset), ctypes.c_size_t(3), None)
        call("cuStreamSynchronize", None)
        call("cuIpcCloseMemHandle", base)
        acks.publish(UInt64(data=number))
        print(number, f"{width}x{height}", format.rstrip(b"\0").decode(), list(first), flush=True)

    node.create_subscription(UInt8MultiArray, "camera/handles", read, 16)
    try:
        rclpy.spin(node)
    except (KeyboardInterrupt, ExternalShutdownException):
        pass


if __name__ == "__main__":
    main()
