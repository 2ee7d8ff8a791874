/* Counter-based dropout, which all backends share. An element's random word is a hash of its row's key and its column.
 */
#pragma once

#include "kernels/common/elements.h"

HOST_DEVICE uint32_t dropout_row_key(const Dropout *dropout, int64_t row, int64_t head)
{
    return (uint32_t)random_bits(dropout->key,
                                 (uint64_t)((dropout->first_row + row) * MAX_HEADS + dropout->first_head + head));
}

/* Returns what an element is multiplied by: 0 or the scale. */
HOST_DEVICE float dropout_factor(const Dropout *dropout, uint32_t row_key, int64_t column)
{
    uint32_t word = (uint32_t)column * COLUMN_MULTIPLIER + row_key;
    MURMUR_FMIX32(word);
    return word < dropout->threshold ? 0.0f : dropout->scale;
}

/* Returns the factor of the dropout kernel, which may jitter instead of dropping. */
HOST_DEVICE float dropout_or_jitter_factor(const DropoutArgs *args, uint32_t row_key, int64_t column)
{
    if (args->dropout.jitter == 0.0f)
        return dropout_factor(&args->dropout, row_key, args->first_column + column);
    uint32_t word = (uint32_t)(args->first_column + column) * COLUMN_MULTIPLIER + row_key;
    MURMUR_FMIX32(word);
    return fmaf((float)(int32_t)word, args->dropout.jitter * 0x1p-31f, 1.0f);
}
