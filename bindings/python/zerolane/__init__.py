"""GPU-aware zero-copy transport for robots.

>>> import zerolane as zl
>>> sub = zl.Subscriber("intra://features", zl.Tensor)
>>> pub = zl.Publisher("intra://features", zl.Tensor)
>>> with pub.loan(shape=(2,), dtype="float32") as t:
...     t.numpy()[:] = 1
>>> sub.recv(timeout=1.0).numpy()
array([1., 1.], dtype=float32)
"""

from . import msg
from ._endpoints import Listener, Matcher, Publisher, Subscriber
from ._errors import BackpressureError, ClosedError, Error, ExportError, ServiceError, UsageError
from ._native import Array, Call, Header, Loan, Preprocess, Sample, from_bytes
from ._native import __version__ as __version__
from ._primitives import Client, Getter, Request, Server, Setter
from ._types import AudioFrame, CameraFrame, HostArray, ObjectArray, OccupancyGrid, Plain, PointCloud, RawData, Tensor

__all__ = [
    "Array",
    "AudioFrame",
    "BackpressureError",
    "Call",
    "CameraFrame",
    "Client",
    "ClosedError",
    "Error",
    "ExportError",
    "Getter",
    "Header",
    "HostArray",
    "Listener",
    "Loan",
    "Matcher",
    "ObjectArray",
    "OccupancyGrid",
    "Plain",
    "PointCloud",
    "Preprocess",
    "Publisher",
    "RawData",
    "Request",
    "Sample",
    "Server",
    "ServiceError",
    "Setter",
    "Subscriber",
    "Tensor",
    "UsageError",
    "from_bytes",
    "msg",
]
