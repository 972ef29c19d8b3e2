"""The endpoints' Python manners: context managers, iteration, callbacks, asyncio, and closing at exit."""

from __future__ import annotations

import atexit
import contextlib
import inspect
import os
import sys
import threading
import time
import weakref
from typing import Any, Callable, Iterator, TypeVar

from . import _native
from ._errors import ClosedError, Error, UsageError

_Self = TypeVar("_Self")
_open: weakref.WeakSet[Publisher | Listener] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """Lets callbacks end, and frames that the GPU still writes arrive, while the interpreter is whole."""
    for endpoint in sorted(_open, key=lambda endpoint: isinstance(endpoint, Publisher)):
        endpoint.close()


class _Closing:
    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self: Any, *exception: object) -> None:
        self.close()


async def _until(
    take: Callable[[], _Self | None], source: Any, timeout: float | None, look_every: float = 1e6
) -> _Self:
    """Calls take whenever source's descriptor is readable, until it neither gives None nor times out."""
    import asyncio  # It takes longer to import than the rest of this package.

    loop = asyncio.get_running_loop()
    deadline = loop.time() + (float("inf") if timeout is None else timeout)
    while True:
        with contextlib.suppress(TimeoutError):
            if (taken := take()) is not None:
                return taken
        if loop.time() >= deadline:
            raise TimeoutError(f"timed out after {timeout} s waiting for {source!r}")
        woken = asyncio.Event()
        # A loop has one reader for each descriptor, and other tasks may be waiting too.
        fd = os.dup(source.fileno())
        timer = loop.call_at(min(deadline, loop.time() + look_every), woken.set)
        try:
            loop.add_reader(fd, woken.set)
            await woken.wait()
        finally:
            loop.remove_reader(fd)
            os.close(fd)
            timer.cancel()


class Publisher(_native.Publisher, _Closing):
    """Sends messages of one type to all subscribers of a topic, out of a pool that it owns.

    The URL is such as "shm://camera/front?qos=sensor", and the type such as Tensor or msg.sensor_msgs.Imu.
    A list of URLs serves them all.
    """

    def __init__(self, url: str | list[str], type: Any) -> None:
        _open.add(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"


class Subscriber(_native.Subscriber, _Closing):
    """Receives messages from all publishers of a topic, the oldest first. With no type, it takes any.

    Iterating over it, with `for` or `async for`, receives until it is closed.
    """

    def __repr__(self) -> str:
        return f"Subscriber({self.url!r})"

    def __iter__(self) -> Subscriber:
        return self

    def __next__(self) -> _native.Sample:
        try:
            return self.recv()
        except ClosedError:
            raise StopIteration from None

    def __aiter__(self) -> Subscriber:
        return self

    async def __anext__(self) -> _native.Sample:
        try:
            return await self.recv_async()
        except ClosedError:
            raise StopAsyncIteration from None

    async def recv_async(self, timeout: float | None = None, *, stream: Any = None) -> _native.Sample:
        """Like recv(), for asyncio. Cancelling it loses no message."""
        return await _until(lambda: self.try_recv(stream=stream), self, timeout)

    def listen(self, callback: Callable[[_native.Sample], object], *, stream: Any = None) -> Listener:
        """Calls callback with each message, on a thread of its own, until this or the listener is closed."""
        return Listener(self, callback, stream)


class Matcher(_native.Matcher, _Closing):
    """Receives one sample from each URL, whose time_meas lie within tolerance seconds. 0 matches exactly.

    Iterating over it receives until it is closed.
    """

    def __iter__(self) -> Iterator[tuple[_native.Sample, ...]]:
        with contextlib.suppress(ClosedError):
            while True:
                yield self.recv()


class Listener(_Closing):
    """A thread that calls back for each message. Exceptions go to sys.excepthook, and it carries on."""

    def __init__(self, subscriber: Subscriber, callback: Callable[[_native.Sample], object], stream: Any) -> None:
        if not callable(callback) or inspect.iscoroutinefunction(callback):
            raise UsageError(f"{callback!r} is not a plain function; in asyncio, use recv_async()")
        self._subscriber = subscriber
        self._thread = threading.Thread(target=self._run, args=(callback, stream), name="zerolane", daemon=True)
        _open.add(self)
        self._thread.start()

    def _run(self, callback: Callable[[_native.Sample], object], stream: Any) -> None:
        last_error = ""
        while True:
            try:
                sample = self._subscriber.recv(stream=stream)
            except ClosedError:
                return
            except Error as error:
                # A full hold, for one, comes again and again until a sample is dropped.
                if str(error) == last_error:
                    time.sleep(0.01)
                else:
                    sys.excepthook(*sys.exc_info())
                last_error = str(error)
                continue
            last_error = ""
            try:
                callback(sample)
            except Exception:
                sys.excepthook(*sys.exc_info())
            del sample

    def close(self) -> None:
        """Closes the subscriber, and waits for a callback that is running."""
        self._subscriber.close()
        if self._thread is not threading.current_thread():
            self._thread.join()
