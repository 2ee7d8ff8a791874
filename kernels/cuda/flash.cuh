/* Flash attention in bf16, after FlashAttention-2 (Dao): scores never leave the registers, and a running maximum
 * rescales what has been summed. Exponentials are taken in base 2.
 *
 * Heads are padded with zeros to SIZE. A warp owns ROWS vectors, and meets the other side's STEP at a time. */
#pragma once

#include "kernels/cuda/fragments.cuh"

constexpr int FLASH_BLOCKS_ON_A_PROCESSOR = 2;

/* What takes registers that the usual kernels cannot spare. */
using Variant = int;
enum : Variant { PLAIN = 0, PAGED = 1, DROPPING = 2, BIASED = 4 };

/* OWN says which side the rows are. */
template <Side OWN, int ROWS, int STEP>
DEVICE void dots_bias(Fragments<ROWS, STEP> &dots, const AttentionArgs &args, Segment segment, int head, int own,
                      int other)
{
    FOR_EACH (i, dots.LANE_ROWS) {
        FOR_EACH (j, dots.LANE_COLUMNS) {
            int row = own + fragment_row(i);
            int column = other + fragment_column(j);
            int distance = OWN == QUERIES ? key_distance(segment, row, column) : key_distance(segment, column, row);
            dots.at(i, j) += bias_at<Bf16>(args, head, distance);
        }
    }
}

/* Makes the dot products of pairs that do not meet weigh nothing. */
template <int ROWS, int STEP> DEVICE void dots_mask(Fragments<ROWS, STEP> &dots, const Band &band, int own, int other)
{
    if (band.holds_all(own, ROWS, other, STEP))
        return;
    FOR_EACH (i, dots.LANE_ROWS) {
        int first = band.first(own + fragment_row(i)) - other - fragment_column(0);
        int end = band.end(own + fragment_row(i)) - other - fragment_column(0);
        FOR_EACH (j, dots.LANE_COLUMNS)
            if (column_offset(j) < first || column_offset(j) >= end)
                dots.at(i, j) = -INFINITY;
    }
}

/* Of a lane's rows. The maxima are of dot products, and the sums are this lane's share. */
template <int ROWS, int SIZE> struct Softmax {
    Fragments<ROWS, SIZE> mixed;
    float maxima[ROWS / 8], sums[ROWS / 8];

    /* Turns the dot products into weights. */
    template <int STEP> DEVICE void advance(Fragments<ROWS, STEP> &dots, float scale)
    {
        FOR_EACH (i, dots.LANE_ROWS) {
            float maximum = maxima[i];
            FOR_EACH (j, dots.LANE_COLUMNS)
                maximum = fmaxf(maximum, dots.at(i, j));
            maximum = lanes_max<QUAD>(maximum);
            /* Under a window, a row may have seen no key yet. */
            float shift = maximum == -INFINITY ? 0.0f : maximum * scale;
            float shrinkage = quick_exp2(fmaf(maxima[i], scale, -shift));
            maxima[i] = maximum;
            sums[i] *= shrinkage;
            FOR_EACH (j, mixed.LANE_COLUMNS)
                mixed.at(i, j) *= shrinkage;
            FOR_EACH (j, dots.LANE_COLUMNS) {
                dots.at(i, j) = quick_exp2(fmaf(dots.at(i, j), scale, -shift));
                sums[i] += dots.at(i, j);
            }
        }
    }
};

/* Kernels with a bias always drop, if need be nothing. */
inline AttentionArgs with_dropout(AttentionArgs args)
{
    args.dropout.scale = args.dropout.threshold ? args.dropout.scale : 1.0f;
    return args;
}
