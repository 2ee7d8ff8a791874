/* A block's tile of a bf16 product on the tensor cores. Both operands pass through shared memory in two stages, and
 * each result is one chain of mma instructions in ascending order. */
#pragma once

#include "kernels/cuda/fragments.cuh"

/* A block's results, the terms that pass through shared memory at a time, and how many of its warps lie side by side.
 */
template <int ROWS_, int COLUMNS_, int TERMS_, int ACROSS_> struct Tiling {
    static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_, TERMS = TERMS_, ACROSS = ACROSS_;
    static constexpr int WARP_ROWS = ROWS * ACROSS / FLASH_WARPS, WARP_COLUMNS = COLUMNS / ACROSS;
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

/* What a block reads of an operand: from `corner`, so many vectors of so many terms. Beyond those it is zero. */
struct Window {
    const Bf16 *corner;
    int stride, vectors, terms;
};

/* TERMS terms of so many vectors. ALONG_TERMS says that a vector's terms are neighbours in memory. If ALIGNED, every
 * chunk of 8 elements lies on 16 bytes, and is whole or absent. */
template <int VECTORS, int TERMS, bool ALONG_TERMS, bool ALIGNED> struct Slab {
    static constexpr int ROWS = ALONG_TERMS ? VECTORS : TERMS, CHUNKS = (ALONG_TERMS ? TERMS : VECTORS) / 8;
    static constexpr bool SCALED = false;
    Sheet<ROWS, CHUNKS * 8> sheet;

    /* Along terms, `first_term` may be negative. */
    DEVICE void fill(const Window &window, int first_term)
    {
        constexpr int ROWS_AT_ONCE = FLASH_THREADS / CHUNKS;
        auto thread = (unsigned)thread_number_afresh();
        int index = (int)(thread % CHUNKS);
        int row = (int)(thread / CHUNKS);
        int rows = ALONG_TERMS ? window.vectors : window.terms - first_term;
        int column = (ALONG_TERMS ? first_term : 0) + index * 8;
        unsigned columns = ALONG_TERMS ? window.terms : window.vectors;
        const Bf16 *from = window.corner + column + (int64_t)(row + (ALONG_TERMS ? 0 : first_term)) * window.stride;
        if constexpr (ALIGNED) {
            rows = (unsigned)column < columns ? rows - row : 0;
            FOR_EACH (turn, ROWS / ROWS_AT_ONCE) {
                bool present = turn * ROWS_AT_ONCE < rows;
                copy_start(sheet.chunk(row + turn * ROWS_AT_ONCE, index), present ? from : window.corner, present);
                from += (int64_t)ROWS_AT_ONCE * window.stride;
            }
        } else {
            ROLLED
            for (; row < ROWS; row += ROWS_AT_ONCE, from += (int64_t)ROWS_AT_ONCE * window.stride) {
                FOR_EACH (i, 8) {
                    bool present = row < rows && (unsigned)(column + i) < columns;
                    static_cast<uint16_t *>(sheet.chunk(row, index))[i] =
                        present ? global_load(&from[i].bits) : uint16_t{0};
                }
            }
        }
    }

    /* As mma's A: 16 vectors from `first`, by the 16 terms of step `k`. */
    DEVICE void left_load(uint32_t (&square)[4], int first, int k)
    {
        int lane = lane_index();
        if constexpr (ALONG_TERMS)
            matrices_load<false>(square, sheet.chunk(first + lane % 16, 2 * k + lane / 16));
        else
            matrices_load<true>(square, sheet.chunk(k * 16 + lane / 16 * 8 + lane % 8, first / 8 + lane / 8 % 2));
    }

    /* As mma's B, twice for each 16 vectors. Each B needs two neighbouring registers, and ldmatrix fills four, so
     * loading them in A's order would cost a move for every register. */
    template <int COUNT> DEVICE void right_load(uint32_t (&squares)[COUNT][4], int first, int k)
    {
        int lane = lane_index();
        FOR_EACH (n, COUNT) {
            int vector = first + n * 16;
            if constexpr (ALONG_TERMS)
                matrices_load<false>(squares[n], sheet.chunk(vector + lane / 16 * 8 + lane % 8, 2 * k + lane / 8 % 2));
            else
                matrices_load<true>(squares[n], sheet.chunk(k * 16 + lane % 16, vector / 8 + lane / 16));
        }
    }

    /* As the right operand: where a lane's column j of the sums lies in its warp's part of the tile. */
    static DEVICE int result_column(int lane, int j)
    {
        return lane % QUAD * 2 + column_offset(j);
    }
};

template <typename Shape, typename Left, typename Right> struct Stages {
    using Sums = typename Shape::Sums;
    Left a[2];
    Right b[2];

    DEVICE void multiply(Sums &sums, int stage)
    {
        FOR_EACH (k, Shape::TERMS / 16) {
            uint32_t left[Shape::WARP_ROWS / 16][4];
            uint32_t right[Shape::WARP_COLUMNS / 16][4];
            FOR_EACH (m, Shape::WARP_ROWS / 16)
                a[stage].left_load(left[m], Shape::warp_row() + m * 16, k);
            b[stage].right_load(right, Shape::warp_column(), k);
            FOR_EACH (n, Shape::WARP_COLUMNS / 16) {
                FOR_EACH (m, Shape::WARP_ROWS / 16) {
                    tensor_multiply(sums.parts[m][2 * n], left[m], right[n][0], right[n][1]);
                    tensor_multiply(sums.parts[m][2 * n + 1], left[m], right[n][2], right[n][3]);
                }
            }
        }
    }

    /* Scaled weights are multiplied as their codes, and each stage's sums then by the scales. */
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

    /* Continues the chains from `first_term` to the end of the windows. */
    template <typename RightWindow>
    DEVICE void run(Sums &sums, const Window &left, const RightWindow &right, int first_term)
    {
        bool has_work = Shape::warp_row() < left.vectors && Shape::warp_column() < right.vectors;
        ROLLED
        for (int next = first_term, stage = 0; next < left.terms + Shape::TERMS; next += Shape::TERMS, stage ^= 1) {
            copies_finish();
            block_sync();
            if (next < left.terms) {
                a[stage].fill(left, next);
                b[stage].fill(right, next);
            }
            if (next > first_term && has_work)
                advance(sums, stage ^ 1);
        }
    }

    /* Calls visit(place, values) for each run of N of a lane's sums that lies in the first `rows` x `columns` of the
     * tile at `corner`. N may be 2 if those are neighbours, and no run is cut. */
    template <int N, typename T, typename Visit>
    static DEVICE void sums_visit(Sums &sums, T *corner, int64_t stride, int rows, int columns, Visit visit)
    {
        int thread = thread_number_afresh();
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
        sums_visit<N>(sums, corner, stride, rows, columns, [](T *place, const float *own) {
            Floats<N> values;
            FOR_EACH (i, N)
                values.at[i] = own[i];
            store(place, values);
        });
    }

    template <int N> static DEVICE void sums_load(Sums &sums, float *corner, int64_t stride, int rows, int columns)
    {
        sums_visit<N>(sums, corner, stride, rows, columns, [](const float *place, float *own) {
            Floats<N> values = load<N>(place);
            FOR_EACH (i, N)
                own[i] = values.at[i];
        });
    }
};
