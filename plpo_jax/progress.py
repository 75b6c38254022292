"""Progress bars on standard error. Where that is not a terminal, a line is logged now and then."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

console = Console(stderr=True)
log = logging.getLogger(__name__)

LOG_SECONDS = 20


@contextmanager
def bar(title: str, total: int, done: int = 0, *, keep: bool = True) -> Iterator[Callable[..., None]]:
    """Gives `advance(status="")`, to be called after each unit of work. A bar not kept leaves no trace."""
    columns = (
        progress.TextColumn(title, markup=False),
        progress.BarColumn(bar_width=20),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        progress.TextColumn("{task.description}", markup=False),
    )
    with progress.Progress(
        *columns, console=console, disable=not console.is_terminal, redirect_stdout=False, transient=not keep
    ) as shown:
        task, logged = shown.add_task("", total=total, completed=done), time.monotonic()

        def advance(status: str = "") -> None:
            nonlocal logged
            shown.update(task, advance=1, description=status)
            if not console.is_terminal and (
                (keep and shown.finished) or time.monotonic() > logged + LOG_SECONDS
            ):
                logged = time.monotonic()
                log.info("%s %d/%d %s", title, shown.tasks[0].completed, total, status)

        yield advance
