"""Prints the FLOP/s of the OpenBLAS inside NumPy, at the best of several square sizes."""

import statistics
import time

import numpy as np
from threadpoolctl import threadpool_info


def rate_measure(side: int) -> float:
    a = np.random.default_rng(1).random((side, side), dtype=np.float32)
    b, out = a.copy(), a.copy()
    seconds = []
    for _ in range(max(3, 2**34 // side**3)):
        began = time.perf_counter()
        np.matmul(a, b, out=out)
        seconds.append(time.perf_counter() - began)
    return 2.0 * side**3 / statistics.median(seconds)


if __name__ == "__main__":
    if not any(pool["internal_api"] == "openblas" for pool in threadpool_info()):
        raise SystemExit("this NumPy does not use OpenBLAS; install it from PyPI")
    print(max(rate_measure(side) for side in (1024, 2048, 3072)))
