/* Flash attention in bf16, after FlashAttention-2 (Dao): scores never leave the registers, and an online softmax
 * rescales what has been summed. Exponentials are taken in base 2.
 *
 * Heads are padded with zeros to HEAD_DIM. A warp owns ROWS vectors, and takes the other side's STEP at a time. */
#pragma once

#include "kernels/cuda/common/fragments.cuh"

constexpr int FLASH_BLOCKS_PER_SM = 2;

/* These features are template arguments, since they take registers that the plain kernels cannot spare. */
using Variant = int;
enum : Variant { PLAIN = 0, PAGED = 1, DROPOUT = 2, BIASED = 4 };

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

/* Sets the dot products of masked pairs to minus infinity. */
template <int ROWS, int STEP>
DEVICE void dots_mask(Fragments<ROWS, STEP> &dots, const MaskBand &band, int own, int other)
{
    if (band.allows_all(own, ROWS, other, STEP))
        return;
    FOR_EACH (i, dots.LANE_ROWS) {
        int first = band.first(own + fragment_row(i)) - other - fragment_column(0);
        int end = band.end(own + fragment_row(i)) - other - fragment_column(0);
        FOR_EACH (j, dots.LANE_COLUMNS)
            if (column_offset(j) < first || column_offset(j) >= end)
                dots.at(i, j) = -INFINITY;
    }
}

/* This is the state of a lane's rows. The maxima are of unscaled dot products, and the sums are this lane's part. */
template <int ROWS, int HEAD_DIM> struct OnlineSoftmax {
    Fragments<ROWS, HEAD_DIM> weighted_sum;
    float maxima[ROWS / 8], sums[ROWS / 8];

    /* Turns the dot products into weights, and rescales the sums to the new maxima. */
    template <int STEP> DEVICE void advance(Fragments<ROWS, STEP> &dots, float scale)
    {
        FOR_EACH (i, dots.LANE_ROWS) {
            float maximum = maxima[i];
            FOR_EACH (j, dots.LANE_COLUMNS)
                maximum = fmaxf(maximum, dots.at(i, j));
            maximum = warp_reduce_max<QUAD>(maximum);
            /* Under a window, a row may have seen no key yet. */
            float shift = maximum == -INFINITY ? 0.0f : maximum * scale;
            float rescale = fast_exp2(fmaf(maxima[i], scale, -shift));
            maxima[i] = maximum;
            sums[i] *= rescale;
            FOR_EACH (j, weighted_sum.LANE_COLUMNS)
                weighted_sum.at(i, j) *= rescale;
            FOR_EACH (j, dots.LANE_COLUMNS) {
                dots.at(i, j) = fast_exp2(fmaf(dots.at(i, j), scale, -shift));
                sums[i] += dots.at(i, j);
            }
        }
    }
};

/* Kernels with a bias always apply dropout, so without any they need a scale of 1. */
inline AttentionArgs with_dropout(AttentionArgs args)
{
    args.dropout.scale = args.dropout.threshold ? args.dropout.scale : 1.0f;
    return args;
}
