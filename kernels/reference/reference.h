/* The reference backend, which defines exact numerics: plain loops on one thread, written to be read. */
#pragma once

#include "kernels/backend.h"

#define KERNEL_DECLARATION(name, Args, subject, ...) void reference_##name(Backend *backend, const Args *args);
KERNEL_LIST(KERNEL_DECLARATION)
#undef KERNEL_DECLARATION

extern const KernelTable reference_kernels;
