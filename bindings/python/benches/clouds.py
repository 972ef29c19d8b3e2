"""Times quantising and downsampling a cloud beside NumPy. zerolane's times include publishing the result."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import zerolane as zl
from racing import race

REACH = 50.0
QUANTIZED = np.dtype([("x", "i2"), ("y", "i2"), ("z", "i2"), ("intensity", "f4")], align=True)


def uniform(count: int) -> Any:
    return np.random.default_rng(0).uniform(-52, 52, (count, 4)).astype(np.float32)


def spinning(count: int) -> Any:
    """As a lidar with 128 rings sees the ground and the walls around it."""
    pitch, yaw = np.meshgrid(np.linspace(-0.4, 0.3, 128), np.linspace(0, 2 * np.pi, count // 128), indexing="ij")
    reach = np.minimum(35 + 20 * np.sin(5 * yaw), 1.8 / np.maximum(-np.sin(pitch), 1e-3))
    flat = reach * np.cos(pitch)
    columns = [flat * np.cos(yaw), flat * np.sin(yaw), reach * np.sin(pitch), reach]
    return np.stack(columns, axis=-1).reshape(-1, 4).astype(np.float32)


def quantize(points: Any) -> Any:
    inside = np.abs(points[:, 0]) <= REACH
    for axis in (1, 2):
        inside &= np.abs(points[:, axis]) <= REACH
    kept = np.compress(inside, points, axis=0)
    out = np.empty(len(kept), QUANTIZED)
    for axis, name in enumerate("xyz"):
        out[name] = np.rint(kept[:, axis] * np.float32(32767 / REACH))
    out["intensity"] = kept[:, 3]
    return out


def downsample(points: Any, voxel: float) -> Any:
    """One unstable sort of packed keys, which is far faster than np.unique."""
    keys = np.zeros(len(points), np.int64)
    for axis in range(3):
        keys <<= 21
        keys += np.floor(points[:, axis] / np.float64(voxel)).astype(np.int64) + (1 << 20)
    order = np.argsort(keys)
    keys, points = keys[order], np.take(points, order, axis=0)
    starts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]])
    out = np.take(points, starts, axis=0)
    out[:, :3] = np.add.reduceat(points[:, :3], starts) / np.diff(starts, append=len(points))[:, None]
    return out


def compare(name: str, points: Any, voxel: float | None) -> None:
    with zl.Publisher("intra://cloud?qos=sensor", zl.PointCloud) as pub, zl.Subscriber("intra://cloud?depth=1") as sub:
        options: dict[str, Any] = {"voxel": voxel} if voxel else {"extent": REACH}
        systems: dict[str, Callable[[], Any]] = {
            "zerolane": lambda: pub.publish(points, **options),
            "numpy": lambda: downsample(points, voxel) if voxel else quantize(points),
        }
        systems["zerolane"]()
        left = sub.recv().count
        assert left == len(systems["numpy"]())
        race(f"{name} {len(points)} to {left}, {f'voxel {voxel}' if voxel else 'int16'}", systems, repeats=1, turns=12)


def main() -> None:
    for make in (spinning, uniform):
        for count in (1_000_000, 30_000):
            for voxel in (None, 0.1, 2.0):
                compare(make.__name__, make(count), voxel)


if __name__ == "__main__":
    main()
