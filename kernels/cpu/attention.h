/* What attention over strips of rows shares with attention for the few rows of decoding. */
#pragma once

#include "kernels/cpu/reductions.h"
#include "kernels/cpu/tile.h"

/* A segment with no more rows would not repay a copy of its keys and values. */
enum { FEW_ROWS = 4 };

/* One thread's dense copies, padded to whole tiles. */
typedef struct {
    Tensor keys, values, key_panels, queries, scores, result;
    Tensor value_panels, d_outs, d_scores, d_keys, d_values; /* for the backward pass */
    float *biases; /* of one head, for each distance from the last row to the first key on */
} Workspace;

typedef struct {
    const AttentionArgs *args;
    Segment segment;
    Workspace work;
} Head;

/* For query heads that share their keys. It reads the cache where it lies. */
void VECTOR_NAME(cache_attend)(const Head *head, Range heads);

static inline Tensor head_columns(const Head *head, Tensor tensor, int64_t index)
{
    return tensor_slice_columns(tensor, (Range){index * head->args->head_dim, head->args->head_dim});
}

static inline Tensor strip_rows(const Head *head, Tensor tensor, Range strip)
{
    return tensor_slice_rows(tensor, (Range){head->segment.first_row + strip.first, strip.count});
}

/* The keys that a row's vectors run over: those that it sees, from the start of a round of lanes. */
static inline Range row_span(const Head *head, int64_t row)
{
    int64_t first = keys_first(head->args, head->segment, row) / SUM_LANES * SUM_LANES;
    return (Range){first, keys_end(head->args, head->segment, row) - first};
}

/* Both do nothing without a bias. */
static inline void biases_spread(const Head *head, int64_t index)
{
    const RelativeBias *bias = &head->args->bias;
    for (int i = 0; head->work.biases && i < head->segment.rows + head->segment.keys - 1; i++)
        head->work.biases[i] = float_row(bias->table, index)[bucket_at(bias, i + 1 - head->segment.keys)];
}

static inline void biases_add(const Head *head, int64_t row, float *dots)
{
    if (!head->work.biases)
        return;
    Range span = row_span(head, row);
    const float *biases = head->work.biases + (head->segment.rows - 1 - row);
    floats_add(dots + span.first, dots + span.first, biases + span.first, span.count);
}

/* Also sets the scores around those that the row sees to minus infinity. They then weigh nothing, and let the row start
 * and end on a whole vector. */
static inline float scores_largest(const Head *head, int64_t row, float *scores)
{
    Range span = row_span(head, row);
    float *last = scores + (range_end(span) - 1) / LANES * LANES;
    Mask seen = lanes_below((span.count - 1) % LANES + 1);
    vector_store(last, vector_select(seen, vector_load(last), vector_of(-INFINITY)));
    for (int64_t j = keys_first(head->args, head->segment, row); j > span.first; j--)
        scores[j - 1] = -INFINITY;
    return row_largest(scores + span.first, round_up(span.count, LANES), head->args->scale);
}

static inline float scores_exponentiate(const Head *head, int64_t row, float *scores, float maximum)
{
    Range span = row_span(head, row);
    return row_exponentiate(scores + span.first, round_up(span.count, LANES), head->args->scale, maximum);
}

/* `mixed` is padded to whole vectors. */
static inline void row_divide(float *out, const float *mixed, float total, int64_t count)
{
    for (int64_t j = 0; j < count; j += LANES)
        vector_store_some(out + j, vector_load(mixed + j) / total, count - j);
}
