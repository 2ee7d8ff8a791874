"""Sums up a trace of the recorder."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from binaries import demangle
from budgets import Counts, table_print

Call = dict[str, Any]


@dataclass
class Trace:
    everything: list[Call]
    step: list[Call]  # between the two marks; each names the operator that made it
    facts: dict[str, int]  # as the driver last stated them

    def calls(self, name: str, /, **members: object) -> list[Call]:
        return [call for call in self.step if call["call"] == name and members.items() <= call.items()]


def trace_read(path: Path) -> Trace:
    calls: list[Call] = [json.loads(line) for line in path.read_text().splitlines()]
    first, last = (index for index, call in enumerate(calls) if call["call"] == "mark")
    operator: Call = {"name": "", "bytes": 0}
    for call in calls[first:last]:
        operator = call if call["call"] == "operator" else operator
        call |= {"operator": operator["name"], "operator_bytes": operator["bytes"]}
    return Trace(calls, calls[first:last], {call["name"]: call["value"] for call in calls if call["call"] == "fact"})


def total(calls: list[Call], member: str = "bytes") -> int:
    return sum(call[member] for call in calls)


def flops(gemms: list[Call]) -> int:
    return sum(2 * gemm["m"] * gemm["n"] * gemm["k"] for gemm in gemms)


def compute_counts(trace: Trace) -> Counts:
    gemms, unaligned = trace.calls("gemm"), trace.calls("gemm", aligned=0)
    return {
        "launches": len(trace.calls("launch")),
        "fingerprint_launches": len(trace.calls("launch", operator="fingerprint")),
        "gemms": len(gemms),
        "unaligned_gemms": len(unaligned),
        "unaligned_flops_percent": 100 * flops(unaligned) / max(1, flops(gemms)),
    }


def memory_counts(trace: Trace) -> Counts:
    copies = trace.calls("memcpy")
    uploads = [copy for copy in copies if copy["from"] != "device"]
    downloads = [copy for copy in copies if copy["to"] != "device"]
    on_device = [copy for copy in copies if copy["from"] == copy["to"] == "device"]
    return {
        "cleared_bytes": total(trace.calls("memset"))
        + total(trace.calls("launch", operator="clear"), "operator_bytes"),
        "copied_bytes": total(on_device) + total(trace.calls("launch", operator="copy"), "operator_bytes"),
        "upload_bytes": total(uploads),
        "download_bytes": total(downloads),
        "pageable_bytes": total([copy for copy in copies if "pageable" in (copy["from"], copy["to"])]),
        "host_waits": len(trace.calls("wait")),
        "weight_bytes": trace.facts.get("weight_bytes", 0),
        "device_bytes": max(call["device_used"] for call in trace.everything if call["call"] == "memory"),
    }


def nccl_counts(trace: Trace) -> Counts:
    messages = trace.calls("nccl", kind="send") + trace.calls("nccl", kind="receive")
    kinds = ["send", "receive", "all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce"]
    blocking = [call["blocking"] for call in trace.everything if call["call"] == "communicator"]
    return {
        "nccl_groups": len(trace.calls("group")),
        **{f"nccl_{kind}s": len(trace.calls("nccl", kind=kind)) for kind in kinds},
        "nccl_peers": len({(message["communicator"], message["peer"]) for message in messages}),
        "nccl_sent_bytes": total(trace.calls("nccl", kind="send")),
        "blocking_communicators": blocking.count(1),
        "nonblocking_communicators": blocking.count(0),
    }


def counts_of(trace: Trace) -> Counts:
    return compute_counts(trace) | memory_counts(trace) | nccl_counts(trace)


def bounds_faults(trace: Trace, bounds: dict[str, int]) -> list[str]:
    """A GPU refuses a block beyond its kernel's launch bounds, which only the compiled code knows."""
    blocks = {(call["kernel"], call["threads"]) for call in trace.everything if call["call"] == "launch"}
    return [
        f"{demangle([kernel])[kernel]} is launched with {threads} threads, and allows {bounds.get(kernel, 0)}"
        for kernel, threads in sorted(blocks)
        if threads > bounds.get(kernel, 0)
    ]


def tally_print(titles: list[str], rows: Sequence[tuple[str | float, ...]]) -> None:
    if rows:
        table_print([[*titles, "Calls"], *([*row, count] for row, count in sorted(Counter(rows).items()))])


def details_print(trace: Trace) -> None:
    """Each distinct call, and how often it was made."""
    launches = trace.calls("launch")
    names = demangle(call["kernel"] for call in launches)
    tally_print(
        ["Kernel", "Operator", "Grid", "Threads", "Shared"],
        [
            (names[call["kernel"]], call["operator"], "x".join(map(str, call["grid"])), call["threads"], call["shared"])
            for call in launches
        ],
    )
    tally_print(
        ["GEMM", "m", "n", "k", "Beta", "Aligned"],
        [tuple(call[key] for key in ("form", "m", "n", "k", "beta", "aligned")) for call in trace.calls("gemm")],
    )
    tally_print(
        ["Memory", "Bytes"],
        [(f"memset in {call['operator']}", call["bytes"]) for call in trace.calls("memset")]
        + [(f"{call['from']} to {call['to']}", call["bytes"]) for call in trace.calls("memcpy")]
        + [("copy kernel", call["operator_bytes"]) for call in trace.calls("launch", operator="copy")],
    )
    tally_print(
        ["NCCL", "Type", "Bytes"], [(call["kind"], call["type"], call["bytes"]) for call in trace.calls("nccl")]
    )
