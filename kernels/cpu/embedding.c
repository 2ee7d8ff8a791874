/* The embedding lookup, and its gradient. */
#include "kernels/cpu/common/reductions.h"

void VECTOR_NAME(embedding_forward)(Backend *backend, const EmbeddingForwardArgs *args)
{
    int64_t width = args->out.columns;
    THREADED_FOR(backend, tensor_numel(args->out))
    for (int64_t i = 0; i < args->out.rows; i++) {
        int64_t row = index_at(args->ids, i) - args->first_id;
        bool held = row >= 0 && row < args->table.rows;
        if (!held && args->keeps_other_rows)
            continue;
        if (held && args->table.in_panels) {
            for (int64_t j = 0; j < width; j++)
                float_row(args->out, i)[j] = weight_value(args->table, row, j);
            continue;
        }
        for (int64_t j = 0; j < width; j += LANES) {
            Vector value =
                held ? vector_load_some(float_row(args->table, row) + j, width - j) : vector_broadcast(-0.0f);
            vector_store_some(float_row(args->out, i) + j, value, width - j);
        }
    }
}

/* Accumulates the chain of the id at `first`, over the rest of its gradient block. */
static void id_accumulate(const EmbeddingBackwardArgs *args, int64_t first, int64_t end)
{
    const float *d_rows[GRADIENT_BLOCK_ROWS];
    int count = 0;
    int64_t id = index_at(args->ids, first);
    for (int64_t token = first; token < end; token++)
        if (index_at(args->ids, token) == id)
            d_rows[count++] = float_row(args->d_out, token);

    int64_t width = args->d_out.columns;
    for (int64_t j = 0; j < width; j += LANES) {
        Vector sums = {0};
        for (int i = 0; i < count; i++)
            sums += vector_load_some(d_rows[i] + j, width - j);
        float chains[LANES];
        vector_store(chains, sums);
        accumulator_add_some(&args->accumulator, (id - args->first_id) * args->accumulator.sums.stride + j, chains,
                             width - j);
    }
}

void VECTOR_NAME(embedding_backward)(Backend *backend, const EmbeddingBackwardArgs *args)
{
    /* Each row of the table has one thread that adds to it. */
    THREADED_FOR(backend, tensor_numel(args->d_out))
    for (int share = 0; share < backend->threads; share++) {
        Range block = {0};
        for (int64_t i = 0; i < args->d_out.rows; i++) {
            if (i == range_end(block))
                block = gradient_block_at(args->d_out, i);
            int64_t row = index_at(args->ids, i) - args->first_id;
            bool ours = row >= 0 && row < args->accumulator.sums.rows && row % backend->threads == share;
            if (ours && id_is_first_in_block(args->ids, block, i))
                id_accumulate(args, i, range_end(block));
        }
    }
}
