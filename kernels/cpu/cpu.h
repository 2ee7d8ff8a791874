/* The CPU backend: multithreaded SIMD kernels with the reference's bits. Their one source is compiled once for each
 * instruction set. */
#pragma once

#include "kernels/backend.h"

extern const KernelTable avx2_kernels;
extern const KernelTable avx512_kernels;
extern const KernelTable neon_kernels;
