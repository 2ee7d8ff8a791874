"""Writes each result at once: to standard output and a file as a line of a table, and to another as JSON."""

import contextlib
import json
import sys
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

OK, FAILED, NOT_RUN, NO_TARGET = "ok", "FAILED", "not run", ""
HEADING = "\n| Check | Result | Verdict |\n|---|---|---|"


@dataclass
class Result:
    seen: str
    verdict: str = NO_TARGET
    part: str = ""  # of a row that has several results
    data: dict[str, Any] = field(default_factory=dict)
    minor: bool = False  # the closing table leaves it out


def verdict_of(good: bool) -> str:
    return OK if good else FAILED


def cell(text: str) -> str:
    """It may quote a program's message or a model's text, which must steer neither the table nor the terminal."""
    plain = "".join(letter if letter.isprintable() else " " for letter in text).encode("ascii", "replace").decode()
    return "".join("\\" + letter if letter in "\\|<[`*" else letter for letter in plain)


class Report:
    def __init__(self, out: Path, rehearsal: bool) -> None:
        self.table, self.rows, self.log = (Path(f"{out}.{ending}") for ending in ("md", "jsonl", "log"))
        self.rehearsal = rehearsal
        self.began = time.monotonic()
        self.lock = threading.Lock()
        self.major: list[str] = []
        self.failures = 0
        self.title = "A rehearsal, which says nothing of GPUs" if rehearsal else "MINX's GPU benchmark"
        for path in (self.table, self.rows, self.log):
            path.open("a").close()
        self.show(f"\n{self.title}\n{HEADING}")

    def append(self, path: Path, text: str) -> None:
        try:
            with path.open("a", errors="replace") as file:
                file.write(text + "\n")
        except OSError as error:
            self.say(f"cannot write to {path}: {error}")

    def say(self, text: str) -> None:
        with contextlib.suppress(OSError):
            print(text, file=sys.stderr, flush=True)

    def show(self, text: str) -> None:
        self.append(self.table, text)
        with contextlib.suppress(OSError):
            print(text, flush=True)

    def add(self, row: str, result: Result) -> None:
        name = f"{row}: {result.part}" if result.part else row
        line = f"| {cell(name)} | {cell(result.seen)} | {result.verdict} |"
        seconds = round(time.monotonic() - self.began, 1)
        record = {"name": name, "result": result.seen, "verdict": result.verdict, "rehearsal": self.rehearsal}
        with self.lock:
            self.append(self.rows, json.dumps(record | {"time": seconds, "data": result.data}))
            self.show(line)
            self.failures += result.verdict == FAILED
            if not result.minor:
                self.major.append(line)

    def explain(self, row: str, text: str) -> None:
        with self.lock:
            self.append(self.log, f"\n==== {row}\n{text}")

    def close(self) -> None:
        """Repeats the main rows, which the kernels' times have pushed off the screen."""
        failed = f"{self.failures} FAILED; see {self.log}" if self.failures else "none failed"
        with self.lock:
            self.show(f"\n{self.title}: the main rows after {time.monotonic() - self.began:.0f} s; {failed}")
            self.show("\n".join([HEADING, *self.major]))
