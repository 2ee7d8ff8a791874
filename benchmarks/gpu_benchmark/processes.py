"""The processes of one row: none outlives it, and none may take longer than it has."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

POLL_SECONDS = 0.02


class CommandError(Exception):
    """A command failed. The log has the whole of its output."""


@dataclass
class Process:
    command: list[str]
    child: subprocess.Popen[bytes]
    out: Path
    err: Path

    def lines(self) -> list[str]:
        return whole_lines(self.out)

    def failure(self) -> CommandError:
        status = self.child.returncode
        said = [line for line in whole_lines(self.err) if line.strip("-= ")]
        ours = [line for line in said if line.startswith("minx")]
        cause = f"signal {-status}" if status < 0 else f"exit {status}"
        return CommandError(": ".join([cause, *(ours or said)[-1:]]))

    def end(self) -> None:
        """mpirun is given time to clean up. Its ranks are in groups of their own, but in its session."""
        if self.child.poll() is None and self.command[0].endswith("mpirun"):
            self.child.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.child.wait(3)
        for member in (int(name) for name in os.listdir("/proc") if name.isdigit()):
            with contextlib.suppress(OSError):
                if os.getsid(member) == self.child.pid:
                    os.kill(member, signal.SIGKILL)
        # One that is stuck in the GPU's driver may never die.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.child.wait(5)


def whole_lines(path: Path) -> list[str]:
    """Of a file that may be half written, or not yet there."""
    return path.read_text(errors="replace").split("\n")[:-1] if path.exists() else []


def json_lines(path: Path) -> list[Any]:
    return [json.loads(line) for line in whole_lines(path)]


@dataclass
class Scope:
    folder: Path
    deadline: float
    started: list[Process] = field(default_factory=list)
    running: list[Process] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)
    paths: int = 0

    def __post_init__(self) -> None:
        self.folder.mkdir(exist_ok=True)

    def path(self, name: str) -> Path:
        """One that is new."""
        self.paths += 1
        return self.folder / f"{name}-{self.paths}"

    def seconds_left(self) -> float:
        if (seconds := self.deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return seconds

    @contextlib.contextmanager
    def start(self, command: Sequence[object]) -> Iterator[Process]:
        words, out, err = list(map(str, command)), self.path("out"), self.path("err")
        # Jobs of Open MPI that start together race for one folder in TMPDIR.
        environment = os.environ | {"TMPDIR": str(self.folder), "XDG_CACHE_HOME": str(self.folder)}
        with self.lock, out.open("w") as stdout, err.open("w") as stderr:
            self.seconds_left()
            child = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, env=environment, start_new_session=True
            )
            process = Process(words, child, out, err)
            self.started.append(process)
            self.running.append(process)
        try:
            yield process
        finally:
            with self.lock:
                if process in self.running:
                    self.running.remove(process)
                    process.end()

    def wait(self, process: Process, enough: Callable[[], object] = lambda: False) -> None:
        """Until it ends, or has done `enough`."""
        while process.child.poll() is None and not enough():
            time.sleep(min(POLL_SECONDS, self.seconds_left()))

    def call(self, command: Sequence[object], statuses: tuple[int, ...] = (0,)) -> Process:
        with self.start(command) as process:
            self.wait(process)
        if process.child.returncode not in statuses:
            raise process.failure()
        return process

    def ask(self, command: Sequence[object], statuses: tuple[int, ...] = (0,)) -> Any:
        """The last JSON object that a command prints. Libraries may print lines around it."""
        process = self.call(command, statuses)
        if not (documents := [line for line in process.lines() if line.startswith("{")]):
            raise process.failure()
        return json.loads(documents[-1])

    def close(self) -> None:
        """Any thread may call it. No process starts afterwards."""
        with self.lock:
            self.deadline = 0
            while self.running:
                self.running.pop().end()

    def transcript(self) -> str:
        """Each command, with the start and the end of what it printed."""
        texts = []
        for process in self.started:
            lines = whole_lines(process.out) + whole_lines(process.err)
            texts += [f"$ {shlex.join(process.command)}", *lines[:100], *lines[100:][-100:]]
        return "\n".join(texts)
