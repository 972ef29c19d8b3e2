"""The standard messages, against rosbags and against Google's protobuf."""

import dataclasses
import importlib.util
import pickle
import subprocess
import sys

import numpy as np
import pytest
import zerolane as zl
from conftest import LONG, need

CLASSES = [getattr(getattr(zl.msg, s.name.split("/")[0]), s.name.split("/")[2]) for s in zl.msg.Schema._standard()]
CUSTOM = """\ufeff# Every kind of field.\r
byte FLAG = 1\r
Header header
byte[2] raw
char letter 65
string<=20 name "a b"  # bounded
bool[] flags [true, false]
int16[<=3] few
Cell[2] cells
MSG: my_robot/Cell
uint64 big
string[] words
"""
CLASSES.append(zl.msg.define("my_robot/msg/Everything", CUSTOM))


def filled(cls, random):
    """Every field is set, to something that is not its default."""

    def value(kind, fixed, several):
        nested = isinstance(kind, zl.msg.Schema) and zl.msg.define(kind.name, kind.definition)
        if kind == "string" or nested:
            items = [filled(nested, random) if nested else f"é{random.integers(999)}" for _ in range(fixed or 2)]
            return items if several else items[0]
        dtype, count = np.dtype(kind), fixed or 2
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (True, True)
        numbers = (
            random.normal(size=count).astype(dtype)
            if dtype.kind == "f"
            else random.integers(low, high, count, dtype, True)
        )
        return numbers if several else numbers[0].item()

    return cls(*(value(*described) for _, *described, _ in cls.SCHEMA._fields()))


def test_a_subclass_is_decoded_by_its_own_constructor():
    class Doubled(zl.msg.geometry_msgs.Point):
        def __init__(self, x, y, z):
            super().__init__(2 * x, y, z)

    decoded = Doubled.from_cdr(zl.msg.geometry_msgs.Point(1, 2, 3).to_cdr())
    assert (type(decoded), decoded.x, decoded.z) == (Doubled, 2, 3)


def assert_same(ours, theirs):
    if dataclasses.is_dataclass(ours):
        for field in dataclasses.fields(ours):
            assert_same(getattr(ours, field.name), getattr(theirs, field.name))
    elif isinstance(ours, list):
        assert len(ours) == len(theirs)
        for pair in zip(ours, theirs):
            assert_same(*pair)
    elif isinstance(ours, np.ndarray):
        # rosbags takes ROS's byte as signed.
        signed = ours.dtype == np.uint8 and getattr(theirs, "dtype", None) == np.int8
        assert ours.tolist() == list(theirs.view(np.uint8) if signed else theirs)
    else:
        assert ours == theirs


def test_rosbags_has_the_same_hashes_and_reads_and_writes_our_cdr():
    need("rosbags", importlib.util.find_spec("rosbags"))
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    jazzy, store, random = get_typestore(Stores.ROS2_JAZZY), get_typestore(Stores.EMPTY), np.random.default_rng(0)
    for cls in CLASSES:
        name = cls.SCHEMA.name
        # ROS hashes char as uint8, and rosbags does not; our text says uint8.
        store.register(get_types_from_msg(cls.SCHEMA.definition, name))
        assert store.hash_rihs01(name) == cls.SCHEMA.hash
        known = name.split("/")[0] not in ("vision_msgs", "zerolane_msgs", "my_robot")
        assert not known or jazzy.hash_rihs01(name) == cls.SCHEMA.hash
        ours = filled(cls, random)
        theirs = (jazzy if known else store).deserialize_cdr(ours.to_cdr(), name)
        assert_same(ours, theirs)
        for little_endian in (True, False):
            assert_same(cls.from_cdr(store.serialize_cdr(theirs, name, little_endian=little_endian)), theirs)


def test_protobuf_reads_and_writes_our_bytes_by_the_emitted_proto(tmp_path):
    need("protobuf", importlib.util.find_spec("grpc_tools"))
    from google.protobuf import descriptor_pb2, message_factory

    for index, cls in enumerate(CLASSES):
        (tmp_path / f"{index}.proto").write_text(cls.SCHEMA.proto)
    files = [f"{index}.proto" for index in range(len(CLASSES))]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", "-I.", "-oall", *files], cwd=tmp_path, check=True)
    theirs = message_factory.GetMessages(
        descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "all").read_bytes()).file
    )
    for cls in CLASSES:
        for ours in (filled(cls, np.random.default_rng(1)), cls()):
            message = theirs[cls.SCHEMA.name.replace("/", ".")].FromString(ours.to_protobuf())
            assert_same(ours, message)
            assert message.SerializeToString() == ours.to_protobuf()
            assert cls.from_protobuf(message.SerializeToString() + b"\xf8\x07\x01") == ours


def test_structs_cross_a_topic_with_their_header_and_definition(url):
    cls = CLASSES[-1]
    sent = cls()
    assert (sent.letter, sent.name, sent.flags.tolist(), len(sent.cells), cls.FLAG) == (65, "a b", [True, False], 2, 1)
    sent.header.frame_id, sent.header.stamp.sec, sent.few = "base", 2, (1, 2)
    with zl.Subscriber(url) as sub, zl.Publisher(url, cls) as pub:
        pub.publish(sent)
        got = sub.recv(LONG)
    assert (got.type, got.header.frame_id, got.header.time_meas) == ("my_robot/msg/Everything", "base", 2 * 10**9)
    assert got.decode() == sent == pickle.loads(pickle.dumps(sent)) and got.decode().few.dtype == np.int16


def test_mistakes_name_the_field():
    imu, cls = zl.msg.sensor_msgs.Imu(), CLASSES[-1]
    assert imu.orientation.w == 1
    imu.orientation_covariance = np.eye(3)
    assert zl.msg.sensor_msgs.Imu.from_cdr(imu.to_cdr()).orientation_covariance[4] == 1
    with pytest.raises(AttributeError, match="no field 'orentation'"):
        imu.orentation = 1
    for call, cause in [
        (cls(few=[1, 2, 3, 4]).to_cdr, "few: it takes up to 3"),
        (cls(few=[0.5]).to_cdr, "0.5 is no int16"),
        (cls(letter=256).to_cdr, "letter: 256 is no uint8"),
        (cls(raw=b"abc").to_cdr, "raw: it needs 2"),
        (cls(name="x" * 21).to_cdr, "within its bound"),
        (lambda: cls.from_cdr(cls().to_cdr()[:-5]), "ends after"),
        (lambda: zl.msg.define("a/msg/A", "float64 x\nflaot32 y"), 'lacks the type "a/msg/flaot32"'),
        (lambda: zl.msg.define("a/msg/A", "float64 x\nfloat32[-1] y"), "line 2"),
    ]:
        with pytest.raises(zl.UsageError, match=cause):
            call()
