/* The reference backend's table of kernels. */
#include "kernels/reference/reference.h"

static int64_t no_workspace(const Backend *backend, const AttentionArgs *shapes, bool backward)
{
    return 0;
}

#define KERNEL_ENTRY(name, Args, subject, ...) .name = reference_##name,
const KernelTable reference_kernels = {.attention_workspace = no_workspace, KERNEL_LIST(KERNEL_ENTRY)};
