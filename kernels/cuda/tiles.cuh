/* The tiles of exact products. A block owns 128 x 128 results and each thread 8 x 8 of them, so every result is still
 * one fma chain in one register. */
#pragma once

#include "kernels/cuda/kernel.cuh"

constexpr int TILE = PRODUCT_TILE;
constexpr int DEPTH = 8;        /* terms that pass through shared memory at a time */
constexpr int PITCH = TILE + 4; /* spreads a transposing store over the banks */
constexpr int SIDE = 16;        /* threads along each edge of the tile */

using Quad = Floats<4>;
using Panel = float[DEPTH][PITCH];

struct alignas(16) Shared {
    Panel a[2], b[2];
    Quad leaving[WARPS][WARP];
};

/* A thread has four neighbouring rows in each half of the tile, and likewise columns. */
struct Sums {
    Quad at[8][2];
};

/* One thread's share of bringing a factor into shared memory: four neighbouring elements of each panel. ALONG_TERMS
 * says that the terms of a chain are neighbours in memory. A factor that lies in panels names its Stored type. */
template <bool ALONG_TERMS, typename Stored = void> struct Feeder {
    const Tensor &factor;
    int corner;
    bool aligned;

    static DEVICE int term()
    {
        return (int)(ALONG_TERMS ? threadIdx.x % 2 * 4 : threadIdx.x / WARP);
    }

    static DEVICE int place()
    {
        return (int)(ALONG_TERMS ? threadIdx.x / 2 : threadIdx.x % WARP * 4);
    }

    /* Results beyond the matrix are dropped, so what is read for them does not matter. */
    DEVICE Quad fetch(int start, int end, float fill) const
    {
        int at = start + term();
        int across = corner + place();
        if constexpr (!std::is_void_v<Stored>)
            return at < end && across < (int)factor.rows ? panel_load<4, Stored>(factor, across, at)
                                                         : Quad{{fill, fill, fill, fill}};
        int count = ALONG_TERMS ? end - at : at < end ? (int)factor.columns - across : 0;
        int row = ALONG_TERMS ? (across < (int)factor.rows ? across : 0) : at;
        const float *from =
            static_cast<const float *>(factor.data) + ((int64_t)row * (int)factor.stride + (ALONG_TERMS ? at : across));
        if (aligned && count >= 4)
            return load<4>(from);
        Quad quad;
        FOR_EACH (i, 4)
            quad.at[i] = i < count ? load_one(from + i) : fill;
        return quad;
    }

    static DEVICE void put(Panel &panel, Quad quad)
    {
        if constexpr (ALONG_TERMS) {
            FOR_EACH (i, 4)
                panel[term() + i][place()] = quad.at[i];
        } else {
            reinterpret_cast<Quad &>(panel[term()][place()]) = quad;
        }
    }
};

/* Over half of their terms, from `first`. */
DEVICE void panels_multiply(Sums &sums, const Panel &a, const Panel &b, int first)
{
    FOR_EACH (term, DEPTH / 2) {
        Quad left[2];
        Quad right[2];
        FOR_EACH (half, 2) {
            left[half] = reinterpret_cast<const Quad *>(a[first + term])[half * SIDE + threadIdx.x / SIDE];
            right[half] = reinterpret_cast<const Quad *>(b[first + term])[half * SIDE + threadIdx.x % SIDE];
        }
        FOR_EACH (row, 8)
            FOR_EACH (column, 8) {
                float &sum = sums.at[row][column / 4].at[column % 4];
                sum = fmaf(left[row / 4].at[row % 4], right[column / 4].at[column % 4], sum);
            }
    }
}

/* Advances every chain over the terms from `first` to `end`, fetching the next panels while it multiplies: one at a
 * time, to spare registers. The last panel is filled up with -0 times +0, which changes no bit of any sum. */
template <typename A, typename B> DEVICE void chains_advance(Sums &sums, const A &a, const B &b, int first, int end)
{
    Shared &shared = shared_memory<Shared>();
    A::put(shared.a[first / DEPTH & 1], a.fetch(first, end, -0.0f));
    B::put(shared.b[first / DEPTH & 1], b.fetch(first, end, 0.0f));
    block_sync();
    ROLLED
    for (int start = first; start < end; start += DEPTH) {
        int turn = start / DEPTH & 1;
        Quad next = a.fetch(start + DEPTH, end, -0.0f);
        panels_multiply(sums, shared.a[turn], shared.b[turn], 0);
        A::put(shared.a[turn ^ 1], next);
        next = b.fetch(start + DEPTH, end, 0.0f);
        panels_multiply(sums, shared.a[turn], shared.b[turn], DEPTH / 2);
        B::put(shared.b[turn ^ 1], next);
        block_sync();
    }
}

struct Corner {
    int row, column;
};

/* Calls deliver(row, column, sum) for the tile's results. They first change lanes, so that a warp covers one run of 32.
 */
template <typename Deliver>
DEVICE void sums_deliver(const Sums &sums, Corner corner, const Tensor &out, Deliver deliver)
{
    int warp = thread_number_afresh() / WARP;
    int lane = thread_number_afresh() % WARP;
    Quad *leaving = shared_memory<Shared>().leaving[warp];
    FOR_EACH (i, 8) {
        FOR_EACH (half, 2) {
            warp_sync();
            leaving[lane] = sums.at[i][half];
            warp_sync();
            ROLLED
            for (int run = 0; run < 4; run++) {
                int row = corner.row + i / 4 * (TILE / 2) + (2 * warp + run / 2) * 4 + i % 4;
                int column = corner.column + half * (TILE / 2) + run % 2 * WARP + lane;
                if (row < out.rows && column < out.columns)
                    deliver(row, column, reinterpret_cast<const float *>(leaving)[run * WARP + lane]);
            }
        }
    }
}
