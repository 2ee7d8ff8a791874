"""Kernels' names as their source has them."""

import subprocess
from collections.abc import Iterable


def demangle(symbols: Iterable[str]) -> dict[str, str]:
    """Each name keeps its template's arguments, and loses its parameters."""
    unique = sorted(set(symbols))
    names = subprocess.run(
        ["c++filt", "--no-params"], input="\n".join(unique), capture_output=True, text=True, check=True
    ).stdout
    return dict(zip(unique, names.splitlines(), strict=True))
