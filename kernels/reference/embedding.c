/* The embedding lookup, and its gradient. The tokens of a gradient block that hold the same id form one chain. */
#include "kernels/common/elements.h"
#include "kernels/reference/reference.h"

void reference_embedding_forward(Backend *backend, const EmbeddingForwardArgs *args)
{
    for (int64_t i = 0; i < args->out.rows; i++) {
        int64_t row = index_at(args->ids, i) - args->first_id;
        bool held = row >= 0 && row < args->table.rows;
        if (!held && args->keeps_other_rows)
            continue;
        for (int64_t j = 0; j < args->out.columns; j++)
            float_row(args->out, i)[j] = held ? weight_value(args->table, row, j) : -0.0f;
    }
}

void reference_embedding_backward(Backend *backend, const EmbeddingBackwardArgs *args)
{
    Range block = {0};
    for (int64_t i = 0; i < args->d_out.rows; i++) {
        if (i == range_end(block))
            block = gradient_block_at(args->d_out, i);
        int64_t row = index_at(args->ids, i) - args->first_id;
        if (row < 0 || row >= args->accumulator.sums.rows || !id_is_first_in_block(args->ids, block, i))
            continue;
        for (int64_t j = 0; j < args->d_out.columns; j++) {
            float chain = 0.0f;
            for (int64_t token = i; token < range_end(block); token++)
                if (index_at(args->ids, token) == index_at(args->ids, i))
                    chain += float_row(args->d_out, token)[j];
            accumulator_add(&args->accumulator, row * args->accumulator.sums.stride + j, chain);
        }
    }
}
