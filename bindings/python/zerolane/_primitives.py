"""Services and values."""

from __future__ import annotations

import contextlib
from typing import Any, AsyncIterator, Callable, Iterator

from . import _native
from ._endpoints import Listener, Publisher, Subscriber, _Closing, _until
from ._errors import ClosedError


class Client(_native.Client, _Closing):
    """Calls a Server. Requests and replies are messages of any type, on the host or on a GPU.

    A call raises ServiceError at once if there is no server, and promptly if that ends, refuses or drops the request.
    """

    def loan(self, *leading: Any, **fields: Any) -> _native.Loan:
        """Lends a request, to pass to call(), as Publisher.loan() does."""
        return self._requests.loan(*leading, **fields)

    def send(self, request: Any, **fields: Any) -> _native.Call:
        """Sends a loan, or what Publisher.publish() takes, without waiting. Up to 64 calls can be under way."""
        call = _send(self._requests, request, fields)
        assert call is not None
        return call

    def call(self, request: Any, timeout: float | None = None, **fields: Any) -> _native.Sample:
        """Sends a request, and waits for its reply. Raises TimeoutError."""
        return self.send(request, **fields).result(timeout, stream=fields.get("stream"))

    async def call_async(self, request: Any, timeout: float | None = None, **fields: Any) -> _native.Sample:
        """Like call(), for asyncio. Several tasks can call at once."""
        call = self.send(request, **fields)
        # A failure wakes nobody, and another task may take our reply from the queue.
        return await _until(lambda: call.result(0, stream=fields.get("stream")), self, timeout, look_every=0.005)


def _send(publisher: _native.Publisher, message: Any, fields: dict[str, Any]) -> _native.Call | None:
    if not isinstance(message, _native.Loan):
        return publisher.publish(message, **fields)
    if fields:
        message.set(**{name: value for name, value in fields.items() if name != "stream"})
    return message.publish()


class Request:
    """A request, which has its sample's attributes. It can be kept and answered later; dropping it fails the call."""

    __slots__ = ("sample", "_replies")

    def __init__(self, sample: _native.Sample, replies: _native.Publisher) -> None:
        self.sample, self._replies = sample, replies

    def __getattr__(self, name: str) -> Any:
        return getattr(self.sample, name)

    def loan(self, *leading: Any, **fields: Any) -> _native.Loan:
        """Lends the reply, as Publisher.loan() does. Publishing it answers the request."""
        return self._replies.loan(*leading, **fields)

    def reply(self, reply: Any, **fields: Any) -> None:
        """Answers with a loan, or with what Publisher.publish() takes."""
        _send(self._replies, reply, fields)

    def fail(self, reason: object) -> None:
        """Gives the client a ServiceError with that text."""
        _native.Server._fail(self._replies, str(reason))


class Server(_native.Server, _Closing):
    """Receives requests from any number of clients. Iterating over it receives until it is closed."""

    def recv(self, timeout: float | None = None, *, stream: Any = None) -> Request:
        """Waits for the next request. Raises TimeoutError. For stream, see Subscriber.recv()."""
        return Request(*self._recv(timeout, stream))

    async def recv_async(self, timeout: float | None = None, *, stream: Any = None) -> Request:
        """Like recv(), for asyncio."""
        return await _until(lambda: self.recv(0, stream=stream), self, timeout, look_every=0.1)

    def __iter__(self) -> Iterator[Request]:
        with contextlib.suppress(ClosedError):
            while True:
                yield self.recv()

    async def __aiter__(self) -> AsyncIterator[Request]:
        with contextlib.suppress(ClosedError):
            while True:
                yield await self.recv_async()


class Setter(Publisher):
    """Holds a value for Getters, including those that come later. What it publishes is the new value."""

    _IS_VALUE = True

    def set(self, value: Any, **fields: Any) -> None:
        """The same as publish()."""
        self.publish(value, **fields)


class _Changes(Subscriber):
    _IS_VALUE = True


class Getter(_Closing):
    """Has the latest value of a Setter, and keeps it when that has ended. Values in between may be skipped."""

    def __init__(self, url: str, type: Any = None) -> None:
        self._changes, self._type = _Changes(url, type), type
        self._latest: _native.Sample | None = None

    def get(self) -> _native.Sample | None:
        """The latest value, or None if there has been none."""
        for _ in range(self._changes.publishers + 4):
            self._latest = self._changes.try_recv() or self._latest
        return self._latest

    def changed(self, timeout: float | None = None) -> _native.Sample:
        """Waits for a value that this getter has not returned yet. Raises TimeoutError."""
        self._latest = self._changes.recv(timeout)
        return self.get() or self._latest

    async def changed_async(self, timeout: float | None = None) -> _native.Sample:
        """Like changed(), for asyncio."""
        self._latest = await self._changes.recv_async(timeout)
        return self.get() or self._latest

    def on_change(self, callback: Callable[[_native.Sample], object]) -> Listener:
        """Calls callback, on a thread of its own, with the present value and each new one."""
        return _Changes(self._changes.url, self._type).listen(callback)

    def close(self) -> None:
        """Stops following the setter."""
        self._changes.close()
