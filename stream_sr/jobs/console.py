"""Notes and progress bars on standard error."""

from contextlib import AbstractContextManager
from threading import Lock

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Column

from stream_sr.jobs.job import Job
from stream_sr.media.clock import clock_time


def printable(text: str) -> str:
    """A file's name may hold line breaks, terminal escapes and bytes that are not text."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class ConsoleReport(AbstractContextManager["ConsoleReport"]):
    """Shows one bar for each job in hand, on a terminal only."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._bars = Progress(
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, max_width=36)),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[place]}"),
            TimeRemainingColumn(),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
        )
        self._tasks: dict[Job, tuple[str, TaskID]] = {}
        self._lock = Lock()

    def __enter__(self) -> "ConsoleReport":
        if self._console.is_terminal:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bars.stop()

    def note(self, text: str) -> None:
        self._console.print(printable(f"stream-sr: {text}"))

    def progress(self, job: Job, stage: str, done_seconds: float, total_seconds: float | None) -> None:
        with self._lock:
            if self._tasks.get(job, ("",))[0] != stage:
                self.end(job)
                name = printable(f"{stage} {job.input.name}")
                # Starting from what is done keeps a resumed job's estimate of the time left honest.
                task = self._bars.add_task(name, total=total_seconds, completed=done_seconds, place="")  # type: ignore[arg-type]
                self._tasks[job] = stage, task
            self._bars.update(self._tasks[job][1], completed=done_seconds, place=clock_time(done_seconds))

    def end(self, job: Job) -> None:
        if shown := self._tasks.pop(job, None):
            self._bars.remove_task(shown[1])
