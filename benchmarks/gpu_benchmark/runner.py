"""Runs rows in order, each in a thread and within its time, and goes on whatever becomes of one."""

import contextlib
import shutil
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from .processes import POLL_SECONDS, CommandError, Scope
from .report import FAILED, NOT_RUN, Report, Result

T = TypeVar("T")


class NotRunError(Exception):
    pass


class Shared(Generic[T]):
    """Work that rows need, and that needs no GPU. It is done once, by whoever asks first, and its files are kept."""

    def __init__(self, folder: Path, work: Callable[[Scope], T], seconds: float) -> None:
        self.scope, self.work, self.seconds = Scope(folder, float("inf")), work, seconds
        self.lock = threading.Lock()
        self.outcome: tuple[T] | Exception | None = None

    def get(self) -> T:
        with self.lock:
            if self.outcome is None:
                self.scope.deadline = min(self.scope.deadline, time.monotonic() + self.seconds)
                try:
                    self.outcome = (self.work(self.scope),)
                except Exception as error:
                    self.outcome = error
        if isinstance(self.outcome, Exception):
            raise CommandError(f"preparing {self.scope.folder.name} failed: {self.outcome!r}") from self.outcome
        return self.outcome[0]


@dataclass
class Row:
    name: str
    measure: Callable[[Scope], Result | Iterable[Result]]
    seconds: float
    alone: bool = False  # it takes times, or most of the GPU's memory
    needs: tuple[Shared[Any], ...] = ()


@dataclass
class Attempt:
    row: Row
    scope: Scope
    report: Report
    cut_short: bool  # by the whole run's time, and not by its own
    failed: bool = False
    over: bool = False  # what the thread still finds is dropped
    lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        self.thread = threading.Thread(target=self.run, daemon=True)
        self.thread.start()

    def add(self, result: Result, explanation: str = "", last: bool = False) -> None:
        with self.lock:
            if self.over:
                return
            self.over = last
            self.report.add(self.row.name, result)
            if result.verdict == FAILED or explanation:
                self.report.explain(self.row.name, f"{result.seen}\n{explanation}")
                self.failed = True

    def time_out(self) -> None:
        if self.cut_short:
            self.add(Result("out of time", NOT_RUN), last=True)
        else:
            self.add(Result(f"timed out after {self.row.seconds:g} s", FAILED), last=True)

    def run(self) -> None:
        try:
            results = self.row.measure(self.scope)
            for result in [results] if isinstance(results, Result) else results:
                self.add(result)
        except NotRunError as reason:
            self.add(Result(str(reason), NOT_RUN), last=True)
        except BaseException as error:
            if time.monotonic() >= self.scope.deadline:
                self.time_out()
            seen = str(error) if isinstance(error, CommandError) else f"{type(error).__name__}: {error}"
            self.add(Result(seen[:300], FAILED), traceback.format_exc(), last=True)

    def finish(self) -> bool:
        """Gives false while it may go on. A thread that hangs is left behind."""
        if self.thread.is_alive():
            if time.monotonic() < self.scope.deadline:
                return False
            self.time_out()
        self.scope.close()
        if self.failed:
            with contextlib.suppress(OSError):
                self.report.explain(self.row.name, self.scope.transcript())
        shutil.rmtree(self.scope.folder, ignore_errors=True)
        return True


def needs_prepare(rows: list[Row]) -> None:
    """A failure is kept for the rows that ask."""
    for need in (need for row in rows for need in row.needs):
        with contextlib.suppress(CommandError):
            need.get()


def rows_run(rows: list[Row], report: Report, folder: Path, deadline: float, jobs: int) -> None:
    running: list[Attempt] = []

    def wait_until(ready: Callable[[], bool]) -> None:
        while not ready():
            time.sleep(POLL_SECONDS)
            running[:] = [attempt for attempt in running if not attempt.finish()]

    def has_room(row: Row) -> Callable[[], bool]:
        return lambda: len(running) < (1 if row.alone or any(other.row.alone for other in running) else jobs)

    threading.Thread(target=needs_prepare, args=(rows,), daemon=True).start()
    try:
        for row in rows:
            wait_until(has_room(row))
            if time.monotonic() >= deadline:
                report.add(row.name, Result("out of time", NOT_RUN))
                continue
            end = time.monotonic() + row.seconds
            try:
                scope = Scope(Path(tempfile.mkdtemp(dir=folder)), min(end, deadline))
                running.append(Attempt(row, scope, report, cut_short=deadline < end))
            except (OSError, RuntimeError) as error:
                report.add(row.name, Result(f"cannot start: {error}", FAILED))
        wait_until(lambda: not running)
    finally:
        for attempt in running:
            attempt.add(Result("interrupted", NOT_RUN), last=True)
        for scope in [attempt.scope for attempt in running] + [need.scope for row in rows for need in row.needs]:
            scope.close()
