/* For every kernel, a case that draws its arguments and launches it. A kernel without one does not link. */
#pragma once

#include "kernels/check/bench.h"

#define CASE_DECLARATION(name, Args, version, subject) void name##_case(Bench *bench);
KERNEL_LIST(CASE_DECLARATION)
#undef CASE_DECLARATION
