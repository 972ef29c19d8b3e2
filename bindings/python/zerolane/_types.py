"""The message types that endpoints are given, and the array that copies and planes come as."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from ._errors import UsageError
from ._native import _object_fields
from ._records import OBJECT, plain_dtypes


class Tensor:
    """An array of up to 8 dimensions, with a name, a model id, a layout and a quantisation."""

    TYPE_NAME: ClassVar[str] = "Tensor"


class CameraFrame:
    """A picture, raw or compressed."""

    TYPE_NAME: ClassVar[str] = "CameraFrame"


class RawData:
    """Bytes."""

    TYPE_NAME: ClassVar[str] = "RawData"


class PointCloud:
    """Points with named fields, as a structured array."""

    TYPE_NAME: ClassVar[str] = "PointCloud"


class OccupancyGrid:
    """A map of square cells, as an array of (height, width)."""

    TYPE_NAME: ClassVar[str] = "OccupancyGrid"


class ObjectArray:
    """Detected or tracked objects, as a structured array of dtype. Its motion and source index MOTIONS and SOURCES."""

    TYPE_NAME: ClassVar[str] = "ObjectArray"
    dtype: ClassVar[np.dtype[Any]] = OBJECT
    MOTIONS: ClassVar[tuple[str, ...]] = tuple(_object_fields()[2])
    SOURCES: ClassVar[tuple[str, ...]] = tuple(_object_fields()[3])


class AudioFrame:
    """Sound, as an array of (samples, channels), or compressed."""

    TYPE_NAME: ClassVar[str] = "AudioFrame"


class Plain:
    """The type of a plain struct: Rust's Plain<T> for a T of that name, laid out as the structured dtype says."""

    def __init__(self, name: str, dtype: Any) -> None:
        self.dtype = np.dtype(dtype)
        if self.dtype.hasobject or self.dtype.subdtype or not self.dtype.itemsize:
            raise UsageError(f"{self.dtype} is no plain struct")
        self.TYPE_NAME = f"Plain<{name}, {self.dtype.itemsize}>"
        plain_dtypes[self.TYPE_NAME] = self.dtype


class HostArray(np.ndarray):  # type: ignore[type-arg,unused-ignore]
    """A NumPy array that also has numpy(), so that code for planes and copies serves host and GPU alike."""

    def numpy(self) -> HostArray:
        """Itself."""
        return self

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:  # type: ignore[override,unused-ignore]
        # What is computed from it is plain NumPy, and a sum is a number.
        if array is self:
            return self
        return array[()] if array.shape == () else array.view(np.ndarray)
