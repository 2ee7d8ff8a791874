/* Routing by prefix and load, the moving of sequences that find no room, and the calls that go to every scheduler. */
#include "models/inference/engine/load_balancer.h"

/* A request goes where it costs least, in tokens to be computed. */
enum {
    /* Each sequence that a rank has stands for this many, which are the decodes that it still has ahead. */
    SEQUENCE_COST = 128,
    /* A token of the request's own prompt delays it, and takes the experts' time and the KV cache from others too. */
    UNCACHED_TOKEN_COST = 4,
    /* No prefix, however popular, puts a rank ahead of another by more than this part of `max_seqs`. */
    MAX_IMBALANCE_DIVISOR = 8,
};

LoadBalancer load_balancer_create(Pool *pool, SchedulerConfig config, int ranks)
{
    LoadBalancer balancer = {
        .schedulers = POOL_NEW(pool, Scheduler, ranks),
        .ranks = ranks,
        .time_share.interactive_share = config.interactive_share,
        .backlog = pool_alloc(pool, ranks, sizeof *balancer.backlog),
    };
    for (int rank = 0; rank < ranks; rank++)
        balancer.schedulers[rank] = scheduler_create(pool, config);
    return balancer;
}

SchedulerOutput *load_balancer_step_create(Pool *pool, const LoadBalancer *balancer)
{
    SchedulerOutput *step = POOL_NEW(pool, SchedulerOutput, balancer->ranks);
    for (int rank = 0; rank < balancer->ranks; rank++)
        step[rank] = scheduler_output_create(pool, balancer->schedulers[rank].limits);
    return step;
}

/* Each priority class is balanced alone, so that a queue of one cannot crowd the other onto a few ranks. */
static PriorityClassLoad rank_load(const LoadBalancer *balancer, int rank, PriorityClass priority)
{
    return balancer->schedulers[rank].priority.load[priority];
}

static void backlog_count(LoadBalancer *balancer)
{
    for (int rank = 0; rank < balancer->ranks; rank++) {
        int64_t *backlog = balancer->backlog[rank];
        for (int priority = 0; priority < PRIORITY_CLASS_COUNT; priority++)
            backlog[priority] = 0;
        for (const Sequence *sequence = balancer->schedulers[rank].oldest; sequence; sequence = sequence->younger)
            backlog[sequence_priority(sequence)] += sequence_num_new_tokens(sequence);
    }
}

/* Prompts that begin alike may arrive before any has been cached, so the youngest sequence counts as cached. */
static int64_t uncached_tokens(const Scheduler *scheduler, Sequence *sequence)
{
    int64_t cached = sequence_cached_tokens(sequence, &scheduler->block_pool, &scheduler->limits.encoder);
    if (scheduler->youngest)
        cached = max_i64(cached, sequence_shared_tokens(sequence, scheduler->youngest, &scheduler->limits.encoder));
    return sequence->tokens.count - cached;
}

/* Returns the most sequences of a class that a rank may have, and still be given `count` more. */
static int64_t max_present(const LoadBalancer *balancer, PriorityClass priority, int64_t count)
{
    int64_t fewest = INT64_MAX;
    for (int rank = 0; rank < balancer->ranks; rank++)
        fewest = min_i64(fewest, rank_load(balancer, rank, priority).present);
    int64_t max_seqs = balancer->schedulers->limits.max_seqs;
    int64_t balanced = fewest + ceil_div(max_seqs, MAX_IMBALANCE_DIVISOR) - (count - 1);
    return max_i64(fewest, min_i64(balanced, max_seqs - count));
}

/* Returns the rank for `count` sequences of a group, of which this is the first, and adds it to that rank's backlog.
 * Ranks of equal cost take turns, so that even a light load fills all their prefix caches. */
static int sequence_route(LoadBalancer *balancer, Sequence *sequence, int64_t count)
{
    PriorityClass priority = sequence_priority(sequence);
    int64_t limit = max_present(balancer, priority, count);
    int64_t best_cost = INT64_MAX;
    int64_t best_uncached = 0;
    int best = 0;
    for (int i = 0; i < balancer->ranks; i++) {
        int rank = (int)((balancer->routes + i) % balancer->ranks);
        int64_t present = rank_load(balancer, rank, priority).present;
        if (present > limit)
            continue;
        int64_t uncached = uncached_tokens(&balancer->schedulers[rank], sequence);
        int64_t cost = balancer->backlog[rank][priority] + present * SEQUENCE_COST + uncached * UNCACHED_TOKEN_COST;
        if (cost < best_cost) {
            best_cost = cost;
            best_uncached = uncached;
            best = rank;
        }
    }
    balancer->routes++;
    balancer->backlog[best][priority] += best_uncached;
    return best;
}

/* Puts the first `count` requests of a list on one rank, and returns the rest. */
static EngineRequest *requests_add_together(LoadBalancer *balancer, EngineRequest *request, int64_t count)
{
    int rank = 0;
    for (int64_t i = 0; i < count; i++, request = request->next) {
        Sequence *sequence = sequence_create(request, balancer->schedulers->limits);
        sequence->arrival = balancer->arrivals++;
        if (i == 0 && balancer->ranks > 1)
            rank = sequence_route(balancer, sequence, count);
        scheduler_add(&balancer->schedulers[rank], sequence);
    }
    return request;
}

static bool is_last_of_group(const EngineRequest *request)
{
    return !request->next || !requests_share_prompt(request, request->next);
}

void load_balancer_add(LoadBalancer *balancer, EngineRequest *requests)
{
    if (requests && balancer->ranks > 1)
        backlog_count(balancer);
    int64_t groups = 1;
    for (const EngineRequest *request = requests; request && request->next; request = request->next)
        groups += is_last_of_group(request);
    while (requests) {
        int64_t size = 1;
        for (const EngineRequest *request = requests; !is_last_of_group(request); request = request->next)
            size++;
        int64_t parts = load_balancer_group_parts(balancer->ranks, groups);
        for (int64_t part = 0; part < parts; part++)
            requests = requests_add_together(balancer, requests, range_split(size, parts, part).count);
    }
}

static bool has_class(const LoadBalancer *balancer, PriorityClass priority)
{
    for (int rank = 0; rank < balancer->ranks; rank++)
        if (rank_load(balancer, rank, priority).present)
            return true;
    return false;
}

bool load_balancer_has_requests(const LoadBalancer *balancer)
{
    return has_class(balancer, PRIORITY_INTERACTIVE) || has_class(balancer, PRIORITY_BACKGROUND);
}

/* Returns the least busy of the ranks that could start a sequence next, or NULL. */
static Scheduler *scheduler_with_room(const LoadBalancer *balancer, const Sequence *sequence)
{
    Scheduler *best = NULL;
    for (int rank = 0; rank < balancer->ranks; rank++) {
        Scheduler *scheduler = &balancer->schedulers[rank];
        PriorityClassLoad load = rank_load(balancer, rank, sequence_priority(sequence));
        bool can_start = load.present == load.running && scheduler_has_room(scheduler, sequence);
        if (can_start && (!best || scheduler->stats.running < best->stats.running))
            best = scheduler;
    }
    return best;
}

/* A waiting sequence holds no KV blocks, so nothing but its place in a queue has to move. */
static void blocked_sequences_move(LoadBalancer *balancer, Scheduler *from, PriorityClass priority)
{
    for (;;) {
        Sequence *sequence = scheduler_first_waiting(from, priority);
        if (!sequence || scheduler_has_room(from, sequence))
            return;
        Scheduler *to = scheduler_with_room(balancer, sequence);
        if (!to)
            return;
        scheduler_remove(from, sequence);
        scheduler_add(to, sequence);
    }
}

bool load_balancer_schedule(LoadBalancer *balancer, SchedulerOutput *step)
{
    bool allows_background =
        time_share_allows_background(&balancer->time_share, has_class(balancer, PRIORITY_INTERACTIVE));
    bool has_tokens = false;
    for (int rank = 0; rank < balancer->ranks; rank++)
        if (scheduler_schedule(&balancer->schedulers[rank], &step[rank], allows_background))
            has_tokens = true;
    for (int rank = 0; balancer->ranks > 1 && rank < balancer->ranks; rank++) {
        blocked_sequences_move(balancer, &balancer->schedulers[rank], PRIORITY_INTERACTIVE);
        blocked_sequences_move(balancer, &balancer->schedulers[rank], PRIORITY_BACKGROUND);
    }
    if (has_tokens)
        balancer->steps++;
    return has_tokens;
}

static bool has_background(const SchedulerOutput *scheduled)
{
    for (int32_t i = 0; i < scheduled->batch.counts->sequences; i++)
        if (sequence_priority(scheduled->chunks[i].sequence) == PRIORITY_BACKGROUND)
            return true;
    return false;
}

void load_balancer_update_from_output(LoadBalancer *balancer, const SchedulerOutput *step, const SamplerOutput *outputs,
                                      double seconds)
{
    bool had_background = false;
    for (int rank = 0; rank < balancer->ranks; rank++) {
        had_background = had_background || has_background(&step[rank]);
        scheduler_update_from_output(&balancer->schedulers[rank], &step[rank], outputs);
        outputs += batch_counts_outputs(*step[rank].batch.counts);
    }
    time_share_charge_step(&balancer->time_share, has_class(balancer, PRIORITY_INTERACTIVE), had_background, seconds);
}

void load_balancer_free_finished(LoadBalancer *balancer)
{
    for (int rank = 0; rank < balancer->ranks; rank++)
        scheduler_free_finished(&balancer->schedulers[rank]);
}

double load_balancer_pause_seconds(const LoadBalancer *balancer)
{
    return time_share_pause_seconds(&balancer->time_share, has_class(balancer, PRIORITY_INTERACTIVE));
}

EngineStats load_balancer_stats(const LoadBalancer *balancer)
{
    EngineStats total = {.steps = balancer->steps};
    for (int rank = 0; rank < balancer->ranks; rank++) {
        const EngineStats *stats = &balancer->schedulers[rank].stats;
        total.running += stats->running;
        total.waiting += stats->waiting;
        total.kv_blocks += stats->kv_blocks;
        total.kv_blocks_in_use += stats->kv_blocks_in_use;
        total.prompt_tokens += stats->prompt_tokens;
        total.cached_tokens += stats->cached_tokens;
        total.generated_tokens += stats->generated_tokens;
        total.preemptions += stats->preemptions;
    }
    return total;
}
