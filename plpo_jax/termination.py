"""Ending on a signal: SIGTERM, as a scheduler sends it before it takes the machine away, and Ctrl-C."""

import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

RETRY_SECONDS = 0.05


class Terminated(BaseException):
    """The process got SIGTERM. Like `KeyboardInterrupt`, it passes through code that handles errors."""


class _Interrupted(KeyboardInterrupt):
    """Once the base class itself has left an `exec`, as in a dataclass, `python -m` ends by SIGINT and not a status."""


class Termination:
    """A signal is noted, and raises only where the work in progress can be dropped.

    Python loses an exception that is raised in a finaliser or in the garbage collector's callback, and some
    libraries catch everything. So a timer raises it again until it is seen to be on its way out.
    """

    def __init__(self) -> None:
        self.requested = self._raising = False
        self._kind: type[BaseException] = Terminated
        self._alarm: Any = None
        """The handler of SIGALRM that the timer has displaced."""

    @property
    def status(self) -> int:
        """The exit status that a shell gives for the signal that came."""
        return 128 + (signal.SIGTERM if self._kind is Terminated else signal.SIGINT)

    @contextmanager
    def listening(self, *, interrupts: bool = False) -> Iterator[None]:
        """Handles SIGTERM, and with `interrupts` SIGINT too. One that has not raised by the end raises then."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        ctrl_c = interrupts and signal.getsignal(signal.SIGINT) != signal.SIG_IGN
        with ExitStack() as handlers:
            for number in (signal.SIGTERM, signal.SIGINT)[: 1 + ctrl_c]:
                handlers.callback(signal.signal, number, signal.signal(number, self._handle))
            yield
        if self.requested:
            raise self._kind

    @contextmanager
    def allowed(self, on_any_host: Callable[[bool], bool] | None = None) -> Iterator[None]:
        """The signal raises in here. Hosts must stop at one point, so with `on_any_host` they stop only on entry."""
        try:
            self._raising = on_any_host is None
            if on_any_host(self.requested) if on_any_host else self.requested:
                raise self._kind
            yield
        finally:
            self._raising = False
            self._stop_timer()

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and _is_ending():
            raise KeyboardInterrupt  # a second Ctrl-C cuts the clean-up short, and a second SIGTERM does not
        if not self.requested:
            self.requested, self._kind = True, _Interrupted if number == signal.SIGINT else Terminated
        if self._raising and self._alarm is None:
            self._alarm = signal.signal(signal.SIGALRM, self._raise) or signal.SIG_DFL
            signal.setitimer(signal.ITIMER_REAL, RETRY_SECONDS, RETRY_SECONDS)
        self._raise(number, frame)

    def _raise(self, number: int, frame: FrameType | None) -> None:
        if self._raising and not _is_ending() and not _is_fragile(frame):
            raise self._kind

    def _stop_timer(self) -> None:
        if self._alarm is not None:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, self._alarm)
            self._alarm = None


def _is_ending() -> bool:
    """Whether this thread is cleaning up after a signal."""
    error = sys.exception()
    while error and not isinstance(error, Terminated | KeyboardInterrupt):
        error = error.__context__
    return error is not None


def _is_fragile(frame: FrameType | None) -> bool:
    """Whether a compiled module is being loaded. Many of them abort the process on an exception there."""
    return any(
        f.f_code.co_qualname.startswith("ExtensionFileLoader.") for f, _ in traceback.walk_stack(frame)
    )
