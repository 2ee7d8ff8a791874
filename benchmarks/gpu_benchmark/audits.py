"""Rows that minx-audit measures: the kernels' results and times, and the probes of the tensor cores."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .bench import Bench
from .processes import Process, Scope, json_lines
from .report import FAILED, OK, Result, verdict_of

# An audit that finds a difference exits with 1, and still gives its report.
REPORTING = (0, 1)


def tiny_options(bench: Bench) -> list[str]:
    return ["--tiny"] if bench.rehearsal else []


def kernels_check(bench: Bench, scope: Scope) -> Iterator[Result]:
    report = scope.ask(bench.command("minx-audit", "kernels", f"--cases={2 if bench.rehearsal else 30}"), REPORTING)
    agreeing = [check for check in report["checks"] if not check["failure"]]
    for check in report["checks"]:
        if check["failure"]:
            yield Result(check["failure"], FAILED, f"{check['kernel']} in {check['numerics']}", check)
    errors = [check["worst_error"] for check in agreeing if check["numerics"] == "fast"]
    fast = f"the largest error in fast numerics is {max(errors):.2%}" if errors else "none was checked in fast numerics"
    good = report["passed"] and (bool(errors) or bench.device == "cpu")
    yield Result(f"{len(agreeing)} of {len(report['checks'])} agree; {fast}", verdict_of(good))


def mma_probe(bench: Bench, scope: Scope) -> Result:
    bench.needs_gpu()
    report = scope.ask(bench.command("minx-audit", "probe", "--only=mma", *tiny_options(bench)), REPORTING)
    differing = [
        f"{row['class']}, {row['mismatches']} of {row['results']} (matching adder: {row['matching_adder'] or 'none'})"
        for row in report["mma"]
        if row["mismatches"]
    ]
    seen = f"differs in {'; '.join(differing)}" if differing else f"{len(report['mma'])} classes are identical"
    return Result(f"the {report['adder']} adder: {seen}", verdict_of(report["passed"]), data=report)


def cublas_probe(bench: Bench, scope: Scope) -> Result:
    bench.needs_gpu()
    report = scope.ask(bench.command("minx-audit", "probe", "--only=cublas", *tiny_options(bench)), REPORTING)
    verdicts: dict[str, list[bool]] = {}
    for row in report["cublas"]:
        verdicts.setdefault(row["use"], []).extend(row[kind]["verdict"] == "identical" for kind in ("f32", "bf16"))
    seen = ", ".join(f"{use} {sum(same)} of {len(same)}" for use, same in verdicts.items())
    return Result(f"identical: {seen}", verdict_of(report["passed"]), data=report)


def kernel_name(event: dict[str, Any]) -> str:
    return f"{event['workload']}: {event['kernel']}"


def time_result(event: dict[str, Any]) -> Result:
    work, unit = (event["flops"] / 1e12, "TFLOP/s") if event["bound"] == "flops" else (event["bytes"] / 1e9, "GB/s")
    seen = f"{event['seconds'] * 1e6:,.1f} us, {work / event['seconds']:.4g} {unit}, {event['share']:.0%} of the limit"
    return Result(seen, part=kernel_name(event), data=event, minor=True)


def events_follow(scope: Scope, process: Process, path: Path, patience: float) -> Iterator[dict[str, Any]]:
    """Until the process ends, or has been silent for so many seconds."""
    count = 0
    while True:
        silence_ends = scope.seconds_left() - patience
        scope.wait(process, lambda: len(json_lines(path)) > count or scope.seconds_left() < silence_ends)  # noqa: B023
        if not (fresh := json_lines(path)[count:]):
            return
        count += len(fresh)
        yield from fresh


def kernels_time(bench: Bench, numerics: str, scope: Scope) -> Iterator[Result]:
    """A kernel that crashes or hangs takes its process along, so another starts at the next kernel."""
    if numerics == "fast":
        bench.needs_gpu()
    begun, timed = 0, 0
    while True:
        events, unfinished = scope.path("events"), None
        options = [f"--numerics={numerics}", f"--skip={begun}", f"--events={events}", *tiny_options(bench)]
        with scope.start(bench.command("minx-audit", "roofline", *options)) as process:
            for event in events_follow(scope, process, events, patience=20):
                unfinished = event if event["event"] == "started" else None
                begun, timed = begun + bool(unfinished), timed + (not unfinished)
                if not unfinished:
                    yield time_result(event)
            hangs = process.child.poll() is None
        if process.child.returncode == 0:
            break
        if not unfinished:
            raise process.failure()
        yield Result("hangs" if hangs else str(process.failure()), FAILED, kernel_name(unfinished))
    yield Result(f"{timed} of {begun} were timed", OK if timed == begun else FAILED)
