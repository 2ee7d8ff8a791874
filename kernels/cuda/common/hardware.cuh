/* The intrinsics and PTX that the kernels use, one instruction to a function. The tests put an emulator in this
 * file's place, so nothing else may use an intrinsic or a launch bracket. */
#pragma once

#include <cuda_runtime.h>
#include <stdint.h>
#include <string.h>

#define DEVICE __device__ __forceinline__
#define KERNEL(threads, blocks_per_sm) __global__ __launch_bounds__(threads, blocks_per_sm) void
#define BY_VALUE const __grid_constant__ /* a kernel's argument that may be indexed and pointed to without a copy */
#define UNROLLED _Pragma("unroll")
#define UNROLLED_BY_4 _Pragma("unroll 4")
#define ROLLED _Pragma("unroll 1")

template <typename... Parameters, typename... Arguments>
void kernel_enqueue(void (*kernel)(Parameters...), dim3 grid, int threads, size_t shared_bytes, cudaStream_t stream,
                    const Arguments &...arguments)
{
    kernel<<<grid, (unsigned)threads, shared_bytes, stream>>>(arguments...);
}

/* Returns the block's dynamic shared memory, of the size that the launch asked for. */
template <typename Layout> DEVICE Layout &shared_memory()
{
    extern __shared__ __align__(128) unsigned char shared_bytes[];
    return *reinterpret_cast<Layout *>(shared_bytes);
}

/* The address must be in global memory, and aligned to the type's size. */
template <typename Value> DEVICE Value global_load(const Value *from)
{
    return *from;
}

template <typename Value> DEVICE void global_store(Value *to, Value value)
{
    /* Left to itself, nvcc splits some of the widest stores into four. */
    if constexpr (sizeof(Value) == 16 && alignof(Value) == 16) {
        uint32_t words[4];
        memcpy(words, &value, sizeof value);
        asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(words[0]), "r"(words[1]), "r"(words[2]),
                     "r"(words[3])
                     : "memory");
    } else {
        *to = value;
    }
}

/* There are no atomics for floats, whose sum would not be deterministic. */
DEVICE void atomic_add(int64_t *sum, int64_t value)
{
    atomicAdd(reinterpret_cast<unsigned long long *>(sum), (unsigned long long)value);
}

DEVICE void atomic_max(int64_t *largest, int64_t value)
{
    atomicMax(reinterpret_cast<long long *>(largest), (long long)value);
}

/* These add in shared memory, and return the old value. */
DEVICE uint32_t shared_atomic_add(uint32_t *sum, uint32_t value)
{
    return atomicAdd(sum, value);
}

DEVICE uint64_t shared_atomic_add(uint64_t *sum, uint64_t value)
{
    return atomicAdd(reinterpret_cast<unsigned long long *>(sum), (unsigned long long)value);
}

/* Returns threadIdx.x by a volatile read, so that addresses made from it are not hoisted out of a loop and then
 * spilled. */
DEVICE int thread_id_unhoisted()
{
    int number;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(number));
    return number;
}

DEVICE void block_sync()
{
    __syncthreads();
}

/* These need all 32 lanes of the warp. */
DEVICE void warp_sync()
{
    __syncwarp();
}

template <typename Value> DEVICE Value warp_shuffle_xor(Value value, int lane_mask)
{
    return __shfl_xor_sync(~0u, value, lane_mask);
}

DEVICE uint32_t warp_ballot(bool vote)
{
    return __ballot_sync(~0u, vote);
}

DEVICE int lowest_set_bit(uint32_t bits)
{
    return __ffs((int)bits) - 1;
}

DEVICE int popcount(uint32_t bits)
{
    return __popc(bits);
}

/* Returns (word & mask) | other in one instruction. nvcc makes two of it where both are constants. */
DEVICE uint32_t bits_mask_or(uint32_t word, uint32_t mask, uint32_t other)
{
    uint32_t result;
    asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(word), "r"(mask), "r"(other));
    return result;
}

/* These are good to 2 units in the last place, so they are only for fast numerics. */
DEVICE float fast_exp2(float x)
{
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

DEVICE float fast_reciprocal(float x)
{
    float result;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

DEVICE float f16_upcast(uint16_t bits)
{
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));
    return wide;
}

/* Packs two floats as bf16, rounded to nearest. */
DEVICE uint32_t bf16_pair(float low, float high)
{
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

/* Returns a * b + c in each half, rounded once. It keeps subnormals. */
DEVICE uint32_t bf16_pair_fma(uint32_t a, uint32_t b, uint32_t c)
{
    uint32_t pair;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
    return pair;
}

/* Starts to copy 16 bytes from global to shared memory, or to zero them there if the source is not `present`. */
DEVICE void cp_async(void *shared, const void *global, bool present)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"((uint32_t)__cvta_generic_to_shared(shared)),
                 "l"(global), "r"(present ? 16 : 0)
                 : "memory");
}

/* Waits for this thread's copies. Other threads see them after the next block_sync. */
DEVICE void cp_async_wait_all()
{
    asm volatile("cp.async.wait_all;" ::: "memory");
}

/* Loads four 8 x 8 matrices of bf16 from shared memory; lane 8m + r names row r of matrix m. Lane 4r + c then has the
 * columns 2c and 2c + 1 of row r of each, or of its transpose. */
template <bool TRANSPOSED> DEVICE void ldmatrix_x4(uint32_t (&matrices)[4], const void *row)
{
    uint32_t address = (uint32_t)__cvta_generic_to_shared(row);
    if constexpr (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
                     : "r"(address)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
                     : "r"(address)
                     : "memory");
}

/* sums (16 x 8) += a (16 x 16) b^T (b is 8 x 16), on the tensor cores. Each operand is 8 x 8 matrices spread over the
 * lanes as above: `a` top left, bottom left, top right, bottom right; `b` left, right; `sums` top, then bottom. */
DEVICE void mma_m16n8k16(float (&sums)[4], const uint32_t (&a)[4], uint32_t b_left, uint32_t b_right)
{
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
                 "{%0, %1, %2, %3};"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_left), "r"(b_right));
}
