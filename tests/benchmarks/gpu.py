#!/usr/bin/env python3
"""Tests of benchmarks/gpu.py, with the standard library alone.

Usage: tests/benchmarks/gpu.py PROGRAMS [TEST]..., where PROGRAMS is a folder such as build/release/bin.
"""

import contextlib
import io
import json
import os
import shlex
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from pathlib import Path

BENCHMARKS = Path(__file__).resolve().parents[2] / "benchmarks"
sys.dont_write_bytecode = True
sys.path.insert(0, str(BENCHMARKS))

from gpu_benchmark.report import OK, Report, Result  # noqa: E402
from gpu_benchmark.runner import NotRunError, Row, Shared, rows_run  # noqa: E402


def is_alive(process_id):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{process_id}/stat").read_text().rsplit(")", 1)[1].split()[0] != "Z"
    return False


class InFolder(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def records(self):
        return {row["name"]: row for row in map(json.loads, (self.folder / "out.jsonl").read_text().splitlines())}

    def verdicts(self):
        return {name: row["verdict"] for name, row in self.records().items()}


class Runner(InFolder):
    def run_rows(self, *rows, seconds=6000, jobs=1):
        with contextlib.redirect_stdout(io.StringIO()) as self.printed:
            rows_run(list(rows), Report(self.folder / "out", True), self.folder, time.monotonic() + seconds, jobs)

    def test_it_goes_on_after_every_kind_of_failure(self):
        def halfway(scope):
            yield Result("known", OK, "first")
            raise KeyError("second")

        def absent(scope):
            raise NotRunError("needs a GPU")

        def shell(line):
            return lambda scope: scope.ask(["sh", "-c", line])

        broken = Shared(self.folder / "shared", shell("exit 4"), 600)
        failing = {
            "exception": (lambda scope: 1 / 0, "ZeroDivisionError"),
            "exit": (lambda scope: sys.exit(3), "SystemExit"),
            "no result": (lambda scope: None, "TypeError"),
            "data that is no JSON": (lambda scope: Result("", data={"set": set()}), "TypeError"),
            "status": (shell("echo 'minx-train: no | memory' >&2; echo detail >&2; exit 2"), "exit 2: minx-train"),
            "crash": (shell("kill -KILL $$"), "signal 9"),
            "bad JSON": (shell("printf '{\\377\\n'"), "JSONDecodeError"),
            "no JSON": (shell("true"), "exit 0"),
            "no program": (lambda scope: scope.call([self.folder / "absent"]), "FileNotFoundError"),
            "preparation": (lambda scope: broken.get(), "exit 4"),
            "halfway": (halfway, "KeyError"),
        }
        rows = [Row(name, measure, 600) for name, (measure, _) in failing.items()]
        self.run_rows(*rows, Row("absent", absent, 600), Row("last", lambda scope: Result("fine\x1b[2J", OK), 600))
        good = {"halfway: first": "ok", "absent": "not run", "last": "ok"}
        self.assertEqual(self.verdicts(), dict.fromkeys(failing, "FAILED") | good)
        for name, (_, cause) in failing.items():
            self.assertIn(cause, self.records()[name]["result"])
        self.assertEqual(self.printed.getvalue(), (self.folder / "out.md").read_text())
        self.assertIn("no \\| memory | FAILED |", self.printed.getvalue())
        self.assertNotIn("\x1b", self.printed.getvalue())
        self.assertIn("detail", (self.folder / "out.log").read_text())

    def test_a_hang_ends_with_its_processes_and_a_row_is_on_disk_before_the_next_starts(self):
        def hang_in_python(scope):
            """Its grandchild is in a process group of its own, as a rank of mpirun is."""
            with scope.start(["bash", "-c", "set -m; sleep 600 & echo $!; wait"]) as process:
                scope.wait(process, process.lines)
                self.sleeper = int(process.lines()[0])
                scope.deadline = time.monotonic()
                threading.Event().wait()

        self.run_rows(
            Row("command", lambda scope: scope.call(["sleep", "600"]), 0.2),
            Row("python", hang_in_python, 600),
            Row("last", lambda scope: Result(" ".join(self.verdicts().values())), 600),
        )
        self.assertEqual(self.records()["command"]["result"], "timed out after 0.2 s")
        self.assertEqual(self.records()["last"]["result"], "FAILED FAILED")
        patience = time.monotonic() + 60
        while is_alive(self.sleeper) and time.monotonic() < patience:
            time.sleep(0.01)
        self.assertFalse(is_alive(self.sleeper))

    def test_rows_beyond_the_whole_time_are_not_run(self):
        self.run_rows(*(Row(name, lambda scope: scope.call(["sleep", "600"]), 600) for name in "ab"), seconds=0.2)
        self.assertEqual(self.verdicts(), {"a": "not run", "b": "not run"})

    def test_checks_overlap_and_a_timed_row_runs_alone(self):
        meeting, order = threading.Barrier(2), []

        def note(name, meets):
            def measure(scope):
                order.append(name)
                meeting.wait(60) if meets else None
                time.sleep(0.1)
                order.append(name)
                return Result("", OK)

            return measure

        checks = [Row(name, note("check", True), 600) for name in "abcd"]
        self.run_rows(*checks[:2], Row("timed", note("timed", False), 600, alone=True), *checks[2:], jobs=4)
        self.assertEqual(order, ["check"] * 4 + ["timed"] * 2 + ["check"] * 4)


class Rehearsal(InFolder):
    def rehearse(self, *options, programs=None, emulated=False, **variables):
        if emulated:
            emulator = PROGRAMS.parent / "emulator"
            variables |= {"MINX_CUDA_MODULE": str(emulator / "emulated-cuda.so"), "MINX_CUDA_LIBRARIES": str(emulator)}
        command = [sys.executable, "-B", BENCHMARKS / "gpu.py", "--programs", programs or PROGRAMS, *options]
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": "0" if emulated else ""} | variables
        return subprocess.run([*command, "--out", self.folder / "out"], env=environment, capture_output=True, text=True)

    def test_each_kind_of_row_runs_on_the_cpu(self):
        rows = "exact, 1 rank|: decoding$|MoE, tensor 2, exact|GPT-2|MoE: MINX|times, exact"
        done = self.rehearse("--rehearse", "--only", rows)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        self.assertEqual(list(self.verdicts().values()).count("ok"), 5, done.stdout)
        self.assertIn("rehearsed: decoding: 3 streams, top-p", self.verdicts())
        self.assertTrue(all(row["rehearsal"] for row in self.records().values()))

    def test_the_emulator_is_never_taken_for_a_gpu(self):
        done = self.rehearse("--only", "Probe", emulated=True)
        self.assertEqual(done.returncode, 2)
        self.assertIn("add --rehearse cuda", done.stderr)
        self.assertEqual(list(self.verdicts()), ["The machine"])

    def test_a_planted_fault_fails_its_own_row_only(self):
        done = self.rehearse("--rehearse", "cuda", "--only", "Probe", emulated=True, MINX_EMULATED_FAULT="adder")
        self.assertEqual(done.returncode, 1, done.stderr)
        self.assertIn("A rehearsal, which says nothing of GPUs", done.stdout)
        self.assertIn("matching adder: ampere", self.records()["Probe: mma against the model"]["result"])
        self.assertEqual(self.verdicts()["Probe: cuBLASLt against a chain of mma"], "ok")

    def test_kernel_times_go_on_after_a_crash(self):
        """In the place of minx-audit, a script dies in the first kernel."""
        (self.folder / "minx-train").touch()
        (self.folder / "minx-audit").write_text(f"""#!/bin/sh
            [ "$3" = --skip=0 ] || exec {shlex.quote(str(PROGRAMS / "minx-audit"))} "$@"
            echo '{{"event": "started", "workload": "first", "kernel": "copy"}}' >"${{4#*=}}"
            kill -KILL $$""")
        (self.folder / "minx-audit").chmod(0o755)
        self.assertEqual(self.rehearse("--rehearse", "--only", "times, exact", programs=self.folder).returncode, 1)
        self.assertEqual(self.records()["Kernel times, exact: first: copy"]["result"], "signal 9")
        self.assertIn("Kernel times, exact: tiny training 2 x 12: matmul qkv", self.verdicts())
        self.assertNotIn("Kernel times, exact: tiny training 2 x 12: copy", self.verdicts())


if __name__ == "__main__":
    PROGRAMS = Path(sys.argv.pop(1)).resolve()
    unittest.main()
