"""Holds counts to the budgets in budgets.toml, and prints both."""

import json
import math
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path

PATH = Path(__file__).with_name("budgets.toml")
HEADER = """\
# The most that tests/recorder/run.sh allows of each count; docs/design/gpu-checks.md says what they mean.
# A count that is not listed must be 0. After a change for the better, run.sh --write sets them 2% above the counts.
"""
MARGIN = 1.02

Counts = dict[str, float]
Section = dict[str, Counts]


def load() -> dict[str, Section]:
    return tomllib.loads(PATH.read_text())


def faults_of(subject: str, counts: Counts, budgets: Section) -> list[str]:
    if subject not in budgets:
        return [f"{subject} has no budget"]
    budget = budgets[subject]
    over = [name for name, count in counts.items() if count > budget.get(name, 0)]
    return [f"{subject}: {name} is {figure(counts[name])}, over {figure(budget.get(name, 0))}" for name in over] + [
        f"{subject}: nothing counts {name}" for name in budget if name not in counts
    ]


def faults(measured: Section, budgets: Section) -> list[str]:
    """A budget without a subject is a fault too, so that a check which finds nothing cannot pass."""
    return [fault for subject, counts in measured.items() for fault in faults_of(subject, counts, budgets)] + [
        f"{subject} has a budget, but was not found" for subject in budgets if subject not in measured
    ]


def above(count: float) -> float:
    """Three significant digits, or a small whole count as it is."""
    if isinstance(count, float):
        return math.ceil(count * MARGIN * 100) / 100
    roomy = int(count * MARGIN)
    unit: int = 10 ** max(0, len(str(roomy)) - 3)
    return -(-roomy // unit) * unit


def store(name: str, measured: Section) -> None:
    """Replaces one section of the file."""
    sections = load()
    sections[name] = {
        subject: {key: above(count) for key, count in counts.items() if count} for subject, counts in measured.items()
    }
    lines = [HEADER]
    for subject, budget in sections.get("steps", {}).items():
        lines += [f"[steps.{subject}]", *(f"{key} = {most:_}" for key, most in budget.items()), ""]
    lines.append("[kernels]")
    for subject, budget in sections.get("kernels", {}).items():
        members = ", ".join(f"{key} = {most}" for key, most in budget.items())
        lines.append(f"{json.dumps(subject)} = {{{members}}}")
    PATH.write_text("\n".join(lines) + "\n")


def figure(value: float) -> str:
    return f"{value:,.2f}" if isinstance(value, float) else f"{value:,}"


def table_print(rows: Iterable[Sequence[str | float]]) -> None:
    """The first row has the titles. The first column lies to the left, and the others to the right."""
    cells = [[cell if isinstance(cell, str) else figure(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip())
    print()


def verdict(found: list[str]) -> int:
    """Prints the faults, and gives the exit status."""
    for fault in found:
        print(f"FAILED: {fault}")
    return 1 if found else 0
