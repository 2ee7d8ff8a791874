"""Reads compiled code, with NVIDIA's tools and c++filt."""

import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

TOOLS = Path(__file__).resolve().parents[2] / "build/recorder-tools"


def tool_run(name: str, *arguments: str | Path, folder: Path | None = None) -> str:
    """With the copy that run.sh installs, or else one on the PATH."""
    program = next(TOOLS.glob(f"lib/*/site-packages/nvidia/*/bin/{name}"), Path(name))
    try:
        done = subprocess.run(
            [program, *arguments], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
    except FileNotFoundError:
        sys.exit(f"{name} was not found; tests/recorder/run.sh installs it")
    if done.returncode:
        sys.exit(f"{name} failed: {done.stderr.strip()}")
    return done.stdout


def demangle(symbols: Iterable[str]) -> dict[str, str]:
    """Each name keeps its template's arguments, and loses its parameters."""
    unique = sorted(set(symbols))
    return dict(zip(unique, tool_run("c++filt", "--no-params", *unique).splitlines(), strict=True))


def launch_bounds(module: Path) -> dict[str, int]:
    """The most threads in a block of each kernel that states them."""
    entries = re.findall(r"\.entry (\w+)\([^{]*?\.maxntid (\d+)", tool_run("cuobjdump", "--dump-ptx", module))
    return {symbol: int(threads) for symbol, threads in entries}
