"""Progress bars, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn


@contextmanager
def bar(description: str, total: int, show: bool, done: int = 0) -> Iterator[Callable[[], None]]:
    """Show a progress bar if `show`, and yield the function that advances it by one step."""
    if not show:
        yield lambda: None
        return
    columns = "{task.description:<10}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as progress:
        task = progress.add_task(description, total=total, completed=done)
        yield lambda: progress.advance(task)
