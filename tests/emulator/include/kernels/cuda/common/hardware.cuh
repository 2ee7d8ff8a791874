/* Takes the place of the real header of this name, whose comments say what each function does. The layouts are those of
 * the PTX manual's sections on ldmatrix and mma.m16n8k16. */
#pragma once

#include <cmath>

#include "kernels/cuda/cuda.h"
#include "tests/emulator/emulator.h"

#define DEVICE inline
#define KERNEL(threads, blocks_per_sm) void
#define BY_VALUE const
#define UNROLLED
#define UNROLLED_BY_4
#define ROLLED

struct dim3 : EmulatedIndex {
    dim3(unsigned across, unsigned down) : EmulatedIndex{across, down}
    {
    }
};

template <typename... Parameters, typename... Arguments>
void kernel_enqueue(void (*kernel)(Parameters...), dim3 grid, int threads, size_t shared_bytes, cudaStream_t stream,
                    const Arguments &...arguments)
{
    auto closure = [=] { kernel(arguments...); };
    auto body = [](const void *kept) { (*static_cast<const decltype(closure) *>(kept))(); };
    EmulatedLaunch launch = {
        .kernel = (const void *)kernel,
        .grid = grid,
        .threads = threads,
        .shared_bytes = shared_bytes,
        .argument_bytes = (sizeof(Parameters) + ...),
        .body = body,
        .closure = &closure,
        .closure_bytes = sizeof closure,
    };
    emulator_launch(&launch, stream);
}

template <typename Layout> Layout &shared_memory()
{
    return *static_cast<Layout *>(emulator_shared_memory(sizeof(Layout)));
}

template <typename Value> Value *global_checked(Value *address)
{
    REQUIRE((uintptr_t)address % alignof(Value) == 0, "a kernel's access to global memory is misaligned");
    emulator_require_device(address, sizeof(Value));
    return address;
}

template <typename Value> Value global_load(const Value *from)
{
    return *global_checked(from);
}

template <typename Value> void global_store(Value *to, Value value)
{
    *global_checked(to) = value;
}

inline void atomic_add(int64_t *sum, int64_t value)
{
    global_store(sum, wrapping_add(*sum, value));
}

inline void atomic_max(int64_t *largest, int64_t value)
{
    global_store(largest, max_i64(*largest, value));
}

template <typename Integer> Integer shared_atomic_add(Integer *sum, Integer value)
{
    emulator_require_shared(sum, sizeof *sum);
    Integer before = *sum;
    *sum += value;
    return before;
}

inline int thread_id_unhoisted()
{
    return (int)threadIdx.x;
}

inline void block_sync()
{
    emulator_block_sync();
}

/* Calls COMBINE(lane, lanes) for each lane's part, once all have come. */
template <typename Part, void (*COMBINE)(int lane, Part *const *lanes)> void warp_collective(Part &own)
{
    auto all = [](void *const *brought) {
        Part *lanes[32];
        for (int lane = 0; lane < 32; lane++)
            lanes[lane] = static_cast<Part *>(brought[lane]);
        for (int lane = 0; lane < 32; lane++)
            COMBINE(lane, lanes);
    };
    emulator_warp_collective(all, &own);
}

inline void warp_sync()
{
    emulator_warp_collective([](void *const *) {}, nullptr);
}

template <typename Value> struct Swap {
    Value given, taken;
    int lane_mask;

    static void combine(int lane, Swap *const *lanes)
    {
        lanes[lane]->taken = lanes[lane ^ lanes[lane]->lane_mask]->given;
    }
};

template <typename Value> Value warp_shuffle_xor(Value value, int lane_mask)
{
    Swap<Value> swap = {value, value, lane_mask};
    warp_collective<Swap<Value>, Swap<Value>::combine>(swap);
    return swap.taken;
}

struct Ballot {
    bool vote;
    uint32_t votes;

    static void combine(int lane, Ballot *const *lanes)
    {
        for (int voter = 0; voter < 32; voter++)
            lanes[lane]->votes |= (uint32_t)lanes[voter]->vote << voter;
    }
};

inline uint32_t warp_ballot(bool vote)
{
    Ballot ballot = {vote, 0};
    warp_collective<Ballot, Ballot::combine>(ballot);
    return ballot.votes;
}

inline int lowest_set_bit(uint32_t bits)
{
    return __builtin_ctz(bits);
}

inline int popcount(uint32_t bits)
{
    return __builtin_popcount(bits);
}

inline uint32_t bits_mask_or(uint32_t word, uint32_t mask, uint32_t other)
{
    return (word & mask) | other;
}

inline float fast_exp2(float x)
{
    return x < -126.0f ? 0.0f : exp2f(x);
}

inline float fast_reciprocal(float x)
{
    return 1.0f / x;
}

inline float f16_upcast(uint16_t bits)
{
    return f16_to_float(bits);
}

inline uint32_t bf16_pair(float low, float high)
{
    return (uint32_t)bf16_from_float(high) << 16 | bf16_from_float(low);
}

inline uint32_t bf16_pair_fma(uint32_t a, uint32_t b, uint32_t c)
{
    auto half = [&](int shift) {
        return fmaf(bf16_to_float((uint16_t)(a >> shift)), bf16_to_float((uint16_t)(b >> shift)),
                    bf16_to_float((uint16_t)(c >> shift)));
    };
    return bf16_pair(half(0), half(16));
}

inline void cp_async(void *shared, const void *global, bool present)
{
    REQUIRE(((uintptr_t)shared | (uintptr_t)global) % 16 == 0, "cp.async needs addresses aligned to 16 bytes");
    emulator_require_device(global, present ? 16 : 1);
    emulator_cp_async(shared, present ? global : nullptr);
}

inline void cp_async_wait_all()
{
    emulator_cp_async_wait_all();
}

template <bool TRANSPOSED> struct MatrixLoad {
    const uint16_t *row;
    uint32_t *matrices;

    static void combine(int lane, MatrixLoad *const *lanes)
    {
        for (int m = 0; m < 4; m++) {
            uint16_t pair[2];
            for (int i = 0; i < 2; i++) {
                int r = lane / 4;
                int c = lane % 4 * 2 + i;
                memcpy(&pair[i], TRANSPOSED ? lanes[8 * m + c]->row + r : lanes[8 * m + r]->row + c, sizeof pair[i]);
            }
            lanes[lane]->matrices[m] = (uint32_t)pair[1] << 16 | pair[0];
        }
    }
};

template <bool TRANSPOSED> void ldmatrix_x4(uint32_t (&matrices)[4], const void *row)
{
    REQUIRE((uintptr_t)row % 16 == 0, "ldmatrix needs rows aligned to 16 bytes");
    emulator_require_shared(row, 16);
    MatrixLoad<TRANSPOSED> load = {static_cast<const uint16_t *>(row), matrices};
    warp_collective<MatrixLoad<TRANSPOSED>, MatrixLoad<TRANSPOSED>::combine>(load);
}

inline void mma_m16n8k16(float (&sums)[4], const uint32_t (&a)[4], uint32_t b_left, uint32_t b_right)
{
    MmaFragments own = {sums, a, {b_left, b_right}};
    emulator_warp_collective(emulator_mma, &own);
}
