"""The exceptions. A wait that simply runs out raises the built-in TimeoutError."""


class Error(Exception):
    """Something went wrong in zerolane."""


class UsageError(Error, ValueError, TypeError):
    """A URL or an argument cannot be used."""


class ClosedError(Error):
    """The endpoint is closed, the loan has ended, or the sample has been released."""


class ExportError(Error, BufferError):
    """The payload cannot be handed over in the form that was asked for."""


class BackpressureError(Error, TimeoutError):
    """A reliable subscriber's queue, or the pool, stayed full for the URL's timeout. Nothing was sent."""


class ServiceError(Error):
    """A service has no server, or that has ended, refused the request or dropped it."""
