"""The structured dtypes of points, objects and plain structs."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ._errors import UsageError
from ._native import _object_fields

# By the name of their type.
plain_dtypes: dict[str, np.dtype[Any]] = {}


@functools.lru_cache(maxsize=256)
def structured(fields: tuple[tuple[str, str, int, int], ...], size: int) -> np.dtype[Any]:
    """Of fields with one name, such as the gaps that some drivers call "_", it has the first."""
    first = {field[0]: field for field in reversed(fields)}
    kept = [field for field in fields if first[field[0]] is field]
    formats = [(dtype, (count,)) if count > 1 else dtype for _, dtype, _, count in kept]
    names, offsets = [field[0] for field in kept], [field[2] for field in kept]
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})


def _object_dtype() -> np.dtype[Any]:
    fields, size, _, _ = _object_fields()
    return structured(tuple((f[0], f"S{f[3]}", f[2], 1) if f[0] == "label" else f for f in fields), size)


OBJECT = _object_dtype()


def as_records(records: Any, dtype: np.dtype[Any]) -> Any:
    """A contiguous array of that dtype. Another dtype's fields, or the keys of dictionaries, are matched by name."""
    try:
        if dtype.names and isinstance(records, list) and all(isinstance(record, dict) for record in records):
            array = np.zeros(len(records), dtype)
            for index, record in enumerate(records):
                for name, value in record.items():
                    _assign(array[index : index + 1], name, value)
        elif getattr(records, "dtype", dtype) != dtype and dtype.names:
            array = np.zeros(records.shape, dtype)
            for name in records.dtype.names:
                _assign(array, name, records[name])
        else:
            array = np.ascontiguousarray(records, dtype)
    except (KeyError, TypeError, ValueError, OverflowError) as cause:
        raise UsageError(f"those are no records of {dtype.names or dtype}: {cause}") from None
    return array


def _assign(array: Any, name: str, values: Any) -> None:
    if array.dtype[name].kind == "S":
        values = np.asarray(values)
        values = np.char.encode(values, "utf-8") if values.dtype.kind == "U" else values
        # NumPy would cut them short.
        if np.char.str_len(values).max(initial=0) > array.dtype[name].itemsize:
            raise ValueError(f"{name} has at most {array.dtype[name].itemsize} bytes")
    array[name] = values
