#include "kernels/common/sampling.h"
#include "kernels/reference/reference.h"

static int64_t row_rank(SampleRow row, int32_t id)
{
    return token_rank(row_allowed_logit(row, id), id);
}

/* The rank of the likeliest token that comes after the rank `after`. */
static int64_t rank_next(SampleRow row, int64_t after)
{
    int64_t next = LAST_RANK;
    for (int32_t id = 0; id < row.vocab_size; id++)
        if (row_rank(row, id) > after)
            next = min_i64(next, row_rank(row, id));
    return next;
}

static bool row_is_sound(SampleRow row)
{
    for (int32_t id = 0; id < row.vocab_size; id++)
        if (!(row.logits[id] < INFINITY))
            return false;
    return rank_logit(rank_next(row, -1)) > -INFINITY;
}

/* Of the tokens up to a cut, their mass, or without a tempering their count. */
static int64_t kept_amount(SampleRow row, const Tempering *tempering, int64_t cut)
{
    int64_t amount = 0;
    for (int32_t id = 0; id < row.vocab_size; id++)
        if (row_rank(row, id) <= cut)
            amount += tempering ? logit_mass(*tempering, row_allowed_logit(row, id)) : 1;
    return amount;
}

/* The first cut that keeps `goal`, by bisection. */
static int64_t cut_find(SampleRow row, const Tempering *tempering, int64_t goal)
{
    int64_t first = 0;
    for (int64_t last = LAST_RANK; first < last;) {
        int64_t middle = (first + last) / 2;
        if (kept_amount(row, tempering, middle) >= goal)
            last = middle;
        else
            first = middle + 1;
    }
    return first;
}

static int32_t token_draw(SampleRow row)
{
    if (!row_is_sound(row))
        return NO_TOKEN;
    int64_t best = rank_next(row, -1);
    if (!(row.settings->temperature > 0.0))
        return rank_id(best);
    Tempering tempering = tempering_of(row, rank_logit(best));
    int64_t cut = row_has_top_k(row) ? cut_find(row, NULL, row.settings->top_k) : LAST_RANK;
    if (row_has_top_p(row))
        cut = cut_find(row, &tempering, top_p_goal(row, kept_amount(row, &tempering, cut)));
    int32_t id = -1;
    for (int64_t missing = draw_goal(row, kept_amount(row, &tempering, cut)); missing > 0;)
        if (row_rank(row, ++id) <= cut)
            missing -= logit_mass(tempering, row_allowed_logit(row, id));
    return id;
}

/* In the order of softmax_sums. */
static float tree_sum(const PartitionedAxis *vocabulary, Range tree, const float *logits, float largest)
{
    if (tree.count > 1)
        return tree_sum(vocabulary, tree_left(tree), logits, largest) +
               tree_sum(vocabulary, tree_right(tree), logits, largest);
    Range run = partitioned_axis_leaf(vocabulary, 0, tree.first);
    LaneSum sum = {{0}};
    for (int64_t j = 0; j < run.count; j++)
        sum.lanes[j % SUM_LANES] += portable_expf(logits[run.first + j] - largest);
    return lane_sum_total(sum);
}

static TokenLogprob token_score(const SampleArgs *args, int64_t index, int32_t id)
{
    SampleRow row = sample_row_at(args, index);
    row.mask = NULL;
    if (!row_is_sound(row))
        return token_unscored(NO_TOKEN);
    PartitionedAxis vocabulary = sample_vocabulary(args);
    float largest = rank_logit(rank_next(row, -1));
    float log_sum = (float)portable_log(tree_sum(&vocabulary, vocabulary.leaves.owned, row.logits, largest));
    int64_t rank = -1;
    for (int i = 0; i < row.settings->top_logprobs; i++) {
        rank = rank_next(row, rank);
        scored_row(args->top_logprobs, index)[i] =
            (TokenLogprob){rank_id(rank), row.logits[rank_id(rank)] - largest - log_sum};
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
            id = token_draw(row);
            row_restore(row);
        }
        bool scores = id != NO_TOKEN && row.settings->wants_logprobs;
        *scored_row(args->tokens, i) = scores ? token_score(args, i, id) : token_unscored(id);
    }
}
