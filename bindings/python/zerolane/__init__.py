"""GPU-aware zero-copy transport for robots.

>>> import zerolane as zl
>>> sub = zl.Subscriber("intra://features", zl.Tensor)
>>> pub = zl.Publisher("intra://features", zl.Tensor)
>>> with pub.loan(shape=(2,), dtype="float32") as t:
...     t.numpy()[:] = 1
>>> sub.recv(timeout=1.0).numpy()
array([1., 1.], dtype=float32)
"""

from ._endpoints import Listener, Matcher, Publisher, Subscriber
from ._errors import BackpressureError, ClosedError, Error, ExportError, UsageError
from ._native import Array, Header, Loan, Preprocess, Sample
from ._native import __version__ as __version__
from ._types import CameraFrame, HostArray, RawData, Tensor

__all__ = [
    "Array",
    "BackpressureError",
    "CameraFrame",
    "ClosedError",
    "Error",
    "ExportError",
    "Header",
    "HostArray",
    "Listener",
    "Loan",
    "Matcher",
    "Preprocess",
    "Publisher",
    "RawData",
    "Sample",
    "Subscriber",
    "Tensor",
    "UsageError",
]
