#!/usr/bin/env python3
"""Checks and times MINX on this machine's GPU in under 10 minutes, and writes each row as soon as it is known.

It runs from the archive, with any Python that has PyTorch and transformers; without them it leaves out the comparison.
"""

import argparse
import re
import shutil
import signal
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from gpu_benchmark.bench import Bench, environment_prepare
from gpu_benchmark.report import FAILED, Report, Result
from gpu_benchmark.rows import rows_list
from gpu_benchmark.runner import Row, rows_run

HERE = Path(__file__).resolve().parent
STEM = "gpu-benchmark"
# Enough for a held-out tenth of several of GPT-2's sequences.
LEAST_TEXT_BYTES = 50_000
# The rows' limits are meant for a GPU, and an emulator on a busy host needs several times as long.
REHEARSAL_PATIENCE = 5


def parser_make() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, default=HERE / "../../../bin", help="default: the archive's")
    parser.add_argument(
        "--rehearse", nargs="?", const="cpu", choices=["cpu", "cuda"], help="tiny shapes, on this device"
    )
    parser.add_argument("--only", default="", metavar="PATTERN", help="the rows whose names match")
    parser.add_argument("--list", action="store_true", help="print the rows' names, and run none")
    parser.add_argument("--text", type=Path, metavar="FILE", help="plain text to train on (default: the manual)")
    parser.add_argument(
        "--out",
        type=Path,
        default=STEM,
        metavar="STEM",
        help="append to STEM.md, STEM.jsonl and STEM.log; a folder gets the default (%(default)s)",
    )
    parser.add_argument("--seconds", type=float, default=570, help="for the whole run (default: %(default)s)")
    parser.add_argument("--jobs", type=int, default=4, metavar="N", help="checks at once (default: %(default)s)")
    return parser


def text_place(given: Path | None, folder: Path) -> Path:
    """A copy under a plain name, since a recipe reads a path as a glob and a format from its ending."""
    text = folder / "text.txt"
    if given:
        shutil.copyfile(given, text)
    else:
        pages = [*HERE.glob("../docs/**/*.md"), *HERE.glob("../../doc/minx/docs/**/*.md")]
        text.write_bytes(b"\n".join(page.read_bytes() for page in sorted(pages)))
    if text.stat().st_size < LEAST_TEXT_BYTES:
        raise ValueError(f"{given or 'the manual'} has fewer than {LEAST_TEXT_BYTES:,} bytes; give a longer --text")
    return text


def rows_choose(bench: Bench, pattern: str) -> list[Row]:
    rows = [row for row in rows_list(bench) if re.search(pattern, row.name)]
    if not rows:
        raise ValueError(f"no row matches '{pattern}'; --list shows them")
    return [replace(row, seconds=row.seconds * REHEARSAL_PATIENCE) for row in rows] if bench.rehearsal else rows


def benchmark_run(parser: argparse.ArgumentParser, arguments: argparse.Namespace, folder: Path) -> bool:
    deadline = time.monotonic() + arguments.seconds
    try:
        bench = Bench(arguments.programs.resolve(), folder, text_place(arguments.text, folder), arguments.rehearse)
        rows = rows_choose(bench, arguments.only)
        if arguments.list:
            print(*(row.name for row in rows), sep="\n")
            return True
        if not (bench.programs / "minx-train").exists():
            raise ValueError(f"there is no minx-train in {arguments.programs}; give --programs")
        report = Report(arguments.out / STEM if arguments.out.is_dir() else arguments.out, bool(arguments.rehearse))
    except (OSError, ValueError, re.error) as error:
        parser.error(str(error))
    try:
        rows_run([Row("The machine", bench.machine_find, 60)], report, folder, deadline, 1)
        if "emulator" in bench.hardware.get("gpu", "") and not arguments.rehearse:
            parser.error("this is the emulator and no GPU; add --rehearse cuda")
        rows_run(rows, report, folder, deadline, arguments.jobs)
    except KeyboardInterrupt:
        report.add("The whole run", Result("interrupted", FAILED))
    report.close()
    return not report.failures


def main() -> None:
    parser = parser_make()
    arguments = parser.parse_args()
    if arguments.jobs < 1 or not arguments.seconds > 0:
        parser.error("--jobs and --seconds must be positive")
    environment_prepare()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        sys.exit(not benchmark_run(parser, arguments, Path(folder)))


if __name__ == "__main__":
    main()
