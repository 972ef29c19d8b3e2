"""The standard robot messages, as dataclasses with ROS 2's fields: `zl.msg.sensor_msgs.Imu`.

The packages are builtin_interfaces, std_msgs, geometry_msgs, sensor_msgs, nav_msgs, shape_msgs, tf2_msgs, vision_msgs
and zerolane_msgs. Arrays of numbers are NumPy arrays. define() makes such a class of a .msg file of your own.
"""

from __future__ import annotations

import ast
import copy
import dataclasses
import functools
import keyword
import types
from typing import Any, Callable, ClassVar, TypeVar

import numpy as np

from ._errors import UsageError
from ._native import Schema

__all__ = ["Schema", "Struct", "define"]
_Self = TypeVar("_Self", bound="Struct")
_classes: dict[str, type[Struct]] = {}


class Struct:
    """What every message class has. SCHEMA has its name, definition, type hash and .proto."""

    __slots__ = ()
    SCHEMA: ClassVar[Schema]

    def to_cdr(self) -> bytes:
        """As ROS 2 sends and records it."""
        return self.SCHEMA._encode(self, False)

    def to_protobuf(self) -> bytes:
        """As SCHEMA.proto describes it."""
        return self.SCHEMA._encode(self, True)

    @classmethod
    def from_cdr(cls: type[_Self], data: Any) -> _Self:
        """Reads CDR from any buffer."""
        return _as(cls, cls.SCHEMA._decode(data, False))

    @classmethod
    def from_protobuf(cls: type[_Self], data: Any) -> _Self:
        """Reads Protobuf from any buffer."""
        return _as(cls, cls.SCHEMA._decode(data, True))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.to_cdr() == other.to_cdr()

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.SCHEMA.name, self.SCHEMA.definition, self.to_cdr())


def _as(cls: type[_Self], decoded: _Self) -> _Self:
    """A subclass is made by its own constructor."""
    return decoded if type(decoded) is cls else cls(*vars(decoded).values())


@functools.lru_cache(maxsize=1024)
def define(name: str, definition: str) -> Any:
    """The class of a type such as "my_robot/msg/Battery", from the text of its .msg file.

    That can use the standard messages. The text of other types that it uses follows it, each under a line such as
    "MSG: my_robot/Cell".
    """
    return _class_of(Schema(name, definition))


def _restore(name: str, definition: str, cdr: Any) -> Any:
    return define(name, definition).from_cdr(cdr)


def _literal(text: str, kind: Any) -> Any:
    try:
        value = ast.literal_eval(text if kind == "string" else text.replace("true", "True").replace("false", "False"))
    except (ValueError, SyntaxError):
        if kind != "string":
            raise UsageError(f"{text!r} is no {kind}") from None
        return text
    return value if kind != "string" or isinstance(value, (str, list)) else text


def _default(kind: Any, fixed: int | None, several: bool, text: str) -> Callable[[], Any]:
    if isinstance(kind, Schema) or (kind == "string" and not text):
        item: Any = _class_of(kind) if isinstance(kind, Schema) else str
        return (lambda: [item() for _ in range(fixed or 0)]) if several else item
    if kind == "string":
        return functools.partial(copy.copy, _literal(text, kind))
    if several:
        return functools.partial(np.array, _literal(text, kind), kind) if text else lambda: np.zeros(fixed or 0, kind)
    number = np.dtype(kind).type(_literal(text or "0", kind)).item()
    return lambda: number


def _class_of(schema: Schema) -> type[Struct]:
    """Types with one hash are one class."""
    if schema.hash not in _classes:
        fields = schema._fields()
        for name, *_ in fields:
            if keyword.iskeyword(name) or hasattr(Struct, name):
                raise UsageError(f"Python cannot name a field {name!r}, as {schema.name} does")
        namespace = {name: _literal(value, kind) for name, kind, value in schema._constants()}
        members = [(field[0], Any, dataclasses.field(default_factory=_default(*field[1:]))) for field in fields]
        namespace.update(SCHEMA=schema, __setattr__=_known_only(field[0] for field in fields))
        name = schema.name.rsplit("/", 1)[1]
        _classes[schema.hash] = dataclasses.make_dataclass(
            name, members, bases=(Struct,), namespace=namespace, eq=False
        )
    return _classes[schema.hash]


def _known_only(names: Any) -> Callable[[Any, str, Any], None]:
    """A misspelt field would otherwise be set, and never sent."""
    known = frozenset(names)

    def set_field(self: Any, name: str, value: Any) -> None:
        if name not in known:
            raise AttributeError(f"{type(self).__name__} has no field {name!r}")
        self.__dict__[name] = value

    return set_field


def __getattr__(package: str) -> Any:
    """A package's classes are made when it is first used."""
    schemas = [schema for schema in Schema._standard() if schema.name.startswith(package + "/")]
    if not schemas:
        raise AttributeError(f"there is no message package {package!r}")
    globals()[package] = types.SimpleNamespace(
        **{schema.name.rsplit("/", 1)[1]: _class_of(schema) for schema in schemas}
    )
    return globals()[package]
