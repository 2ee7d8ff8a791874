/* Tensor-core building blocks for flash attention and the bf16 matmuls: swizzled tiles of bf16 in shared memory, and
 * mma fragments of fp32 sums in a warp's registers. */
#pragma once

#include "kernels/cuda/attention/strips.cuh"

constexpr int MMA_WARPS = 4;
constexpr int MMA_THREADS = MMA_WARPS * WARP;

/* Holds ROWS vectors in chunks of 8 elements. A row's chunks are swizzled by its number, so that the same chunk of 8
 * rows lies in 8 different banks. */
template <int ROWS, int HEAD_DIM> struct alignas(128) SharedTile {
    Pack<uint32_t, 4> chunks[ROWS][HEAD_DIM / 8];

    DEVICE void *chunk(int row, int index)
    {
        return &chunks[row][(index & ~7) + ((index ^ row) & 7)];
    }

    /* Starts to copy the vectors from `first` on. What lies beyond their count or their `head_dim` becomes zero. */
    DEVICE void fill(const HeadVectors<Bf16> &vectors, int first, int head_dim)
    {
        constexpr int ROWS_AT_ONCE = MMA_THREADS / (HEAD_DIM / 8);
        int index = thread_id_unhoisted() % (HEAD_DIM / 8);
        int row = thread_id_unhoisted() / (HEAD_DIM / 8);
        if (!vectors.paged_metadata && first + ROWS <= vectors.count && head_dim == HEAD_DIM) {
            auto *to = static_cast<Pack<uint32_t, 4> *>(chunk(row, index));
            const Bf16 *from = vectors.at(first + row) + index * 8;
            FOR_EACH (pass, ROWS / ROWS_AT_ONCE)
                cp_async(to + pass * MMA_THREADS, from + (int64_t)(pass * ROWS_AT_ONCE) * vectors.stride, true);
            return;
        }
        ROLLED
        for (; row < ROWS; row += ROWS_AT_ONCE) {
            bool present = first + row < vectors.count && index * 8 < head_dim;
            cp_async(chunk(row, index), present ? vectors.at(first + row) + index * 8 : vectors.base, present);
        }
    }
};

/* Holds a warp's ROWS x COLUMNS floats, in mma fragments of 16 x 8. A lane has every 8th row, and in it two
 * neighbouring columns of every 8. */
template <int ROWS, int COLUMNS> struct Fragments {
    static constexpr int LANE_ROWS = ROWS / 8;
    static constexpr int LANE_COLUMNS = COLUMNS / 4;
    float parts[ROWS / 16][COLUMNS / 8][4];

    DEVICE float &at(int i, int j)
    {
        return parts[i / 2][j / 2][i % 2 * 2 + j % 2];
    }
};

/* The next functions say where a lane's row i and column j lie. The four lanes of a quad share their rows. */
constexpr int QUAD = 4;

DEVICE int fragment_row(int i)
{
    return i * 8 + lane_index() / QUAD;
}

DEVICE int column_offset(int j)
{
    return j / 2 * 8 + j % 2;
}

DEVICE int fragment_column(int j)
{
    return lane_index() % QUAD * 2 + column_offset(j);
}

/* Returns the dot products of `own`'s ROWS vectors from `first` with all of `others`. */
template <int ROWS, int OWN, int OTHERS, int HEAD_DIM>
DEVICE Fragments<ROWS, OTHERS> mma_dots(SharedTile<OWN, HEAD_DIM> &own, int first, SharedTile<OTHERS, HEAD_DIM> &others)
{
    Fragments<ROWS, OTHERS> dots = {};
    int lane = lane_index();
    FOR_EACH (k, HEAD_DIM / 16) {
        uint32_t a[ROWS / 16][4];
        FOR_EACH (m, ROWS / 16)
            ldmatrix_x4<false>(a[m], own.chunk(first + m * 16 + lane % 16, 2 * k | lane / 16));
        FOR_EACH (n, OTHERS / 16) {
            uint32_t b[4];
            ldmatrix_x4<false>(b, others.chunk(n * 16 + lane / 16 * 8 + lane % 8, 2 * k | lane / 8 % 2));
            FOR_EACH (m, ROWS / 16) {
                mma_m16n8k16(dots.parts[m][2 * n], a[m], b[0], b[1]);
                mma_m16n8k16(dots.parts[m][2 * n + 1], a[m], b[2], b[3]);
            }
        }
    }
    return dots;
}

/* sums += weights . vectors. Two fragments of sums, downcast to bf16, are laid out just as mma's A operand is. */
template <int ROWS, int OTHERS, int HEAD_DIM>
DEVICE void mma_weighted_sum(Fragments<ROWS, HEAD_DIM> &sums, const Fragments<ROWS, OTHERS> &weights,
                             SharedTile<OTHERS, HEAD_DIM> &vectors)
{
    int lane = lane_index();
    FOR_EACH (k, OTHERS / 16) {
        uint32_t a[ROWS / 16][4];
        FOR_EACH (m, ROWS / 16) {
            FOR_EACH (i, 4) {
                const float *pair = &weights.parts[m][2 * k + i / 2][i % 2 * 2];
                a[m][i] = bf16_pair(pair[0], pair[1]);
            }
        }
        FOR_EACH (n, HEAD_DIM / 16) {
            uint32_t b[4];
            ldmatrix_x4<true>(b, vectors.chunk(k * 16 + lane % 16, 2 * n | lane / 16));
            FOR_EACH (m, ROWS / 16) {
                mma_m16n8k16(sums.parts[m][2 * n], a[m], b[0], b[1]);
                mma_m16n8k16(sums.parts[m][2 * n + 1], a[m], b[2], b[3]);
            }
        }
    }
}

/* Stores factor(i) times the lane's row i, as the vectors from `first` on. */
template <int ROWS, int HEAD_DIM, typename T, typename Factor>
DEVICE void fragments_store(Fragments<ROWS, HEAD_DIM> &sums, const HeadVectors<T> &to, int first, int head_dim,
                            Factor factor)
{
    FOR_EACH (i, ROWS / 8) {
        if (first + fragment_row(i) >= to.count)
            continue;
        T *vector = to.at(first + fragment_row(i));
        FOR_EACH (pair, HEAD_DIM / 8)
            if (pair * 8 < head_dim)
                store(vector + fragment_column(2 * pair),
                      Floats<2>{{sums.at(i, 2 * pair) * factor(i), sums.at(i, 2 * pair + 1) * factor(i)}});
    }
}
