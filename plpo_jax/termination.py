"""SIGTERM, as a scheduler sends it before it takes the machine away."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Terminated(BaseException):
    """Like `KeyboardInterrupt`, it passes through code that handles errors."""


class Termination:
    """The signal is noted, and raises only where the work in progress can be dropped."""

    def __init__(self) -> None:
        self.requested = self._raising = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        previous = signal.signal(signal.SIGTERM, self._handle)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, previous)

    @contextmanager
    def allowed(self, on_any_host: Callable[[bool], bool] | None = None) -> Iterator[None]:
        """Hosts must stop at the same point, so with `on_any_host` they stop only on entry."""
        try:
            self._raising = on_any_host is None
            if on_any_host(self.requested) if on_any_host else self.requested:
                raise Terminated
            yield
        finally:
            self._raising = False

    def _handle(self, *_: object) -> None:
        self.requested = True
        if self._raising:
            self._raising = False  # a second signal must not cut the clean-up short
            raise Terminated
