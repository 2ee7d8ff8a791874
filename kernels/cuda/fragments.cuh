/* Products on the tensor cores between sheets of bf16 vectors in shared memory and sums in a warp's registers. */
#pragma once

#include "kernels/cuda/attention.cuh"

constexpr int FLASH_WARPS = 4;
constexpr int FLASH_THREADS = FLASH_WARPS * WARP;

/* ROWS vectors of SIZE, in chunks of 8 elements. A row's chunks are permuted by its number, so that the same chunk of 8
 * rows lies in 8 different banks. */
template <int ROWS, int SIZE> struct alignas(128) Sheet {
    Pack<uint32_t, 4> chunks[ROWS][SIZE / 8];

    DEVICE void *chunk(int row, int index)
    {
        return &chunks[row][(index & ~7) + ((index ^ row) & 7)];
    }

    /* Starts to copy the vectors from `first` on. What lies beyond their count or their `size` becomes zero. */
    DEVICE void fill(const Vectors<Bf16> &vectors, int first, int size)
    {
        constexpr int ROWS_AT_ONCE = FLASH_THREADS / (SIZE / 8);
        int index = thread_number_afresh() % (SIZE / 8);
        int row = thread_number_afresh() / (SIZE / 8);
        if (!vectors.paging && first + ROWS <= vectors.count && size == SIZE) {
            auto *to = static_cast<Pack<uint32_t, 4> *>(chunk(row, index));
            const Bf16 *from = vectors.at(first + row) + index * 8;
            FOR_EACH (turn, ROWS / ROWS_AT_ONCE)
                copy_start(to + turn * FLASH_THREADS, from + (int64_t)(turn * ROWS_AT_ONCE) * vectors.stride, true);
            return;
        }
        ROLLED
        for (; row < ROWS; row += ROWS_AT_ONCE) {
            bool present = first + row < vectors.count && index * 8 < size;
            copy_start(chunk(row, index), present ? vectors.at(first + row) + index * 8 : vectors.base, present);
        }
    }
};

/* A warp's ROWS x COLUMNS floats, in fragments of 16 x 8. A lane has every 8th row, and in it two neighbours of
 * every 8. */
template <int ROWS, int COLUMNS> struct Fragments {
    static constexpr int LANE_ROWS = ROWS / 8;
    static constexpr int LANE_COLUMNS = COLUMNS / 4;
    float parts[ROWS / 16][COLUMNS / 8][4];

    DEVICE float &at(int i, int j)
    {
        return parts[i / 2][j / 2][i % 2 * 2 + j % 2];
    }
};

/* Where a lane's row i and column j lie. The four lanes of a quad share their rows. */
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

/* The dot products of `own`'s ROWS vectors from `first` with all of `others`. */
template <int ROWS, int OWN, int OTHERS, int SIZE>
DEVICE Fragments<ROWS, OTHERS> sheets_dot(Sheet<OWN, SIZE> &own, int first, Sheet<OTHERS, SIZE> &others)
{
    Fragments<ROWS, OTHERS> dots = {};
    int lane = lane_index();
    FOR_EACH (k, SIZE / 16) {
        uint32_t a[ROWS / 16][4];
        FOR_EACH (m, ROWS / 16)
            matrices_load<false>(a[m], own.chunk(first + m * 16 + lane % 16, 2 * k | lane / 16));
        FOR_EACH (n, OTHERS / 16) {
            uint32_t b[4];
            matrices_load<false>(b, others.chunk(n * 16 + lane / 16 * 8 + lane % 8, 2 * k | lane / 8 % 2));
            FOR_EACH (m, ROWS / 16) {
                tensor_multiply(dots.parts[m][2 * n], a[m], b[0], b[1]);
                tensor_multiply(dots.parts[m][2 * n + 1], a[m], b[2], b[3]);
            }
        }
    }
    return dots;
}

/* sums += weights . vectors. Two fragments of sums, narrowed, are laid out just as a left factor is. */
template <int ROWS, int OTHERS, int SIZE>
DEVICE void sheet_mix(Fragments<ROWS, SIZE> &sums, const Fragments<ROWS, OTHERS> &weights, Sheet<OTHERS, SIZE> &vectors)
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
        FOR_EACH (n, SIZE / 16) {
            uint32_t b[4];
            matrices_load<true>(b, vectors.chunk(k * 16 + lane % 16, 2 * n | lane / 16));
            FOR_EACH (m, ROWS / 16) {
                tensor_multiply(sums.parts[m][2 * n], a[m], b[0], b[1]);
                tensor_multiply(sums.parts[m][2 * n + 1], a[m], b[2], b[3]);
            }
        }
    }
}

/* Stores factor(i) times the lane's row i, as the vectors from `first` on. */
template <int ROWS, int SIZE, typename T, typename Factor>
DEVICE void fragments_store(Fragments<ROWS, SIZE> &sums, const Vectors<T> &to, int first, int size, Factor factor)
{
    FOR_EACH (i, ROWS / 8) {
        if (first + fragment_row(i) >= to.count)
            continue;
        T *vector = to.at(first + fragment_row(i));
        FOR_EACH (pair, SIZE / 8)
            if (pair * 8 < size)
                store(vector + fragment_column(2 * pair),
                      Floats<2>{{sums.at(i, 2 * pair) * factor(i), sums.at(i, 2 * pair + 1) * factor(i)}});
    }
}
