"""Clouds, grids, object lists, sound and plain structs."""

import numpy as np
import pytest
import zerolane as zl
from conftest import LONG

OUSTER = np.dtype(
    {
        "names": ["x", "y", "z", "intensity", "ring"],
        "formats": ["f4"] * 4 + ["u2"],
        "offsets": [0, 4, 8, 16, 21],
        "itemsize": 32,
    }
)


def scan(shape):
    points, random = np.zeros(shape, OUSTER), np.random.default_rng(0)
    for name in OUSTER.names:
        points[name] = random.uniform(0, 60, shape)
    return points


def xyz(points):
    return np.stack([points[axis].ravel() for axis in "xyz"], axis=1).astype(np.float64)


@pytest.mark.parametrize("shape", [(0,), (100,), (4, 25)])
def test_a_cloud_is_a_structured_array(pair, shape):
    pub, sub = pair(zl.PointCloud)
    points = scan(shape)
    pub.publish(points[..., ::-1][..., ::-1])
    with pub.loan(shape, OUSTER) as loan:
        loan.numpy()[...] = points
    for cloud in (sub.recv(LONG), sub.recv(LONG)):
        assert (cloud.dtype, cloud.shape, cloud.count, cloud.type) == (OUSTER, shape, points.size, "PointCloud")
        assert (cloud.numpy() == points).all() and not cloud.numpy().flags.writeable
        assert (cloud.field("intensity") == points["intensity"]).all() and (cloud.xyz() == xyz(points)).all()
    with pytest.raises(zl.UsageError, match="not aligned"):
        cloud.field("ring")


def test_a_dtype_whose_fields_are_renamed_is_read_again(pair):
    pub, sub = pair(zl.PointCloud)
    points = np.zeros(3, [("x", "f4"), ("y", "f4"), ("z", "f4"), ("i", "f4")])
    for names in [("x", "y", "z", "i"), ("x", "y", "z", "intensity")]:
        points.dtype.names = names
        pub.publish(points)
        assert sub.recv(LONG).dtype.names == names


@pytest.mark.parametrize("columns", [False, True])
def test_quantising_drops_what_is_outside_and_reads_back_as_floats(pair, columns):
    pub, sub = pair(zl.PointCloud)
    points = scan(2000)
    pub.publish(points, extent=((0, 0, 0), (50, 50, 50)), columns=columns)
    cloud, inside = sub.recv(LONG), points[(xyz(points) <= 50).all(axis=1)]
    assert (cloud.count, cloud.dropped, cloud.columns) == (len(inside), 2000 - len(inside), columns)
    assert cloud.field("x").dtype == np.int16 and np.abs(cloud.xyz() - xyz(inside)).max() <= 25 / 65534
    copy = cloud.copy()
    assert copy["x"].dtype == np.float32 and (copy["ring"] == inside["ring"]).all()


def test_downsampling_matches_numpy(pair):
    pub, sub = pair(zl.PointCloud)
    points = np.random.default_rng(1).normal(0, 2, (5000, 3))
    _, first, voxel = np.unique(np.floor(points / 0.5), axis=0, return_index=True, return_inverse=True)
    sums = [np.bincount(voxel.ravel(), points[:, axis]) / np.bincount(voxel.ravel()) for axis in range(3)]
    pub.publish(points, voxel=0.5)
    with pub.loan(capacity=5000, dtype="float64", columns=True) as loan:
        loan.extend(points[:2000])
        loan.extend(points[2000:])
        loan.downsample(0.5)
    for _ in range(2):
        np.testing.assert_allclose(sub.recv(LONG).xyz(), np.stack(sums, axis=1)[np.argsort(first)])


def test_a_grid_has_its_place_in_the_world(pair):
    pub, sub = pair(zl.OccupancyGrid)
    cells = np.arange(6, dtype=np.int8).reshape(2, 3)
    pub.publish(cells, resolution=0.5, origin=(10, 20, np.pi / 2), map_id="floor", occupied_threshold=50)
    grid = sub.recv(LONG)
    assert (grid.width, grid.height, grid.map_id, grid.occupied_threshold, grid.default_value) == (
        3,
        2,
        "floor",
        50,
        -1,
    )
    assert (grid.numpy() == cells).all() and grid.origin == pytest.approx((10, 20, np.pi / 2))
    assert grid.world_to_cell(*grid.cell_to_world(2, 1)) == (2, 1) and grid.world_to_cell(0, 0) is None
    with pytest.raises(zl.UsageError, match="not int64"):
        pub.publish(cells.astype(np.int64), resolution=1)


def test_objects_are_records(pair):
    pub, sub = pair(zl.ObjectArray)
    pub.publish(
        [{"label": "Fußgänger", "position": (1, 2, 3), "motion": zl.ObjectArray.MOTIONS.index("moving")}], channel=2
    )
    pub.publish([])
    first, empty = sub.recv(LONG), sub.recv(LONG)
    seen = first.copy()[0]
    assert (seen["label"].decode(), list(seen["position"]), seen["motion"]) == ("Fußgänger", [1, 2, 3], 2)
    assert (first.channel, empty.shape, empty.dtype) == (2, (0,), zl.ObjectArray.dtype)
    first.release()
    with pub.loan(8, source_id="front") as loan:
        loan.numpy()["score"][0] = 0.5
        loan.set_len(1)
    objects = sub.recv(LONG)
    assert (objects.source_id, objects.numpy()[["score", "label"]].tolist()) == ("front", [(0.5, b"")])
    for wrong in ({"label": "x" * 41}, {"lable": "car"}):
        with pytest.raises(zl.UsageError):
            pub.publish([wrong])


def test_sound(pair):
    pub, sub = pair(zl.AudioFrame)
    pcm = np.arange(12, dtype=np.int16).reshape(2, 6)
    pub.publish(pcm, rate=48000, planar=True, language="en")
    pub.publish(b"packet", format="opus", rate=48000, channels=2, samples=960)
    pub.loan(5, 2, 44100, "s24").publish()
    planar, opus, deep = (sub.recv(LONG) for _ in range(3))
    assert (planar.format, planar.channels, planar.samples, planar.language) == ("s16", 2, 6, "en")
    assert (planar.numpy() == pcm).all() and (bytes(opus), opus.samples, deep.shape) == (b"packet", 960, (5, 2, 3))
    with pytest.raises(zl.UsageError, match="f32 takes float32"):
        pub.publish(pcm, rate=8000, format="f32")


def test_plain_structs(pair):
    pub, sub = pair(zl.Plain("Wheels", [("left", "f4"), ("right", "f4")]))
    pub.publish((1, 2))
    with pub.loan(2) as loan:
        loan.numpy()[:] = (3, 4)
    one, two = sub.recv(LONG), sub.recv(LONG)
    assert (one.type, one.numpy().tolist(), two.numpy()["right"].tolist()) == ("Plain<Wheels, 8>", [(1, 2)], [4, 4])


def test_a_byte_form_is_read_in_place_and_can_be_published(pair):
    pub, sub = pair(zl.PointCloud)
    pub.publish(scan(10), frame_id="lidar", dense=True)
    stored = sub.recv(LONG).to_bytes()
    cloud = zl.from_bytes(stored)
    assert np.shares_memory(cloud.numpy(), np.frombuffer(stored, np.uint8)) and cloud.share is None
    pub.publish(cloud)
    again = sub.recv(LONG)
    assert (again.numpy() == scan(10)).all() and again.dense and again.header.frame_id == "lidar"
    with pytest.raises(zl.UsageError, match="instead of 320"):
        zl.from_bytes(stored[:-1])
