/* An emulated GPU, on which the real CUDA sources run at tiny shapes. It repeats our reading of NVIDIA's manuals, so
 * it finds slips in our code and cannot find a misreading. What breaks a rule of those manuals ends the process. */
#pragma once

#include <cuda_runtime.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "kernels/tensor_core.h"

#define REQUIRE(condition, rule) ((condition) ? (void)0 : emulator_fail(rule))
__attribute__((noreturn)) void emulator_fail(const char *rule);

/* Returns whether MINX_EMULATED_FAULT injects this fault. The faults are an old `driver`, a `kernel` that skips a
 * block, an `nccl` transfer that fails, a rank that comes to a `stall`, one that is `absent` when the others open a
 * communicator, a `greedy` NCCL that takes 7.5 GiB, an `adder` that is Ampere's in a GPU that claims Hopper's, a
 * cuBLAS `heuristic` that finds nothing, and a `split` of K that was forbidden. */
bool emulator_has_fault(const char *name);

/* Returns the number, from CUDA_VISIBLE_DEVICES, of the GPU that this thread has selected. */
int emulator_device(void);

/* Returns the major compute capability: Hopper's, unless MINX_EMULATED_ADDER is "ampere". */
int emulator_capability(void);
const TensorCoreAdder *emulator_adder(void);

/* The range must lie within one allocation. */
void emulator_require_device(const void *memory, size_t bytes);
void emulator_memory_open(bool open);

/* The first returns how often cudaMalloc has been called. The second counts memory that a library allocates for
 * itself, or with a negative size frees. */
int64_t emulator_allocations(void);
void emulator_memory_charge(int64_t bytes);

/* Work waits on its stream until something needs it. `run` returns false to be tried again. Once it succeeds, `data`
 * is freed. */
void emulator_enqueue(cudaStream_t stream, bool (*run)(void *data), void *data);

/* Does as much of a stream's work as can be done now. */
void emulator_stream_advance(cudaStream_t stream);

/* The host blocks until a stream is done, or with NULL all of them. */
void emulator_block_on(cudaStream_t stream);

/* Returns how often this thread has waited for the GPU after giving it a kernel. */
int64_t emulator_waits(void);
void emulator_note_launch(void);

typedef struct {
    unsigned x, y;
} EmulatedIndex;

typedef struct {
    const void *kernel;
    EmulatedIndex grid;
    int threads;
    size_t shared_bytes, argument_bytes;
    void (*body)(const void *closure);
    const void *closure;
    size_t closure_bytes;
} EmulatedLaunch;

void emulator_launch(const EmulatedLaunch *launch, cudaStream_t stream);

/* The rest is for kernels. */
extern EmulatedIndex threadIdx, blockIdx, gridDim;

void *emulator_shared_memory(size_t bytes);
void emulator_require_shared(const void *memory, size_t bytes);
void emulator_block_sync(void);

/* Once all 32 lanes have called this with the same `combine`, that is called on their `own` arguments. */
void emulator_warp_collective(void (*combine)(void *const *lanes), void *own);

/* This is a lane's argument to emulator_mma. */
typedef struct {
    float *sums;
    const uint32_t *a;
    uint32_t b[2];
} MmaFragments;

void emulator_mma(void *const *lanes);

/* Starts a copy of 16 bytes, from NULL for zeros, that happens only at this thread's next wait. */
void emulator_cp_async(void *to, const void *global);
void emulator_cp_async_wait_all(void);

#ifdef __cplusplus
}
#endif
