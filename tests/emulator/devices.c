/* The emulated GPUs: one for each number in CUDA_VISIBLE_DEVICES, and without it one. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/emulator/emulator.h"

static _Thread_local int selected = -1;

void emulator_fail(const char *rule)
{
    fprintf(stderr, "emulator: %s\n", rule);
    abort();
}

bool emulator_has_fault(const char *name)
{
    const char *fault = getenv("MINX_EMULATED_FAULT");
    return fault && strcmp(fault, name) == 0;
}

/* Returns the number of the visible GPU with this index, or -1 past the last. */
static int visible_device(int index)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    for (list = list ? list : "0"; list && index > 0; index--)
        list = strchr(list, ',') ? strchr(list, ',') + 1 : NULL;
    return list && list[0] ? (int)strtol(list, NULL, 10) : -1;
}

int emulator_device(void)
{
    REQUIRE(selected >= 0, "a thread uses the GPU before cudaSetDevice, and would get GPU 0");
    return selected;
}

const char *cudaGetErrorString(cudaError_t status)
{
    return "an emulated error";
}

cudaError_t cudaGetLastError(void)
{
    return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *version)
{
    *version = emulator_has_fault("driver") ? 12040 : CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    *count = 0;
    while (visible_device(*count) >= 0)
        ++*count;
    if (emulator_has_fault("driver"))
        return cudaErrorInsufficientDriver;
    return *count ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int index)
{
    REQUIRE(visible_device(index) >= 0, "there is no such GPU");
    const char *processors = getenv("MINX_EMULATED_PROCESSORS");
    *properties = (struct cudaDeviceProp){.name = "an emulator (no GPU)",
                                          .uuid = {{(char)visible_device(index)}},
                                          .major = emulator_capability(),
                                          .multiProcessorCount = processors ? (int)strtol(processors, NULL, 10) : 2};
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int index)
{
    selected = visible_device(index);
    REQUIRE(selected >= 0, "there is no such GPU");
    return cudaSuccess;
}
