/* Sampling by its definition: it sorts nothing and stores nothing, and finds each cutoff by bisection. */
#include "kernels/common/sampling.h"
#include "kernels/reference/reference.h"

static int64_t row_sort_key(SampleRow row, int32_t id)
{
    return token_sort_key(row_allowed_logit(row, id), id);
}

/* Returns the sort key of the likeliest token that comes after the key `after`. */
static int64_t sort_key_next(SampleRow row, int64_t after)
{
    int64_t next = LAST_SORT_KEY;
    for (int32_t id = 0; id < row.vocab_size; id++)
        if (row_sort_key(row, id) > after)
            next = min_i64(next, row_sort_key(row, id));
    return next;
}

/* A row is valid if no logit is NaN or +inf, and some allowed logit is finite. */
static bool row_is_valid(SampleRow row)
{
    for (int32_t id = 0; id < row.vocab_size; id++)
        if (!(row.logits[id] < INFINITY))
            return false;
    return sort_key_logit(sort_key_next(row, -1)) > -INFINITY;
}

/* Returns the mass of the tokens up to a cutoff, or without a scale their count. */
static int64_t kept_amount(SampleRow row, const MassScale *mass_scale, int64_t cutoff)
{
    int64_t amount = 0;
    for (int32_t id = 0; id < row.vocab_size; id++)
        if (row_sort_key(row, id) <= cutoff)
            amount += mass_scale ? logit_mass(*mass_scale, row_allowed_logit(row, id)) : 1;
    return amount;
}

/* Returns the first cutoff that keeps `goal`, by bisection. */
static int64_t cutoff_find(SampleRow row, const MassScale *mass_scale, int64_t goal)
{
    int64_t first = 0;
    for (int64_t last = LAST_SORT_KEY; first < last;) {
        int64_t middle = (first + last) / 2;
        if (kept_amount(row, mass_scale, middle) >= goal)
            last = middle;
        else
            first = middle + 1;
    }
    return first;
}

static int32_t token_sample(SampleRow row)
{
    if (!row_is_valid(row))
        return NO_TOKEN;
    int64_t best = sort_key_next(row, -1);
    if (!(row.settings->temperature > 0.0))
        return sort_key_id(best);
    MassScale mass_scale = mass_scale_create(row, sort_key_logit(best));
    int64_t cutoff = row_has_top_k(row) ? cutoff_find(row, NULL, row.settings->top_k) : LAST_SORT_KEY;
    if (row_has_top_p(row))
        cutoff = cutoff_find(row, &mass_scale, top_p_goal(row, kept_amount(row, &mass_scale, cutoff)));
    int64_t missing = sample_goal(row, kept_amount(row, &mass_scale, cutoff));
    int32_t id = -1;
    while (missing > 0) {
        id++;
        if (row_sort_key(row, id) <= cutoff)
            missing -= logit_mass(mass_scale, row_allowed_logit(row, id));
    }
    return id;
}

/* Returns the softmax's divisor, summed in the order of softmax_sums. */
static float tree_sum_exponentials(const PartitionedAxis *vocab, Range tree, const float *logits, float largest)
{
    if (tree.count > 1)
        return tree_sum_exponentials(vocab, tree_left(tree), logits, largest) +
               tree_sum_exponentials(vocab, tree_right(tree), logits, largest);
    Range run = partitioned_axis_leaf(vocab, 0, tree.first);
    LaneSum sum = {{0}};
    for (int64_t j = 0; j < run.count; j++)
        sum.lanes[j % SUM_LANES] += portable_expf(logits[run.first + j] - largest);
    return lane_sum_total(sum);
}

/* Returns the token with its log-probability, and writes the row's top log-probabilities. */
static TokenLogprob token_logprobs(const SampleArgs *args, int64_t index, int32_t id)
{
    SampleRow row = sample_row_at(args, index);
    row.mask = NULL;
    if (!row_is_valid(row))
        return token_without_logprob(NO_TOKEN);
    PartitionedAxis vocab = sample_vocab_axis(args);
    float largest = sort_key_logit(sort_key_next(row, -1));
    float log_sum = (float)portable_log(tree_sum_exponentials(&vocab, vocab.leaves.owned, row.logits, largest));
    int64_t sort_key = -1;
    for (int i = 0; i < row.settings->top_logprobs; i++) {
        sort_key = sort_key_next(row, sort_key);
        token_logprob_row(args->top_logprobs, index)[i] =
            (TokenLogprob){sort_key_id(sort_key), row.logits[sort_key_id(sort_key)] - largest - log_sum};
    }
    return (TokenLogprob){id, row.logits[id] - largest - log_sum};
}

void reference_sample(Backend *backend, const SampleArgs *args)
{
    for (int64_t i = 0; i < args->logits.rows; i++) {
        SampleRow row = sample_row_at(args, i);
        int32_t id = row.settings->forced_token;
        if (id == NO_TOKEN) {
            row_adjust(row);
            id = token_sample(row);
            row_restore(row);
        }
        bool wants_logprobs = id != NO_TOKEN && row.settings->wants_logprobs;
        *token_logprob_row(args->tokens, i) = wants_logprobs ? token_logprobs(args, i, id) : token_without_logprob(id);
    }
}
