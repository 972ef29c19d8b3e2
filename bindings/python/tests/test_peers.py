"""The command against rclpy, eclipse-zenoh, iceoryx2 and rosbags. These run under scripts/isolated.sh."""

import os
import select
import subprocess
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest
import zerolane as zl
from conftest import LONG, eventually, need

ROOT = Path(__file__).parents[3]
PEERS = os.environ.get("ZEROLANE_TEST_PEERS")
need("peers", PEERS and os.environ.get("ZEROLANE_ISOLATED"))

NODE = """
import array, time, numpy as np, rclpy
from rclpy.qos import QoSProfile, qos_profile_sensor_data
from sensor_msgs.msg import *
from nav_msgs.msg import OccupancyGrid
rclpy.init()
node = rclpy.create_node("peer")
latched = QoSProfile(depth=1, durability=rclpy.qos.DurabilityPolicy.TRANSIENT_LOCAL)
base = np.random.default_rng(0).integers(0, 256, (1080, 1920, 3), np.uint8)
def connected(kind, topic, qos):
    publisher = node.create_publisher(kind, topic, qos)
    while publisher.get_subscription_count() == 0:
        time.sleep(0.05)
    time.sleep(0.5)
    return publisher
"""


@pytest.fixture
def start():
    """Starts programs, and kills those that are left."""
    started = []

    def run(*words, **options):
        started.append(subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options))
        return started[-1]

    run.command = lambda *words, **options: run(ROOT / "target/debug/zerolane", *words, **options)
    run.peer = lambda source: run(PEERS, "-uc", textwrap.dedent(source))
    run.node = lambda source: run.peer(NODE + textwrap.dedent(source))
    yield run
    for process in started:
        process.kill()
        process.wait()


def line(process):
    # Each peer prints a line only when it has been asked for the one before, so none waits in our buffer.
    assert select.select([process.stdout], [], [], LONG)[0], "the peer says nothing"
    return process.stdout.readline().strip()


def test_a_hundred_images_come_from_rclpy(start):
    frames = zl.Subscriber("image", zl.CameraFrame)
    start.command("bridge", "dds://image", "image")
    start.node("""
        camera = connected(Image, "image", 10)
        for number in range(100):
            image = Image(height=1080, width=1920, encoding="rgb8", step=5760)
            image.header.frame_id, image.header.stamp.sec = "front", number + 1
            image.data = array.array("B", (base + np.uint8(number)).tobytes())
            camera.publish(image)
            time.sleep(0.09)
        input()
    """)
    base = np.random.default_rng(0).integers(0, 256, (1080, 1920, 3), np.uint8)
    for number in range(100):
        frame = frames.recv(LONG)
        assert (frame.header.frame_id, frame.header.time_meas) == ("front", (number + 1) * 10**9)
        assert np.array_equal(frame.numpy(), base + np.uint8(number))


@pytest.mark.parametrize("qos", ["reliable", "sensor"])
def test_a_hundred_images_go_to_rclpy(start, qos):
    camera = zl.Publisher("image", zl.CameraFrame)
    start.command("bridge", "image", f"dds://image?qos={qos}")
    node = start.node("""
        right = []
        def check(image):
            pixels = np.frombuffer(image.data, np.uint8).reshape(image.height, image.width, 3)
            right.append(image.encoding == "rgb8" and np.array_equal(pixels, base + np.uint8(len(right))))
        node.create_subscription(Image, "image", check, 10)
        while node.count_publishers("image") == 0:
            time.sleep(0.05)
        print("ready")
        while len(right) < 100 and all(right):
            rclpy.spin_once(node)
        print(sum(right))
    """)
    assert line(node) == "ready"
    base, begin = np.random.default_rng(0).integers(0, 256, (1080, 1920, 3), np.uint8), time.monotonic()
    for number in range(100):
        camera.publish(base + np.uint8(number), format="rgb8")
        time.sleep(max(0, begin + 0.1 * (number + 1) - time.monotonic()))
    assert line(node) == "100"


def test_clouds_maps_and_structs_go_to_rclpy(start):
    publishers = [
        zl.Publisher(f"{topic}?qos=latched", kind)
        for topic, kind in [
            ("points", zl.PointCloud),
            ("map", zl.OccupancyGrid),
            ("imu", zl.msg.sensor_msgs.Imu),
            ("small", zl.CameraFrame),
        ]
    ]
    publishers[0].publish(np.array([[1.0, 2.0, -4.0]]), extent=4.0, columns=True)
    publishers[1].publish(np.array([[0.0, 0.5, -1.0]], np.float32), resolution=0.25)
    publishers[2].publish(zl.msg.sensor_msgs.Imu(orientation_covariance=np.arange(9)))
    publishers[3].publish(np.zeros((8, 8, 3), np.uint8), format="rgb8")
    for topic, *options in [("points",), ("map",), ("imu",), ("small", "--jpeg")]:
        start.command("bridge", topic, f"dds://{topic}", *options)
    node = start.node("""
        got = {}
        for kind, topic in [(PointCloud2, "points"), (OccupancyGrid, "map"), (Imu, "imu"), (CompressedImage, "small")]:
            node.create_subscription(kind, topic, lambda message, topic=topic: got.update({topic: message}), latched)
        while len(got) < 4:
            rclpy.spin_once(node)
        print(np.frombuffer(got["points"].data, "f4").round(3).tolist(), list(got["map"].data),
              got["map"].info.resolution, got["imu"].orientation_covariance[8],
              got["small"].format, bytes(got["small"].data[:2]).hex())
    """)
    assert line(node) == "[1.0, 2.0, -4.0] [0, 50, -1] 0.25 8.0 jpeg ffd8"


def test_best_effort_and_latched_writers_are_heard_by_default(start):
    start.node("""
        grid = OccupancyGrid(data=[0, 100])
        grid.info.width, grid.info.height, grid.info.resolution = 2, 1, 0.05
        maps = node.create_publisher(OccupancyGrid, "map", latched)
        depth = node.create_publisher(Image, "depth", qos_profile_sensor_data)
        maps.publish(grid)
        image = Image(height=2, width=1, encoding="16UC1", is_bigendian=1, step=4, data=[1, 2, 0, 0, 3, 4, 0, 0])
        while True:
            depth.publish(image)
            time.sleep(0.05)
    """)
    for topic in ("map", "depth"):
        start.command("bridge", f"dds://{topic}", topic)
    assert zl.Subscriber("depth", zl.CameraFrame).recv(LONG).numpy().tolist() == [[0x0102], [0x0304]]
    grid = zl.Subscriber("map", zl.OccupancyGrid).recv(LONG)
    assert (grid.numpy().tolist(), grid.resolution) == ([[0, 100]], 0.05)


def test_the_manuals_node_runs_between_two_ros_topics(start):
    start.command("bridge", "dds://image", "shm://image")
    start(PEERS, ROOT / "ros/examples/inference_node.py")
    node = start.node("""
        from std_msgs.msg import Float32
        node.create_subscription(Float32, "brightness", lambda result: print(result.data), 10)
        camera = connected(Image, "image", 10)
        while True:
            camera.publish(Image(height=1, width=2, encoding="mono8", step=2, data=[10, 20]))
            rclpy.spin_once(node, timeout_sec=0.2)
    """)
    assert line(node) == "15.0"


def test_a_node_reads_by_handle_and_frames_are_held_until_then(start, tmp_path):
    for name in ("libcuda.so", "libcuda.so.1"):
        (tmp_path / name).symlink_to(ROOT / "target/debug/libfake_cuda.so")
    fake = {"env": {**os.environ, "LD_LIBRARY_PATH": str(tmp_path), "FAKE_CUDA_PROFILE": "discrete"}}

    def held():
        rows = start.command("--json", "list", **fake).communicate()[0]
        return '"kept":4' in rows

    start.command("pub", "camera?qos=sensor", "--pattern", "64x48", "--device", "cuda", **fake)
    start.command("bridge", "camera?hold=4", "dds://camera/handles", "--handles", **fake)
    silent = start.node("""
        from std_msgs.msg import UInt8MultiArray
        node.create_subscription(UInt8MultiArray, "camera/handles", lambda message: None, 10)
        input()
        node.destroy_node()
    """)
    eventually(held)
    reader = start(PEERS, ROOT / "ros/examples/handle_reader.py", **fake)
    assert held()
    silent.communicate("\n", LONG)
    assert line(reader).endswith(" 64x48 rgb8 [0, 0, 64]")
    assert all(reader.stdout.readline().endswith("[0, 0, 64]\n") for _ in range(20))


def test_eclipse_zenoh_exchanges_cdr(start):
    text, listen = zl.msg.std_msgs.String, "listen=tcp/127.0.0.1:7447"
    sent, replies = zl.Publisher("out?qos=latched", text), zl.Subscriber("back", text)
    sent.publish(text("hello"))
    start.command("bridge", "out", f"zenoh://robot/out?{listen}")
    start.command("bridge", "zenoh://robot/back?listen=tcp/127.0.0.1:7448", "back", "--type", "std_msgs/msg/String")
    peer = start.peer("""
        import time, zenoh
        config = zenoh.Config.from_json5('''{scouting: {multicast: {enabled: false}}, listen: {endpoints: []},
            connect: {endpoints: ["tcp/127.0.0.1:7447", "tcp/127.0.0.1:7448"]}}''')
        session = zenoh.open(config)
        sample = session.declare_subscriber("robot/out").recv()
        print(sample.encoding, sample.payload.to_bytes().hex())
        while True:
            session.put("robot/back", sample.payload.to_bytes().upper())
            time.sleep(0.1)
    """)
    assert line(peer) == "application/cdr;std_msgs/msg/String " + text("hello").to_cdr().hex()
    assert replies.recv(LONG).decode().data == "HELLO"


def test_iceoryx2_exchanges_byte_forms_and_plain_bytes(start):
    sent, replies = zl.Publisher("out?qos=latched", zl.Tensor), zl.Subscriber("back", zl.RawData)
    sent.publish(np.arange(3, dtype=np.uint8))
    start.command("bridge", "out", "shm2://out")
    start.command("bridge", "shm2://back", "back")
    peer = start.peer("""
        import ctypes, time, iceoryx2 as iox
        node = iox.NodeBuilder.new().create(iox.ServiceType.Ipc)
        def service(name):
            builder = node.service_builder(iox.ServiceName.new(name))
            return builder.publish_subscribe(iox.Slice[ctypes.c_uint8]).open_or_create()
        subscriber = service("out").subscriber_builder().create()
        while (sample := subscriber.receive()) is None:
            time.sleep(0.01)
        print(ctypes.string_at(sample.payload().as_ptr(), sample.payload().len()).hex())
        publisher = service("back").publisher_builder().initial_max_slice_len(4).create()
        while True:
            loan = publisher.loan_slice_uninit(4)
            ctypes.memmove(loan.payload().as_ptr(), b"back", 4)
            loan.assume_init().send()
            time.sleep(0.1)
    """)
    assert zl.from_bytes(bytes.fromhex(line(peer))).numpy().tolist() == [0, 1, 2]
    assert bytes(replies.recv(LONG)) == b"back"


def test_rosbags_reads_our_recordings():
    from rosbags.highlevel import AnyReader

    with AnyReader([ROOT / "tests/data/containers.mcap"]) as reader:
        messages = [reader.deserialize(data, connection.msgtype) for connection, _, data in reader.messages()]
    tensor, frame, padded, cloud, grid, objects, *rest = messages
    assert (tensor.shape.tolist(), frame.encoding, padded.encoding, padded.step) == ([2, 3], "nv12", "yuv422_yuy2", 16)
    assert (cloud.row_step, grid.info.width, objects.type_name, len(rest)) == (51, 3, "ObjectArray", 6)
    assert {message.header.frame_id for message in messages} == {"lidar"}


@pytest.mark.parametrize("compression", ["NONE", "ZSTD", "LZ4", None])
def test_foreign_recordings_play_in_the_order_of_their_times(start, tmp_path, compression):
    from mcap.writer import CompressionType, Writer

    cls = zl.msg.define("my_robot/msg/Count", "int32 value")
    with open(tmp_path / "bag_0.MCAP", "wb") as file:
        writer = Writer(
            file, chunk_size=300, use_chunking=bool(compression), compression=CompressionType[compression or "NONE"]
        )
        writer.start("ros2")
        channel = writer.register_channel(
            "/count", "cdr", writer.register_schema(cls.SCHEMA.name, "ros2msg", b"int32 value")
        )
        for value in [*range(0, 100, 2), *range(1, 100, 2)]:
            writer.add_message(channel, 10**6 * value, cls(value).to_cdr(), 0)
        writer.finish()
    counts, player = zl.Subscriber("count"), start.command("play", tmp_path)
    assert [counts.recv(LONG).decode().value for _ in range(100)] == list(range(100))
    assert player.wait(LONG) == 0


def test_the_msg_files_are_our_definitions():
    files = sorted((ROOT / "ros/zerolane_msgs/msg").glob("*.msg"))
    assert [file.stem for file in files] == ["AudioFrame", "Container", "RawData", "Sealed", "Tensor"]
    for file in files:
        assert file.read_text() == getattr(zl.msg.zerolane_msgs, file.stem).SCHEMA.definition.split("====")[0]
