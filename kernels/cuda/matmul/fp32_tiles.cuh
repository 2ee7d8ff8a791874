/* The tiles of exact matmuls, on the CUDA cores. A thread block owns 128 x 128 results and each thread 8 x 8 of
 * them, so every result is still one fma chain in one register. */
#pragma once

#include "kernels/cuda/common/kernel.cuh"

constexpr int TILE = MATMUL_TILE;
constexpr int TILE_K = 8;       /* the part of K that passes through shared memory at a time */
constexpr int PITCH = TILE + 4; /* spreads a transposing store over the banks */
constexpr int SIDE = 16;        /* threads along each edge of the tile */

using Quad = Floats<4>;
using SharedOperand = float[TILE_K][PITCH];

struct alignas(16) Fp32Tiles {
    SharedOperand a[2], b[2];
    Quad transposed[WARPS][WARP];
};

/* A thread has four neighbouring rows in each half of the tile, and four neighbouring columns in each half. */
struct Sums {
    Quad at[8][2];
};

/* Does one thread's part of bringing an operand into shared memory: four neighbouring elements at each step. K_MAJOR
 * says that K is the contiguous dimension in memory. An operand that lies in panels names its Stored type. */
template <bool K_MAJOR, typename Stored = void> struct OperandLoader {
    const Tensor &operand;
    int corner;
    bool aligned;

    static DEVICE int k_index()
    {
        return (int)(K_MAJOR ? threadIdx.x % 2 * 4 : threadIdx.x / WARP);
    }

    static DEVICE int position()
    {
        return (int)(K_MAJOR ? threadIdx.x / 2 : threadIdx.x % WARP * 4);
    }

    /* Results beyond the matrix are dropped, so what is read for them does not matter. */
    DEVICE Quad fetch(int start, int end, float fill) const
    {
        int at = start + k_index();
        int across = corner + position();
        /* Unsigned indices divide into panels with fewer registers. */
        if constexpr (!std::is_void_v<Stored>)
            return at < end && across < (int)operand.rows
                       ? panel_load<4, Stored>(operand, (unsigned)across, (unsigned)at)
                       : Quad{{fill, fill, fill, fill}};
        int columns_left = at < end ? (int)operand.columns - across : 0;
        int count = K_MAJOR ? end - at : columns_left;
        int safe_across = across < (int)operand.rows ? across : 0;
        int row = K_MAJOR ? safe_across : at;
        const float *from =
            static_cast<const float *>(operand.data) + ((int64_t)row * (int)operand.stride + (K_MAJOR ? at : across));
        if (aligned && count >= 4)
            return load<4>(from);
        Quad quad;
        FOR_EACH (i, 4)
            quad.at[i] = i < count ? load_one(from + i) : fill;
        return quad;
    }

    static DEVICE void put(SharedOperand &panel, Quad quad)
    {
        if constexpr (K_MAJOR) {
            FOR_EACH (i, 4)
                panel[k_index() + i][position()] = quad.at[i];
        } else {
            reinterpret_cast<Quad &>(panel[k_index()][position()]) = quad;
        }
    }
};

/* This loads weights in panels whose rows are K, as in an input gradient. Neighbouring rows lie together. */
template <typename Stored> struct PanelRowsLoader {
    const Tensor &operand;
    int corner;
    bool aligned;

    DEVICE Quad fetch(int start, int end, float fill) const
    {
        auto row = (unsigned)(start + OperandLoader<true>::k_index());
        auto column = (unsigned)(corner + OperandLoader<true>::position());
        int count = column < (unsigned)operand.columns ? end - (int)row : 0;
        Quad quad = {};
        if (aligned && count > 0)
            quad = panel_load_values<4, Stored>(operand, row, column);
        FOR_EACH (i, 4) {
            if (!aligned && i < count)
                quad.at[i] = panel_load_values<1, Stored>(operand, row + i, column).at[0];
            quad.at[i] = i < count ? quad.at[i] : fill;
        }
        return quad;
    }

    static DEVICE void put(SharedOperand &panel, Quad quad)
    {
        OperandLoader<true>::put(panel, quad);
    }
};

/* Multiplies over half of TILE_K, from `first`. */
DEVICE void operands_multiply(Sums &sums, const SharedOperand &a, const SharedOperand &b, int first)
{
    FOR_EACH (k_index, TILE_K / 2) {
        Quad left[2];
        Quad right[2];
        FOR_EACH (half, 2) {
            left[half] = reinterpret_cast<const Quad *>(a[first + k_index])[half * SIDE + threadIdx.x / SIDE];
            right[half] = reinterpret_cast<const Quad *>(b[first + k_index])[half * SIDE + threadIdx.x % SIDE];
        }
        FOR_EACH (row, 8)
            FOR_EACH (column, 8) {
                float &sum = sums.at[row][column / 4].at[column % 4];
                sum = fmaf(left[row / 4].at[row % 4], right[column / 4].at[column % 4], sum);
            }
    }
}

/* Advances every chain over k from `first` to `end`. It fetches the next operands while it multiplies: one at a
 * time, to spare registers. The last step is padded with -0 times +0, which changes no bit of any sum. */
template <typename A, typename B> DEVICE void chains_advance(Sums &sums, const A &a, const B &b, int first, int end)
{
    Fp32Tiles &shared = shared_memory<Fp32Tiles>();
    A::put(shared.a[first / TILE_K & 1], a.fetch(first, end, -0.0f));
    B::put(shared.b[first / TILE_K & 1], b.fetch(first, end, 0.0f));
    block_sync();
    ROLLED
    for (int start = first; start < end; start += TILE_K) {
        int buffer = start / TILE_K & 1;
        Quad next = a.fetch(start + TILE_K, end, -0.0f);
        operands_multiply(sums, shared.a[buffer], shared.b[buffer], 0);
        A::put(shared.a[buffer ^ 1], next);
        next = b.fetch(start + TILE_K, end, 0.0f);
        operands_multiply(sums, shared.a[buffer], shared.b[buffer], TILE_K / 2);
        B::put(shared.b[buffer ^ 1], next);
        block_sync();
    }
}

struct Corner {
    int row, column;
};

DEVICE void result_store(float *out, float sum, bool accumulates)
{
    store_one(out, accumulates ? load_one(out) + sum : sum);
}

/* Calls store_result(row, column, sum) for the tile's results. They first change lanes, so that a warp's stores are
 * coalesced. */
template <typename StoreResult>
DEVICE void tile_epilogue(const Sums &sums, Corner corner, const Tensor &out, StoreResult store_result)
{
    int warp = thread_id_unhoisted() / WARP;
    int lane = thread_id_unhoisted() % WARP;
    Quad *transposed = shared_memory<Fp32Tiles>().transposed[warp];
    FOR_EACH (i, 8) {
        FOR_EACH (half, 2) {
            warp_sync();
            transposed[lane] = sums.at[i][half];
            warp_sync();
            ROLLED
            for (int run = 0; run < 4; run++) {
                int row = corner.row + i / 4 * (TILE / 2) + (2 * warp + run / 2) * 4 + i % 4;
                int column = corner.column + half * (TILE / 2) + run % 2 * WARP + lane;
                if (row < out.rows && column < out.columns)
                    store_result(row, column, reinterpret_cast<const float *>(transposed)[run * WARP + lane]);
            }
        }
    }
}
