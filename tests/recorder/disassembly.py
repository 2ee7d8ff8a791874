#!/usr/bin/env python3
"""Counts the instructions in the hot loop of each sm_90 kernel that uses the tensor cores."""

import argparse
import os
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import budgets
from binaries import demangle, tool_run

INSTRUCTION = re.compile(r"\s+/\*[0-9a-f]+\*/\s+(?:@!?\w+\s+)?([\w.]+)([^;]*);")
TARGET = re.compile(r"`\((\.L\w+)\)")


@dataclass
class Kernel:
    opcodes: list[str]
    loops: list[range]  # of opcodes: from a label to a branch back to it


@dataclass
class Mix:
    """Counts in a hot loop's text. A branch that is not taken, or an inner loop, counts once."""

    instructions: int
    hmma: int
    moves: int
    round_trips: int  # after the loop

    def counts(self) -> budgets.Counts:
        others = self.instructions - self.hmma - self.moves
        return {"moves": self.moves / self.hmma, "others": others / self.hmma, "round_trips": self.round_trips}


def kernels_parse(listing: str) -> dict[str, Kernel]:
    """Parses what nvdisasm prints."""
    kernels: dict[str, Kernel] = {}
    kernel = Kernel([], [])
    labels: dict[str, int] = {}
    for line in listing.splitlines():
        if found := INSTRUCTION.match(line):
            kernel.opcodes.append(found[1])
            target = TARGET.search(found[2]) if found[1].startswith("BRA") else None
            if target and target[1] in labels:
                kernel.loops.append(range(labels[target[1]], len(kernel.opcodes)))
        elif line.startswith(".text."):
            kernel = kernels[line.removeprefix(".text.").removesuffix(":")] = Kernel([], [])
            labels = {}
        elif line.startswith(".L"):
            labels[line.removesuffix(":")] = len(kernel.opcodes)
    return kernels


def hmma_count(opcodes: list[str]) -> int:
    return sum(opcode.startswith("HMMA") for opcode in opcodes)


def hot_loop(kernel: Kernel) -> range:
    """Returns the innermost loop that multiplies most. Without any, it is the code up to the last HMMA."""
    multiplying = {
        loop: count for loop in kernel.loops if (count := hmma_count(kernel.opcodes[loop.start : loop.stop]))
    }
    innermost = [
        loop
        for loop in multiplying
        if not any(other != loop and other.start >= loop.start and other.stop <= loop.stop for other in multiplying)
    ]
    last = max(index for index, opcode in enumerate(kernel.opcodes) if opcode.startswith("HMMA"))
    return max(innermost, key=lambda loop: (multiplying[loop], -len(loop)), default=range(last + 1))


def round_trips(opcodes: list[str]) -> int:
    """How often a store to global memory follows a load from there. Loads that are issued together count as one."""
    accesses = "".join({"LDG": "L", "STG": "S"}.get(opcode.split(".")[0], "") for opcode in opcodes)
    return accesses.count("LS")


def mix_of(kernel: Kernel) -> Mix:
    loop = hot_loop(kernel)
    body = kernel.opcodes[loop.start : loop.stop]
    return Mix(
        instructions=len(body),
        hmma=hmma_count(body),
        moves=sum(opcode.startswith(("MOV", "IMAD.MOV")) and not opcode.startswith("MOVM") for opcode in body),
        round_trips=round_trips(kernel.opcodes[loop.stop :]),
    )


def cubin_measure(cubin: Path) -> dict[str, Mix]:
    listing = tool_run("nvdisasm", "--print-code", "--no-dataflow", cubin)
    kernels = kernels_parse(listing) if "HMMA" in listing else {}
    return {symbol: mix_of(kernel) for symbol, kernel in kernels.items() if hmma_count(kernel.opcodes)}


def module_measure(module: Path) -> dict[str, Mix]:
    mixes: dict[str, Mix] = {}
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as workers:
        tool_run("cuobjdump", "--extract-elf", "sm_90", module.resolve(), folder=Path(folder))
        for found in workers.map(cubin_measure, Path(folder).glob("*.cubin")):
            mixes |= found
    names = demangle(mixes)
    return {names[symbol]: mixes[symbol] for symbol in sorted(mixes, key=names.__getitem__)}


def mixes_print(mixes: dict[str, Mix], allowed: budgets.Section) -> None:
    titles = ["Hot loop", "Instructions", "HMMA", "Moves", "Moves/HMMA", "Budget", "Others/HMMA", "Budget"]
    rows: list[list[str | float]] = [[*titles, "Round trips", "Budget"]]
    for name, mix in mixes.items():
        rows.append([name, mix.instructions, mix.hmma, mix.moves])
        for key, count in mix.counts().items():
            rows[-1] += [count, allowed[name].get(key, 0) if name in allowed else "none"]
    budgets.table_print(rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("module", type=Path, help="minx-cuda.so, or with --partial one of its objects")
    parser.add_argument("--partial", action="store_true", help="allow budgets for kernels that it lacks")
    parser.add_argument("--write", action="store_true", help="set the budgets from the counts")
    options = parser.parse_args()
    if options.partial and options.write:
        parser.error("--write needs the whole module")
    mixes = module_measure(options.module)
    measured = {name: mix.counts() for name, mix in mixes.items()}
    if options.write:
        budgets.store("kernels", measured)
    allowed = {
        name: budget for name, budget in budgets.load()["kernels"].items() if name in mixes or not options.partial
    }
    mixes_print(mixes, allowed)
    return budgets.verdict(budgets.faults(measured, allowed))


if __name__ == "__main__":
    sys.exit(main())
