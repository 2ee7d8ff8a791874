/* The table of kernels for one instruction set. */
#include "kernels/cpu/common/vector.h"

#define KERNEL_ENTRY(name, Args, subject, ...) .name = VECTOR_NAME(name),
const KernelTable VECTOR_NAME(kernels) = {
    .attention_workspace = VECTOR_NAME(attention_workspace), .scratch_bytes = SCRATCH_BYTES, KERNEL_LIST(KERNEL_ENTRY)};
