/* Sampling, with one thread for each row. It recomputes masses instead of storing them, so it needs no memory that
 * grows with the vocabulary, and it skips whole vectors of tokens that lie beyond a cutoff. */
#include "kernels/common/sampling.h"
#include "kernels/cpu/common/reductions.h"

/* These are the tokens of a row that may still be sampled. */
typedef struct {
    SampleRow row;
    MassScale mass_scale;
    int64_t cutoff;
    float cutoff_logit;
} Candidates;

/* An *amount* is a mass for top-p, and a count for top-k. */
typedef struct {
    int64_t count, amount;
    int64_t sort_key; /* that of one of its tokens */
} Bucket;

typedef union {
    Longs halves[2];
    int64_t each[LANES];
} Amounts;

/* Lanes beyond the row's end read as -inf. */
static ALWAYS_INLINE Vector logits_load(const float *from, int64_t count)
{
    if (__builtin_expect(count >= LANES, 1))
        return vector_load(from);
    return vector_select(lanes_below(count), vector_load_some(from, count), vector_broadcast(-INFINITY));
}

/* Loads logits from an id that is a multiple of LANES. Tokens that the mask forbids read as -inf. */
static ALWAYS_INLINE Vector allowed_load(SampleRow row, int32_t id)
{
    Vector logits = logits_load(row.logits + id, row.vocab_size - id);
    if (!row.mask)
        return logits;
    uint32_t bits = row.mask[id / MASK_WORD_BITS] >> id % MASK_WORD_BITS;
    return vector_select(((bits >> (Words)lane_indices()) & 1u) != 0u, logits, vector_broadcast(-INFINITY));
}

/* Returns the largest allowed logit, which is not finite if the row is invalid. */
static float largest_find(SampleRow row)
{
    Vector best[2] = {vector_broadcast(-INFINITY), vector_broadcast(-INFINITY)};
    Mask valid = ~(Mask){0};
    for (int32_t id = 0; id < row.vocab_size; id += LANES) {
        valid &= logits_load(row.logits + id, row.vocab_size - id) < INFINITY;
        /* Two maxima alternate, so that neither waits for the other. */
        Vector larger = vector_max(best[0], allowed_load(row, id));
        best[0] = best[1];
        best[1] = larger;
    }
    float largest = -INFINITY;
    for (int lane = 0; lane < LANES; lane++)
        largest = larger_of(largest, larger_of(best[0][lane], best[1][lane]));
    return mask_any(~valid) ? NAN : largest + 0.0f;
}

static int32_t logit_find(SampleRow row, float logit)
{
    int32_t id = 0;
    while (!mask_any(allowed_load(row, id) == logit))
        id += LANES;
    while (row_allowed_logit(row, id) != logit)
        id++;
    return id;
}

static ALWAYS_INLINE Mask candidates_kept(const Candidates *candidates, Vector logits, int32_t id)
{
    Mask tied = (logits == candidates->cutoff_logit) & (lane_indices() + id <= sort_key_id(candidates->cutoff));
    return (logits > candidates->cutoff_logit) | tied;
}

/* Computes logit_mass in the lanes that are kept, and otherwise 0. Adding the rounder leaves a mass in a double's
 * low bits. */
static ALWAYS_INLINE Amounts vector_masses(const MassScale *mass_scale, Vector logits, Mask kept)
{
    Vector below = (logits - mass_scale->largest) * mass_scale->gain;
    Vector exponent = vector_fma(below, vector_broadcast(mass_scale->high), below * mass_scale->low);
    Vector weights = vector_exp(vector_max(vector_broadcast(MIN_EXPONENT), exponent));
    float scaled[LANES];
    vector_store(scaled, vector_select(kept & (weights >= mass_scale->min_weight), weights, (Vector){0}) *
                             mass_scale->full_mass);
    Doubles rounder = 0x1p52 - (Doubles){0};
    return (Amounts){{(Longs)(doubles_load(scaled) + rounder) - (Longs)rounder,
                      (Longs)(doubles_load(scaled + LANES / 2) + rounder) - (Longs)rounder}};
}

/* Computes logit_band in every lane. */
static ALWAYS_INLINE Mask vector_bands(Vector logits, float largest)
{
    Vector distance = (largest - logits) * BANDS_PER_LOGIT;
    Vector last = vector_broadcast(SELECT_BUCKETS - 1);
    return __builtin_convertvector(vector_select(distance < last, distance, last), Mask);
}

/* Adds each candidate's amount to its band, and returns the total. */
static ALWAYS_INLINE int64_t bands_histogram(const Candidates *candidates, bool by_mass,
                                             int64_t amounts[SELECT_BUCKETS])
{
    const Candidates own = *candidates;
    for (int32_t id = 0; id < own.row.vocab_size; id += LANES) {
        Vector logits = allowed_load(own.row, id);
        Mask kept = candidates_kept(&own, logits, id);
        if (!mask_any(kept))
            continue;
        Mask bands = vector_bands(logits, own.mass_scale.largest);
        Amounts masses = by_mass ? vector_masses(&own.mass_scale, logits, kept) : (Amounts){0};
        UNROLLED
        for (int lane = 0; lane < LANES; lane++)
            amounts[bands[lane]] += by_mass ? masses.each[lane] : kept[lane] & 1;
    }
    int64_t total = 0;
    for (int band = 0; band < SELECT_BUCKETS; band++)
        total += amounts[band];
    return total;
}

/* Sorts one band's candidates into the buckets of an interval of sort keys. */
static void sort_keys_histogram(const Candidates *candidates, bool by_mass, int band, KeyInterval interval,
                                Bucket *buckets)
{
    const Candidates own = *candidates;
    memset(buckets, 0, SELECT_BUCKETS * sizeof *buckets);
    for (int32_t id = 0; id < own.row.vocab_size; id += LANES) {
        Vector logits = allowed_load(own.row, id);
        Mask inside = vector_bands(logits, own.mass_scale.largest) == band;
        if (!mask_any(inside))
            continue;
        inside &= candidates_kept(&own, logits, id);
        Amounts masses = by_mass ? vector_masses(&own.mass_scale, logits, inside) : (Amounts){0};
        for (int lane = 0; lane < LANES; lane++) {
            int bucket = inside[lane] ? key_bucket(interval, token_sort_key(logits[lane], id + lane)) : -1;
            if (bucket >= 0) {
                buckets[bucket].count++;
                buckets[bucket].amount += by_mass ? masses.each[lane] : 1;
                buckets[bucket].sort_key = token_sort_key(logits[lane], id + lane);
            }
        }
    }
}

/* Returns the index at which the amounts reach `*goal`, and subtracts those before it from the goal. */
static int goal_locate(const int64_t *amounts, int64_t *goal)
{
    int at = 0;
    while (amounts[at] < *goal)
        *goal -= amounts[at++];
    return at;
}

/* Applies top-p if it goes by mass, and otherwise top-k. */
static ALWAYS_INLINE void candidates_truncate(Candidates *candidates, bool by_mass, Bucket *buckets)
{
    int64_t amounts[SELECT_BUCKETS] = {0};
    int64_t total = bands_histogram(candidates, by_mass, amounts);
    int64_t goal = by_mass ? top_p_goal(candidates->row, total) : min_i64(total, candidates->row.settings->top_k);
    int band = goal_locate(amounts, &goal);
    KeyInterval interval = key_interval(0, LAST_SORT_KEY, SELECT_BUCKETS);
    int at = 0;
    do {
        sort_keys_histogram(candidates, by_mass, band, interval, buckets);
        for (at = 0; buckets[at].amount < goal; at++)
            goal -= buckets[at].amount;
        interval = key_interval_refine(interval, at, SELECT_BUCKETS);
    } while (buckets[at].count > 1);
    candidates->cutoff = buckets[at].sort_key;
    candidates->cutoff_logit = sort_key_logit(candidates->cutoff);
}

/* Sums the masses of runs of ids, and then walks through the one run that holds the sample. */
static int32_t candidates_sample(const Candidates *candidates)
{
    const Candidates own = *candidates;
    SampleRow row = own.row;
    int32_t run = (int32_t)round_up(ceil_div(row.vocab_size, SELECT_BUCKETS), 8 * LANES);
    int64_t sums[SELECT_BUCKETS] = {0};
    int64_t total = 0;
    for (int32_t first = 0; first < row.vocab_size; first += run) {
        Longs sum = {0};
        for (int32_t id = first; id < first + run && id < row.vocab_size; id += LANES) {
            Vector logits = allowed_load(row, id);
            Mask kept = candidates_kept(&own, logits, id);
            if (!mask_any(kept))
                continue;
            Amounts masses = vector_masses(&own.mass_scale, logits, kept);
            sum += masses.halves[0] + masses.halves[1];
        }
        for (int lane = 0; lane < LANES / 2; lane++)
            sums[first / run] += (int64_t)sum[lane];
        total += sums[first / run];
    }
    int64_t goal = sample_goal(row, total);
    int32_t id = goal_locate(sums, &goal) * run - 1;
    while (goal > 0) {
        id++;
        float logit = row_allowed_logit(row, id);
        goal -= token_sort_key(logit, id) <= own.cutoff ? logit_mass(own.mass_scale, logit) : 0;
    }
    return id;
}

static int32_t token_sample(const Backend *backend, SampleRow row)
{
    float largest = largest_find(row);
    if (!isfinite(largest))
        return NO_TOKEN;
    if (!(row.settings->temperature > 0.0))
        return logit_find(row, largest);
    Candidates candidates = {
        .row = row,
        .mass_scale = mass_scale_create(row, largest),
        .cutoff = last_finite_sort_key(),
        .cutoff_logit = -FLT_MAX,
    };
    Bucket *buckets = (Bucket *)thread_scratch(backend);
    if (row_has_top_k(row))
        candidates_truncate(&candidates, false, buckets);
    if (row_has_top_p(row))
        candidates_truncate(&candidates, true, buckets);
    return candidates_sample(&candidates);
}

/* Returns the softmax's divisor, summed in the order of softmax_sums. */
static float tree_sum_exponentials(const PartitionedAxis *vocab, Range tree, const float *logits, float largest)
{
    if (tree.count > 1)
        return tree_sum_exponentials(vocab, tree_left(tree), logits, largest) +
               tree_sum_exponentials(vocab, tree_right(tree), logits, largest);
    Range run = partitioned_axis_leaf(vocab, 0, tree.first);
    Vector lanes[SUM_VECTORS] = {0};
    for (int64_t j = run.first; j < range_end(run); j += SUM_LANES) {
        UNROLLED
        for (int64_t i = 0; i < SUM_VECTORS; i++)
            if (j + i * LANES < range_end(run))
                lanes[i] += vector_exp(logits_load(logits + j + i * LANES, range_end(run) - j - i * LANES) - largest);
    }
    return lane_sum_total(lanes_spill(lanes));
}

/* Finds the likeliest tokens by insertion, since few are kept. It leaves their logits in the `logprob` members. */
static void top_find(SampleRow row, TokenLogprob *top, int wanted)
{
    int count = 0;
    for (int32_t first = 0; wanted && first < row.vocab_size; first += LANES) {
        if (count == wanted && !mask_any(allowed_load(row, first) > top[wanted - 1].logprob))
            continue;
        for (int32_t id = first; id < first + LANES && id < row.vocab_size; id++) {
            if (count == wanted && row.logits[id] <= top[wanted - 1].logprob)
                continue;
            if (count < wanted)
                count++;
            int at = count - 1;
            for (; at > 0 && row.logits[id] > top[at - 1].logprob; at--)
                top[at] = top[at - 1];
            top[at] = (TokenLogprob){id, row.logits[id]};
        }
    }
}

/* Returns the token with its log-probability, and writes the row's top log-probabilities. */
static TokenLogprob token_logprobs(const SampleArgs *args, int64_t index, int32_t id)
{
    SampleRow row = sample_row_at(args, index);
    row.mask = NULL;
    float largest = largest_find(row);
    if (!isfinite(largest))
        return token_without_logprob(NO_TOKEN);
    PartitionedAxis vocab = sample_vocab_axis(args);
    float log_sum = (float)portable_log(tree_sum_exponentials(&vocab, vocab.leaves.owned, row.logits, largest));
    TokenLogprob top[MAX_TOP_LOGPROBS] = {0};
    top_find(row, top, row.settings->top_logprobs);
    for (int i = 0; i < row.settings->top_logprobs; i++)
        token_logprob_row(args->top_logprobs, index)[i] = (TokenLogprob){top[i].id, top[i].logprob - largest - log_sum};
    return (TokenLogprob){id, row.logits[id] - largest - log_sum};
}

void VECTOR_NAME(sample)(Backend *backend, const SampleArgs *args)
{
#pragma omp parallel for schedule(dynamic) num_threads(backend->threads) if (args->logits.rows > 1)
    for (int64_t i = 0; i < args->logits.rows; i++) {
        SampleRow row = sample_row_at(args, i);
        int32_t id = row.settings->forced_token;
        if (id == NO_TOKEN) {
            row_adjust(row);
            id = token_sample(backend, row);
            row_restore(row);
        }
        bool wants_logprobs = id != NO_TOKEN && row.settings->wants_logprobs;
        *token_logprob_row(args->tokens, i) = wants_logprobs ? token_logprobs(args, i, id) : token_without_logprob(id);
    }
}
