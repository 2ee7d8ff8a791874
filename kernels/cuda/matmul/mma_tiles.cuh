/* A thread block's tile of a bf16 matmul on the tensor cores. Both operands pass through shared memory in a pipeline
 * of two stages, and each result is one chain of mma instructions in ascending order. */
#pragma once

#include "kernels/cuda/common/fragments.cuh"

/* Gives the size of a block's results, the part of K that passes through shared memory at a time, and how many of
 * its warps lie side by side. */
template <int ROWS_, int COLUMNS_, int TILE_K_, int ACROSS_> struct Tiling {
    static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_, TILE_K = TILE_K_, ACROSS = ACROSS_;
    static constexpr int WARP_ROWS = ROWS * ACROSS / MMA_WARPS, WARP_COLUMNS = COLUMNS / ACROSS;
    using Sums = Fragments<WARP_ROWS, WARP_COLUMNS>;

    static DEVICE int warp_row(int warp = warp_index())
    {
        return warp / ACROSS * WARP_ROWS;
    }

    static DEVICE int warp_column(int warp = warp_index())
    {
        return warp % ACROSS * WARP_COLUMNS;
    }
};

/* A block reads this much of an operand: from `corner`, so many vectors (rows of a, or columns of b) of `k_size`
 * elements. Beyond those it reads zeros. */
struct OperandView {
    const Bf16 *corner;
    int stride, vectors, k_size;
};

/* Holds TILE_K elements of so many vectors. K_MAJOR says that K is the contiguous dimension in memory. If ALIGNED,
 * every chunk of 8 elements lies on 16 bytes, and is whole or absent. */
template <int VECTORS, int TILE_K, bool K_MAJOR, bool ALIGNED> struct OperandTile {
    static constexpr int ROWS = K_MAJOR ? VECTORS : TILE_K, CHUNKS = (K_MAJOR ? TILE_K : VECTORS) / 8;
    static constexpr bool SCALED = false;
    SharedTile<ROWS, CHUNKS * 8> tile_memory;

    /* If K_MAJOR, `first_k` may be negative. */
    DEVICE void fill(const OperandView &view, int first_k)
    {
        constexpr int ROWS_AT_ONCE = MMA_THREADS / CHUNKS;
        auto thread = (unsigned)thread_id_unhoisted();
        int index = (int)(thread % CHUNKS);
        int row = (int)(thread / CHUNKS);
        int rows = K_MAJOR ? view.vectors : view.k_size - first_k;
        int column = (K_MAJOR ? first_k : 0) + index * 8;
        unsigned columns = K_MAJOR ? view.k_size : view.vectors;
        const Bf16 *from = view.corner + column + (int64_t)(row + (K_MAJOR ? 0 : first_k)) * view.stride;
        if constexpr (ALIGNED) {
            rows = (unsigned)column < columns ? rows - row : 0;
            FOR_EACH (pass, ROWS / ROWS_AT_ONCE) {
                bool present = pass * ROWS_AT_ONCE < rows;
                cp_async(tile_memory.chunk(row + pass * ROWS_AT_ONCE, index), present ? from : view.corner, present);
                from += (int64_t)ROWS_AT_ONCE * view.stride;
            }
        } else {
            ROLLED
            for (; row < ROWS; row += ROWS_AT_ONCE, from += (int64_t)ROWS_AT_ONCE * view.stride) {
                FOR_EACH (i, 8) {
                    bool present = row < rows && (unsigned)(column + i) < columns;
                    static_cast<uint16_t *>(tile_memory.chunk(row, index))[i] =
                        present ? global_load(&from[i].bits) : uint16_t{0};
                }
            }
        }
    }

    /* Loads mma's A: 16 vectors from `first`, by the 16 elements of step `k`. */
    DEVICE void left_load(uint32_t (&square)[4], int first, int k)
    {
        int lane = lane_index();
        if constexpr (K_MAJOR)
            ldmatrix_x4<false>(square, tile_memory.chunk(first + lane % 16, 2 * k + lane / 16));
        else
            ldmatrix_x4<true>(square, tile_memory.chunk(k * 16 + lane / 16 * 8 + lane % 8, first / 8 + lane / 8 % 2));
    }

    /* Loads mma's B, twice for each 16 vectors. Each B needs two neighbouring registers, and ldmatrix fills four, so
     * loading them in A's order would cost a move for every register. */
    template <int COUNT> DEVICE void right_load(uint32_t (&squares)[COUNT][4], int first, int k)
    {
        int lane = lane_index();
        FOR_EACH (n, COUNT) {
            int vector = first + n * 16;
            if constexpr (K_MAJOR)
                ldmatrix_x4<false>(squares[n],
                                   tile_memory.chunk(vector + lane / 16 * 8 + lane % 8, 2 * k + lane / 8 % 2));
            else
                ldmatrix_x4<true>(squares[n], tile_memory.chunk(k * 16 + lane % 16, vector / 8 + lane / 16));
        }
    }

    /* For a right operand, returns where a lane's column j of the sums lies in its warp's part of the tile. */
    static DEVICE int result_column(int lane, int j)
    {
        return lane % QUAD * 2 + column_offset(j);
    }
};

template <typename Shape, typename Left, typename Right> struct Pipeline {
    using Sums = typename Shape::Sums;
    Left a[2];
    Right b[2];

    DEVICE void multiply(Sums &sums, int stage)
    {
        FOR_EACH (k, Shape::TILE_K / 16) {
            uint32_t left[Shape::WARP_ROWS / 16][4];
            uint32_t right[Shape::WARP_COLUMNS / 16][4];
            FOR_EACH (m, Shape::WARP_ROWS / 16)
                a[stage].left_load(left[m], Shape::warp_row() + m * 16, k);
            b[stage].right_load(right, Shape::warp_column(), k);
            FOR_EACH (n, Shape::WARP_COLUMNS / 16) {
                FOR_EACH (m, Shape::WARP_ROWS / 16) {
                    mma_m16n8k16(sums.parts[m][2 * n], left[m], right[n][0], right[n][1]);
                    mma_m16n8k16(sums.parts[m][2 * n + 1], left[m], right[n][2], right[n][3]);
                }
            }
        }
    }

    /* Quantized weights are multiplied as their codes, and each stage's sums then by the scales. */
    DEVICE void advance(Sums &sums, int stage)
    {
        if constexpr (Right::SCALED) {
            Sums unscaled = {};
            multiply(unscaled, stage);
            b[stage].scaled_add(sums, unscaled);
        } else {
            multiply(sums, stage);
        }
    }

    /* Continues the chains from `first_k` to the end of the views. */
    template <typename RightView>
    DEVICE void run(Sums &sums, const OperandView &left, const RightView &right, int first_k)
    {
        bool has_work = Shape::warp_row() < left.vectors && Shape::warp_column() < right.vectors;
        ROLLED
        for (int next = first_k, stage = 0; next < left.k_size + Shape::TILE_K; next += Shape::TILE_K, stage ^= 1) {
            cp_async_wait_all();
            block_sync();
            if (next < left.k_size) {
                a[stage].fill(left, next);
                b[stage].fill(right, next);
            }
            if (next > first_k && has_work)
                advance(sums, stage ^ 1);
        }
    }

    /* Calls visit(address, values) for each run of N of a lane's sums that lies in the first `rows` x `columns` of
     * the tile at `corner`. N may be 2 if those are neighbours, and no run crosses the edge. */
    template <int N, typename T, typename Visit>
    static DEVICE void sums_visit(Sums &sums, T *corner, int64_t stride, int rows, int columns, Visit visit)
    {
        int thread = thread_id_unhoisted();
        FOR_EACH (i, Sums::LANE_ROWS) {
            int row = Shape::warp_row(thread / WARP) + i * 8 + thread % WARP / QUAD;
            FOR_EACH (run, Sums::LANE_COLUMNS / N) {
                int column = Shape::warp_column(thread / WARP) + Right::result_column(thread % WARP, run * N);
                if (row < rows && column < columns)
                    visit(corner + row * stride + column, &sums.at(i, run * N));
            }
        }
    }

    template <int N, typename T>
    static DEVICE void sums_store(Sums &sums, T *corner, int64_t stride, int rows, int columns)
    {
        sums_visit<N>(sums, corner, stride, rows, columns, [](T *address, const float *own) {
            Floats<N> values;
            FOR_EACH (i, N)
                values.at[i] = own[i];
            store(address, values);
        });
    }

    template <int N, typename T>
    static DEVICE void sums_load(Sums &sums, T *corner, int64_t stride, int rows, int columns)
    {
        sums_visit<N>(sums, corner, stride, rows, columns, [](const T *address, float *own) {
            Floats<N> values = load<N>(address);
            FOR_EACH (i, N)
                own[i] = values.at[i];
        });
    }
};
