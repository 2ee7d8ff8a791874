/* Sampling in one launch, with a thread block for each row. A greedy row takes one pass over its logits, and plain
 * sampling two. Top-k or top-p takes two more: a histogram of the bands (see kernels/common/sampling.h), and a pass
 * that lists the tokens up to the cutoff's band in shared memory. The rest of the radix select, any second cutoff
 * and the sampling then run on that list. If those tokens are too many it lists that band alone, and if even that is
 * too large, each further digit takes a pass. */
#include "kernels/cuda/common/leaf_tree.cuh"

constexpr int MAX_THREADS_PER_ROW = 1024;
constexpr int LISTED_TOKENS = 2048;
constexpr int QUAD = 4;

struct Token {
    float logit;
    int32_t id;
};

/* An *amount* is a mass or a count. It lies in two words, since shared memory adds 32 bits in one step but 64 only
 * in a loop. */
struct Histogram {
    uint32_t counts[SELECT_BUCKETS], lows[SELECT_BUCKETS], highs[SELECT_BUCKETS];
};

struct BucketSum {
    int32_t count;
    int64_t amount;
};

/* This is the bucket at which a histogram's amounts reach a goal. */
struct GoalBucket {
    int bucket;
    int32_t count, count_before;
    int64_t goal; /* less the amounts before it */
};

struct SampleShared {
    Histogram histogram;
    Token list[LISTED_TOKENS];
    uint32_t list_length;
    GoalBucket located;
    int64_t cutoff;
    int64_t warp_sort_keys[WARP];
    BucketSum warp_sums[WARP];
    float leaf_sums[MAX_LEAVES];
    int64_t top_sort_keys[MAX_TOP_LOGPROBS];
    uint32_t top_length;
};

/* These are the tokens of a row that may still be sampled. */
struct Candidates {
    SampleRow row;
    int threads;
    float largest;
    int64_t cutoff;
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
    int thread = thread_id_unhoisted();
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
        if (token_sort_key(logit, id) <= candidates.cutoff)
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

/* Returns the sort key of the likeliest allowed token, or -1 if the row is invalid. */
static DEVICE int64_t best_find(SampleRow row, int threads)
{
    Token best = {-INFINITY, 0};
    bool valid = true;
    logits_visit(row.logits, 0, row.vocab_size, threads, [&](float logit, int id) {
        valid &= logit < INFINITY;
        logit = logit_if_allowed(row.mask, logit, id);
        if (logit > best.logit || (logit == best.logit && id < best.id))
            best = {logit, id};
    });
    int64_t sort_key = valid ? token_sort_key(best.logit, best.id) : -1;
    UNROLLED
    for (int half = WARP / 2; half > 0; half /= 2)
        sort_key = min_i64(sort_key, warp_shuffle_xor(sort_key, half));
    SampleShared &shared = sample_shared();
    block_sync();
    if (lane_index() == 0)
        shared.warp_sort_keys[warp_index()] = sort_key;
    block_sync();
    ROLLED
    for (int warp = 0; warp < threads / WARP; warp++)
        sort_key = min_i64(sort_key, shared.warp_sort_keys[warp]);
    return sort_key >= 0 && sort_key_logit(sort_key) > -INFINITY ? sort_key : -1;
}

/* A thread gathers what it has for one bucket until another comes, so that tokens which are all alike do not queue for
 * one counter. */
struct HistogramWriter {
    int bucket = 0;
    BucketSum gathered = {};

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

static DEVICE HistogramWriter histogram_begin(int threads)
{
    Histogram &histogram = sample_shared().histogram;
    block_sync();
    ROLLED
    for (int i = (int)threadIdx.x; i < SELECT_BUCKETS; i += threads)
        histogram.counts[i] = histogram.lows[i] = histogram.highs[i] = 0;
    block_sync();
    return {};
}

static DEVICE BucketSum bucket_sum_add(BucketSum a, BucketSum b)
{
    return {a.count + b.count, a.amount + b.amount};
}

static DEVICE BucketSum bucket_sum_at(int bucket)
{
    const Histogram &histogram = sample_shared().histogram;
    return {(int32_t)histogram.counts[bucket], (int64_t)histogram.highs[bucket] << 32 | histogram.lows[bucket]};
}

/* Ends a histogram, and finds in it the goal that goal_of(total) gives. The threads are a power of two. */
template <typename GoalOf> DEVICE GoalBucket histogram_locate(HistogramWriter writer, int threads, GoalOf goal_of)
{
    SampleShared &shared = sample_shared();
    writer.flush();
    block_sync();
    int share = SELECT_BUCKETS / threads;
    int first = (int)threadIdx.x * share;
    BucketSum sum = {};
    ROLLED
    for (int i = first; i < first + share; i++)
        sum = bucket_sum_add(sum, bucket_sum_at(i));
    BucketSum before = {};
    UNROLLED
    for (int bit = 1; bit < WARP; bit *= 2) {
        BucketSum other = {warp_shuffle_xor(sum.count, bit), warp_shuffle_xor(sum.amount, bit)};
        before = lane_index() & bit ? bucket_sum_add(before, other) : before;
        sum = bucket_sum_add(sum, other);
    }
    if (lane_index() == 0)
        shared.warp_sums[warp_index()] = sum;
    block_sync();
    int64_t total = 0;
    ROLLED
    for (int warp = 0; warp < threads / WARP; warp++) {
        total += shared.warp_sums[warp].amount;
        before = warp < warp_index() ? bucket_sum_add(before, shared.warp_sums[warp]) : before;
    }
    int64_t goal = goal_of(total);
    ROLLED
    for (int i = first; i < first + share && before.amount < goal; i++) {
        BucketSum own = bucket_sum_at(i);
        if (before.amount + own.amount >= goal)
            shared.located = {
                .bucket = i, .count = own.count, .count_before = before.count, .goal = goal - before.amount};
        before = bucket_sum_add(before, own);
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
DEVICE void candidates_truncate(Candidates &candidates, AmountOf amount_of, GoalOf goal_of)
{
    int vocab = candidates.row.vocab_size;
    HistogramWriter writer = histogram_begin(candidates.threads);
    candidates_visit(candidates, candidates.listed, 0, vocab,
                     [&](float logit, int) { writer.add(candidates.band_of(logit), amount_of(logit)); });
    GoalBucket located = histogram_locate(writer, candidates.threads, goal_of);
    int band = located.bucket;
    bool band_listed = located.count <= LISTED_TOKENS;
    if (band_listed && !candidates.listed) {
        candidates.listed = located.count_before + located.count <= LISTED_TOKENS;
        bands_list(candidates, candidates.listed ? 0 : band, band);
    }

    /* The loop ends with an interval of sort keys in which the band has one token. */
    KeyInterval interval = key_interval(0, LAST_SORT_KEY, SELECT_BUCKETS);
    while (located.count > 1) {
        writer = histogram_begin(candidates.threads);
        candidates_visit(candidates, band_listed, 0, vocab, [&](float logit, int id) {
            int bucket = key_bucket(interval, token_sort_key(logit, id));
            if (bucket >= 0 && candidates.band_of(logit) == band)
                writer.add(bucket, amount_of(logit));
        });
        located = histogram_locate(writer, candidates.threads, [&](int64_t) { return located.goal; });
        interval = key_interval_refine(interval, located.bucket, SELECT_BUCKETS);
    }
    SampleShared &shared = sample_shared();
    candidates_visit(candidates, band_listed, 0, vocab, [&](float logit, int id) {
        if (key_bucket(interval, token_sort_key(logit, id)) >= 0 && candidates.band_of(logit) == band)
            shared.cutoff = token_sort_key(logit, id);
    });
    block_sync();
    candidates.cutoff = shared.cutoff;
}

static DEVICE void candidates_keep_top(Candidates &candidates, int count)
{
    candidates_truncate(
        candidates, [](float) { return (int64_t)1; }, [&](int64_t total) { return min_i64(total, count); });
}

/* Samples by another radix select, over the ids. Over the whole row a bucket is about a warp's run, so a thread
 * seldom changes its bucket. */
static DEVICE int32_t candidates_sample(const Candidates &candidates, MassScale mass_scale)
{
    int vocab = candidates.row.vocab_size;
    KeyInterval interval =
        key_interval(0, vocab - 1, candidates.listed || vocab <= SELECT_BUCKETS ? SELECT_BUCKETS : WARP);
    for (int64_t goal = 0; interval.first < interval.last;) {
        int first = (int)interval.first;
        int end = (int)interval.last + 1;
        HistogramWriter writer = histogram_begin(candidates.threads);
        candidates_visit(candidates, candidates.listed, first, end, [&](float logit, int id) {
            if (id >= first && id < end)
                writer.add((id - first) >> interval.shift, logit_mass(mass_scale, logit));
        });
        GoalBucket located = histogram_locate(writer, candidates.threads, [&](int64_t total) {
            return goal ? goal : sample_goal(candidates.row, total);
        });
        goal = located.goal;
        interval = key_interval_refine(interval, located.bucket, SELECT_BUCKETS);
    }
    return (int32_t)interval.first;
}

static DEVICE int32_t token_sample(SampleRow row, int threads, int64_t best)
{
    if (!(row.settings->temperature > 0.0))
        return sort_key_id(best);
    Candidates candidates = {
        .row = row, .threads = threads, .largest = sort_key_logit(best), .cutoff = last_finite_sort_key()};
    if (row_has_top_k(row))
        candidates_keep_top(candidates, (int)row.settings->top_k);
    MassScale mass_scale = mass_scale_create(row, candidates.largest);
    if (row_has_top_p(row))
        candidates_truncate(
            candidates, [&](float logit) { return logit_mass(mass_scale, logit); },
            [&](int64_t total) { return top_p_goal(row, total); });
    return candidates_sample(candidates, mass_scale);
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

/* Returns the logarithm of the softmax's divisor, summed in the order of softmax_sums with a warp for each leaf. A
 * lane's sum is one chain, so it loads far ahead. */
static DEVICE float log_sum_find(const float *logits, const LeafRuns &runs, int threads, float largest)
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
        sum = warp_reduce_sum(sum);
        if (lane_index() == 0)
            shared.leaf_sums[leaf] = sum;
    }
    block_sync();
    return (float)portable_log(
        leaf_tree_reduce(runs.tree, REDUCE_SUM, [&](int leaf) { return shared.leaf_sums[leaf]; }));
}

/* Each of the first threads takes one of the likeliest tokens, and finds its place by counting those ahead of it. */
static DEVICE void top_logprobs_write(SampleRow row, int threads, float largest, float log_sum, TokenLogprob *top)
{
    SampleShared &shared = sample_shared();
    int wanted = row.settings->top_logprobs;
    Candidates candidates = {.row = row, .threads = threads, .largest = largest, .cutoff = LAST_SORT_KEY};
    if (threadIdx.x == 0)
        shared.top_length = 0;
    candidates_keep_top(candidates, wanted);
    candidates_visit(candidates, candidates.listed, 0, row.vocab_size, [&](float logit, int id) {
        shared.top_sort_keys[shared_atomic_add(&shared.top_length, 1u)] = token_sort_key(logit, id);
    });
    block_sync();
    if ((int)threadIdx.x >= wanted)
        return;
    int64_t sort_key = shared.top_sort_keys[threadIdx.x];
    int position = 0;
    ROLLED
    for (int i = 0; i < wanted; i++)
        position += shared.top_sort_keys[i] < sort_key;
    global_store(top + position,
                 TokenLogprob{sort_key_id(sort_key), load_one(row.logits + sort_key_id(sort_key)) - largest - log_sum});
}

static KERNEL(MAX_THREADS_PER_ROW, 1) sample_kernel(BY_VALUE SampleArgs args, BY_VALUE LeafRuns runs, int threads)
{
    SampleRow row = sample_row_at(&args, blockIdx.x);
    int32_t id = global_load(&row.settings->forced_token);
    int64_t best = -1;
    if (id == NO_TOKEN) {
        adjustments_apply(row, threads);
        best = best_find(row, threads);
        id = best < 0 ? NO_TOKEN : token_sample(row, threads, best);
        adjustments_undo(row, threads);
    }
    TokenLogprob token = token_without_logprob(id);
    if (id != NO_TOKEN && row.settings->wants_logprobs) {
        bool best_is_the_models = best >= 0 && !row.mask && !row.settings->adjustment_count;
        row.mask = nullptr;
        best = best_is_the_models ? best : best_find(row, threads);
        token = token_without_logprob(NO_TOKEN);
        if (best >= 0) {
            float largest = sort_key_logit(best);
            float log_sum = log_sum_find(row.logits, runs, threads, largest);
            token = {id, load_one(row.logits + id) - largest - log_sum};
            if (row.settings->top_logprobs)
                top_logprobs_write(row, threads, largest, log_sum, token_logprob_row(args.top_logprobs, blockIdx.x));
        }
    }
    if (threadIdx.x == 0)
        global_store(token_logprob_row(args.tokens, blockIdx.x), token);
}

void cuda_sample(Backend *backend, const SampleArgs *args)
{
    int threads = WARP;
    while (threads < MAX_THREADS_PER_ROW && threads * 4 * QUAD < args->logits.columns)
        threads *= 2;
    LAUNCH(backend, sample_kernel,
           Launch{.blocks = args->logits.rows, .grid_y = 1, .threads = threads, .shared_bytes = sizeof(SampleShared)},
           *args, leaf_runs_create(sample_vocab_axis(args)), threads);
}
