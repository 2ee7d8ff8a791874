/* One launch, with a block for each row. A greedy row takes one pass over its logits, and a plain draw two. A cut takes
 * two more: a histogram of the bands, and a pass that lists the tokens up to the cut's band in shared memory, where the
 * rest of the select, any second cut and the draw then run. If those tokens are too many it lists that band alone, and
 * if even that is too large, each further digit takes a pass. */
#include "kernels/cuda/tree.cuh"

#include "kernels/common/sampling.h"

constexpr int MAX_THREADS_FOR_A_ROW = 1024;
constexpr int LISTED_TOKENS = 2048;
constexpr int QUAD = 4;

struct Token {
    float logit;
    int32_t id;
};

/* An amount lies in two words, since shared memory adds 32 bits in one step but 64 only in a loop. */
struct Histogram {
    uint32_t counts[SELECT_BUCKETS], lows[SELECT_BUCKETS], highs[SELECT_BUCKETS];
};

struct Tally {
    int32_t count;
    int64_t amount;
};

/* The bucket at which a histogram's amounts reach a goal. */
struct Located {
    int bucket;
    int32_t count, count_before;
    int64_t goal; /* less the amounts before it */
};

struct SampleShared {
    Histogram histogram;
    Token list[LISTED_TOKENS];
    uint32_t list_length;
    Located located;
    int64_t cut;
    int64_t warp_ranks[WARP];
    Tally warp_tallies[WARP];
    float leaf_sums[MAX_LEAVES];
    int64_t top_ranks[MAX_TOP_LOGPROBS];
    uint32_t top_length;
};

/* The tokens of a row that are still in the draw. */
struct Candidates {
    SampleRow row;
    int threads;
    float largest;
    int64_t cut;
    bool listed = false; /* all of them are in the list */

    DEVICE int band_of(float logit) const
    {
        return logit_band(logit, largest);
    }
};

static DEVICE SampleShared &sample_shared()
{
    return shared_memory<SampleShared>();
}

/* Calls visit(logit, id) for the ids from `first` up to `end`, whatever the mask says. Each warp takes one run of them,
 * in loads of 16 bytes wherever the row starts. */
template <typename Visit> DEVICE void logits_visit(const float *logits, int first, int end, int threads, Visit visit)
{
    int thread = thread_number_afresh();
    int head = (int)min_i64(end - first, (int)((0 - (uintptr_t)(logits + first) / sizeof(float)) % QUAD));
    int quads = (end - first - head) / QUAD;
    if (thread < end - first - quads * QUAD) {
        int id = first + thread + (thread < head ? 0 : quads * QUAD);
        visit(load_one(logits + id), id);
    }
    int run = (quads + threads - 1) / threads * WARP * QUAD;
    int id = first + head + thread / WARP * run;
    int stop = (int)min_i64(id + run, first + head + quads * QUAD);
    id += thread % WARP * QUAD;
    if (id >= stop)
        return;
    /* Two loads are under way while a third is worked on. */
    Floats<QUAD> next = load<QUAD>(logits + id);
    Floats<QUAD> later = id + WARP * QUAD < stop ? load<QUAD>(logits + id + WARP * QUAD) : next;
    ROLLED
    for (; id < stop; id += WARP * QUAD) {
        Floats<QUAD> values = next;
        next = later;
        if (id + 2 * WARP * QUAD < stop)
            later = load<QUAD>(logits + id + 2 * WARP * QUAD);
        FOR_EACH (i, QUAD)
            visit(values.at[i], id + i);
    }
}

static DEVICE float logit_if_allowed(const uint32_t *mask, float logit, int id)
{
    return !mask || mask_word_allows(global_load(mask + (uint32_t)id / MASK_WORD_BITS), id) ? logit : -INFINITY;
}

/* Visits the candidates in the list, or else those of the row from `first` up to `end`. */
template <typename Visit>
DEVICE void candidates_visit(const Candidates &candidates, bool from_list, int first, int end, Visit visit)
{
    auto visit_kept = [&](float logit, int id) {
        if (token_rank(logit, id) <= candidates.cut)
            visit(logit, id);
    };
    if (from_list) {
        const SampleShared &shared = sample_shared();
        ROLLED
        for (int i = (int)threadIdx.x; i < (int)shared.list_length; i += candidates.threads)
            visit_kept(shared.list[i].logit, shared.list[i].id);
    } else {
        logits_visit(candidates.row.logits, first, end, candidates.threads,
                     [&](float logit, int id) { visit_kept(logit_if_allowed(candidates.row.mask, logit, id), id); });
    }
}

/* The rank of the likeliest allowed token, or -1 if the row is unsound. */
static DEVICE int64_t best_find(SampleRow row, int threads)
{
    Token best = {-INFINITY, 0};
    bool sound = true;
    logits_visit(row.logits, 0, row.vocab_size, threads, [&](float logit, int id) {
        sound &= logit < INFINITY;
        logit = logit_if_allowed(row.mask, logit, id);
        if (logit > best.logit || (logit == best.logit && id < best.id))
            best = {logit, id};
    });
    int64_t rank = sound ? token_rank(best.logit, best.id) : -1;
    UNROLLED
    for (int half = WARP / 2; half > 0; half /= 2)
        rank = min_i64(rank, warp_swap(rank, half));
    SampleShared &shared = sample_shared();
    block_sync();
    if (lane_index() == 0)
        shared.warp_ranks[warp_index()] = rank;
    block_sync();
    ROLLED
    for (int warp = 0; warp < threads / WARP; warp++)
        rank = min_i64(rank, shared.warp_ranks[warp]);
    return rank >= 0 && rank_logit(rank) > -INFINITY ? rank : -1;
}

/* A thread gathers what it has for one bucket until another comes, so that tokens which are all alike do not queue for
 * one counter. */
struct Tallier {
    int bucket = 0;
    Tally gathered = {};

    DEVICE void flush()
    {
        if (!gathered.count)
            return;
        Histogram &histogram = sample_shared().histogram;
        shared_atomic_add(&histogram.counts[bucket], (uint32_t)gathered.count);
        uint32_t low = (uint32_t)gathered.amount;
        bool carries = shared_atomic_add(&histogram.lows[bucket], low) + low < low;
        uint32_t high = (uint32_t)(gathered.amount >> 32) + carries;
        if (high)
            shared_atomic_add(&histogram.highs[bucket], high);
        gathered = {};
    }

    DEVICE void add(int to, int64_t amount)
    {
        if (to != bucket)
            flush();
        bucket = to;
        gathered = {gathered.count + 1, gathered.amount + amount};
    }
};

static DEVICE Tallier histogram_begin(int threads)
{
    Histogram &histogram = sample_shared().histogram;
    block_sync();
    ROLLED
    for (int i = (int)threadIdx.x; i < SELECT_BUCKETS; i += threads)
        histogram.counts[i] = histogram.lows[i] = histogram.highs[i] = 0;
    block_sync();
    return {};
}

static DEVICE Tally tally_add(Tally a, Tally b)
{
    return {a.count + b.count, a.amount + b.amount};
}

static DEVICE Tally bucket_tally(int bucket)
{
    const Histogram &histogram = sample_shared().histogram;
    return {(int32_t)histogram.counts[bucket], (int64_t)histogram.highs[bucket] << 32 | histogram.lows[bucket]};
}

/* Ends a histogram, and finds in it the goal that goal_of(total) gives. The threads are a power of two. */
template <typename GoalOf> DEVICE Located histogram_locate(Tallier tallier, int threads, GoalOf goal_of)
{
    SampleShared &shared = sample_shared();
    tallier.flush();
    block_sync();
    int share = SELECT_BUCKETS / threads;
    int first = (int)threadIdx.x * share;
    Tally sum = {};
    ROLLED
    for (int i = first; i < first + share; i++)
        sum = tally_add(sum, bucket_tally(i));
    Tally before = {};
    UNROLLED
    for (int bit = 1; bit < WARP; bit *= 2) {
        Tally other = {warp_swap(sum.count, bit), warp_swap(sum.amount, bit)};
        before = lane_index() & bit ? tally_add(before, other) : before;
        sum = tally_add(sum, other);
    }
    if (lane_index() == 0)
        shared.warp_tallies[warp_index()] = sum;
    block_sync();
    int64_t total = 0;
    ROLLED
    for (int warp = 0; warp < threads / WARP; warp++) {
        total += shared.warp_tallies[warp].amount;
        before = warp < warp_index() ? tally_add(before, shared.warp_tallies[warp]) : before;
    }
    int64_t goal = goal_of(total);
    ROLLED
    for (int i = first; i < first + share && before.amount < goal; i++) {
        Tally own = bucket_tally(i);
        if (before.amount + own.amount >= goal)
            shared.located = {
                .bucket = i, .count = own.count, .count_before = before.count, .goal = goal - before.amount};
        before = tally_add(before, own);
    }
    block_sync();
    return shared.located;
}

/* Lists the candidates of some bands, in any order. They must fit. */
static DEVICE void bands_list(const Candidates &candidates, int first, int last)
{
    SampleShared &shared = sample_shared();
    if (threadIdx.x == 0)
        shared.list_length = 0;
    block_sync();
    candidates_visit(candidates, false, 0, candidates.row.vocab_size, [&](float logit, int id) {
        if (candidates.band_of(logit) >= first && candidates.band_of(logit) <= last)
            shared.list[shared_atomic_add(&shared.list_length, 1u)] = {logit, id};
    });
    block_sync();
}

/* Keeps the fewest candidates whose amounts, which amount_of(logit) gives, reach goal_of(their total). */
template <typename AmountOf, typename GoalOf>
DEVICE void candidates_cut(Candidates &candidates, AmountOf amount_of, GoalOf goal_of)
{
    int vocabulary = candidates.row.vocab_size;
    Tallier tallier = histogram_begin(candidates.threads);
    candidates_visit(candidates, candidates.listed, 0, vocabulary,
                     [&](float logit, int) { tallier.add(candidates.band_of(logit), amount_of(logit)); });
    Located located = histogram_locate(tallier, candidates.threads, goal_of);
    int band = located.bucket;
    bool band_listed = located.count <= LISTED_TOKENS;
    if (band_listed && !candidates.listed) {
        candidates.listed = located.count_before + located.count <= LISTED_TOKENS;
        bands_list(candidates, candidates.listed ? 0 : band, band);
    }

    /* It ends with a span of ranks in which the band has one token. */
    KeySpan span = key_span(0, LAST_RANK, SELECT_BUCKETS);
    while (located.count > 1) {
        tallier = histogram_begin(candidates.threads);
        candidates_visit(candidates, band_listed, 0, vocabulary, [&](float logit, int id) {
            int bucket = key_bucket(span, token_rank(logit, id));
            if (bucket >= 0 && candidates.band_of(logit) == band)
                tallier.add(bucket, amount_of(logit));
        });
        located = histogram_locate(tallier, candidates.threads, [&](int64_t) { return located.goal; });
        span = key_span_narrow(span, located.bucket, SELECT_BUCKETS);
    }
    SampleShared &shared = sample_shared();
    candidates_visit(candidates, band_listed, 0, vocabulary, [&](float logit, int id) {
        if (key_bucket(span, token_rank(logit, id)) >= 0 && candidates.band_of(logit) == band)
            shared.cut = token_rank(logit, id);
    });
    block_sync();
    candidates.cut = shared.cut;
}

static DEVICE void candidates_keep_top(Candidates &candidates, int count)
{
    candidates_cut(
        candidates, [](float) { return (int64_t)1; }, [&](int64_t total) { return min_i64(total, count); });
}

/* A select again, by id. Over the whole row a bucket is about a warp's run, so a thread seldom changes its bucket. */
static DEVICE int32_t candidates_draw(const Candidates &candidates, Tempering tempering)
{
    int vocabulary = candidates.row.vocab_size;
    KeySpan span =
        key_span(0, vocabulary - 1, candidates.listed || vocabulary <= SELECT_BUCKETS ? SELECT_BUCKETS : WARP);
    for (int64_t goal = 0; span.first < span.last;) {
        int first = (int)span.first;
        int end = (int)span.last + 1;
        Tallier tallier = histogram_begin(candidates.threads);
        candidates_visit(candidates, candidates.listed, first, end, [&](float logit, int id) {
            if (id >= first && id < end)
                tallier.add((id - first) >> span.shift, logit_mass(tempering, logit));
        });
        Located located = histogram_locate(
            tallier, candidates.threads, [&](int64_t total) { return goal ? goal : draw_goal(candidates.row, total); });
        goal = located.goal;
        span = key_span_narrow(span, located.bucket, SELECT_BUCKETS);
    }
    return (int32_t)span.first;
}

static DEVICE int32_t token_draw(SampleRow row, int threads, int64_t best)
{
    if (!(row.settings->temperature > 0.0))
        return rank_id(best);
    Candidates candidates = {.row = row, .threads = threads, .largest = rank_logit(best), .cut = last_finite_rank()};
    if (row_has_top_k(row))
        candidates_keep_top(candidates, (int)row.settings->top_k);
    Tempering tempering = tempering_of(row, candidates.largest);
    if (row_has_top_p(row))
        candidates_cut(
            candidates, [&](float logit) { return logit_mass(tempering, logit); },
            [&](int64_t total) { return top_p_goal(row, total); });
    return candidates_draw(candidates, tempering);
}

static DEVICE void adjustments_apply(SampleRow row, int threads)
{
    ROLLED
    for (int i = (int)threadIdx.x; i < row.settings->adjustment_count; i += threads) {
        LogitAdjustment adjustment = global_load(row.adjustments + i);
        adjustment.logit = load_one(row.logits + adjustment.id);
        store_one(&row.adjustments[i].logit, adjustment.logit);
        store_one(row.logits + adjustment.id, logit_adjust(row.settings, adjustment));
    }
    block_sync();
}

static DEVICE void adjustments_undo(SampleRow row, int threads)
{
    block_sync();
    ROLLED
    for (int i = (int)threadIdx.x; i < row.settings->adjustment_count; i += threads) {
        LogitAdjustment adjustment = global_load(row.adjustments + i);
        store_one(row.logits + adjustment.id, adjustment.logit);
    }
    block_sync();
}

/* In the order of softmax_sums, with a warp for each leaf. A lane's sum is one chain, so it loads far ahead. */
static DEVICE float log_sum_find(const float *logits, const Runs &runs, int threads, float largest)
{
    constexpr int AHEAD = 16;
    SampleShared &shared = sample_shared();
    ROLLED
    for (int leaf = warp_index(); leaf < runs.tree.leaves; leaf += threads / WARP) {
        int end = runs.bounds[0][leaf + 1];
        float sum = 0.0f;
        ROLLED
        for (int id = runs.bounds[0][leaf] + lane_index(); id < end; id += AHEAD * WARP) {
            float values[AHEAD];
            FOR_EACH (i, AHEAD)
                values[i] = id + i * WARP < end ? load_one(logits + id + i * WARP) : -INFINITY;
            FOR_EACH (i, AHEAD)
                sum += portable_expf(values[i] - largest);
        }
        sum = lanes_sum(sum);
        if (lane_index() == 0)
            shared.leaf_sums[leaf] = sum;
    }
    block_sync();
    return (float)portable_log(tree_combine(runs.tree, REDUCE_SUM, [&](int leaf) { return shared.leaf_sums[leaf]; }));
}

/* Each of the first threads takes one of the likeliest tokens, and finds its place by counting those ahead of it. */
static DEVICE void top_score(SampleRow row, int threads, float largest, float log_sum, TokenLogprob *top)
{
    SampleShared &shared = sample_shared();
    int wanted = row.settings->top_logprobs;
    Candidates candidates = {.row = row, .threads = threads, .largest = largest, .cut = LAST_RANK};
    if (threadIdx.x == 0)
        shared.top_length = 0;
    candidates_keep_top(candidates, wanted);
    candidates_visit(candidates, candidates.listed, 0, row.vocab_size, [&](float logit, int id) {
        shared.top_ranks[shared_atomic_add(&shared.top_length, 1u)] = token_rank(logit, id);
    });
    block_sync();
    if ((int)threadIdx.x >= wanted)
        return;
    int64_t rank = shared.top_ranks[threadIdx.x];
    int place = 0;
    ROLLED
    for (int i = 0; i < wanted; i++)
        place += shared.top_ranks[i] < rank;
    global_store(top + place, TokenLogprob{rank_id(rank), load_one(row.logits + rank_id(rank)) - largest - log_sum});
}

static KERNEL(MAX_THREADS_FOR_A_ROW, 1) rows_sample(BY_VALUE SampleArgs args, BY_VALUE Runs runs, int threads)
{
    SampleRow row = sample_row_at(&args, blockIdx.x);
    int32_t id = global_load(&row.settings->forced_token);
    int64_t best = -1;
    if (id == NO_TOKEN) {
        adjustments_apply(row, threads);
        best = best_find(row, threads);
        id = best < 0 ? NO_TOKEN : token_draw(row, threads, best);
        adjustments_undo(row, threads);
    }
    TokenLogprob token = token_unscored(id);
    if (id != NO_TOKEN && row.settings->wants_logprobs) {
        bool best_is_the_models = best >= 0 && !row.mask && !row.settings->adjustment_count;
        row.mask = nullptr;
        best = best_is_the_models ? best : best_find(row, threads);
        token = token_unscored(NO_TOKEN);
        if (best >= 0) {
            float largest = rank_logit(best);
            float log_sum = log_sum_find(row.logits, runs, threads, largest);
            token = {id, load_one(row.logits + id) - largest - log_sum};
            if (row.settings->top_logprobs)
                top_score(row, threads, largest, log_sum, scored_row(args.top_logprobs, blockIdx.x));
        }
    }
    if (threadIdx.x == 0)
        global_store(scored_row(args.tokens, blockIdx.x), token);
}

void cuda_sample(Backend *backend, const SampleArgs *args)
{
    int threads = WARP;
    while (threads < MAX_THREADS_FOR_A_ROW && threads * 4 * QUAD < args->logits.columns)
        threads *= 2;
    LAUNCH(backend, rows_sample,
           Launch{.blocks = args->logits.rows, .layers = 1, .threads = threads, .shared_bytes = sizeof(SampleShared)},
           *args, runs_of(sample_vocabulary(args)), threads);
}
