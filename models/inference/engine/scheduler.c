#include "models/inference/engine/scheduler.h"

Scheduler scheduler_create(Pool *pool, BatchLimits room, int64_t pages, int stages)
{
    ASSERT(pages * KV_BLOCK_SIZE >= kv_cache_tokens_for_length(&room.encoder, room.max_model_len));
    return (Scheduler){.block_pool = block_pool_create(pool, pages),
                       .limits = room,
                       .pipeline_stages = stages,
                       .stats.kv_blocks = pages};
}

SchedulerOutput scheduler_output_create(Pool *pool, BatchLimits room)
{
    return (SchedulerOutput){scheduled_batch_create(pool, room), POOL_NEW(pool, ScheduledChunk, room.max_seqs)};
}

static PriorityClassLoad *crowd_of(Scheduler *scheduler, const Sequence *sequence)
{
    return &scheduler->priority.load[sequence_priority(sequence)];
}

void scheduler_add(Scheduler *scheduler, EngineRequest *request)
{
    Sequence *sequence = sequence_create(request, scheduler->limits);
    sequence->older = scheduler->youngest;
    *(scheduler->youngest ? &scheduler->youngest->younger : &scheduler->oldest) = sequence;
    scheduler->youngest = sequence;
    scheduler->stats.waiting++;
    crowd_of(scheduler, sequence)->present++;
}

/* With a change of 1 or -1, while it holds its pages. */
static void running_count(Scheduler *scheduler, const Sequence *sequence, int change)
{
    scheduler->stats.running += change;
    scheduler->stats.waiting -= change;
    crowd_of(scheduler, sequence)->running += change;
    scheduler->priority.background_blocks +=
        sequence_priority(sequence) == PRIORITY_BACKGROUND ? change * sequence->num_blocks : 0;
}

static void sequence_evict(Scheduler *scheduler, Sequence *sequence)
{
    running_count(scheduler, sequence, -1);
    sequence_release_blocks(sequence, &scheduler->block_pool);
}

static bool sequence_admit(Scheduler *scheduler, Sequence *sequence)
{
    if (scheduler->stats.running == scheduler->limits.max_seqs ||
        !sequence_alloc_blocks(sequence, &scheduler->block_pool, &scheduler->limits.encoder))
        return false;
    running_count(scheduler, sequence, 1);
    if (!sequence->started && sequence_priority(sequence) == PRIORITY_INTERACTIVE) {
        sequence->request->num_cached_tokens = sequence->num_computed_tokens;
        scheduler->stats.cached_tokens += sequence->num_computed_tokens;
        scheduler->stats.prompt_tokens +=
            sequence->cross_attention_blocks ? sequence->request->encoder_inputs.items->rows : sequence->tokens.count;
    }
    sequence->started = true;
    return true;
}

static bool steered_exceed(const Scheduler *scheduler, const Sequence *added)
{
    return priority_background_over_quota(&scheduler->priority, added, scheduler->limits.max_seqs,
                                          scheduler->block_pool.count);
}

/* Pre-empts a steered sequence, if they have more than is theirs. */
static bool steered_yield(Scheduler *scheduler)
{
    Sequence *victim = steered_exceed(scheduler, NULL) ? scheduler->youngest : NULL;
    while (victim &&
           (sequence_priority(victim) != PRIORITY_BACKGROUND || !victim->num_blocks || victim->chunks_in_flight))
        victim = victim->older;
    scheduler->stats.preemptions += victim != NULL;
    if (victim)
        sequence_evict(scheduler, victim);
    return victim;
}

/* Finds a page for its next token, at the cost of the youngest that run. False if it has to wait. */
static bool sequence_grow(Scheduler *scheduler, Sequence *sequence)
{
    if (sequence->num_computed_tokens < (sequence->num_blocks - sequence->cross_attention_blocks) * KV_BLOCK_SIZE)
        return true;
    if (!scheduler->block_pool.free_count)
        steered_yield(scheduler);
    for (Sequence *victim = scheduler->youngest; !scheduler->block_pool.free_count; victim = victim->older) {
        if (victim == sequence || victim->chunks_in_flight)
            return false;
        scheduler->stats.preemptions += victim->num_blocks > 0;
        if (victim->num_blocks)
            sequence_evict(scheduler, victim);
    }
    sequence->block_table[sequence->num_blocks++] = block_pool_alloc(&scheduler->block_pool);
    return true;
}

static void dispatch_add(Scheduler *scheduler, SchedulerOutput *dispatch, Sequence *sequence)
{
    int32_t index = dispatch->batch.counts->sequences;
    Range judged;
    if (!sequence_schedule_chunk(sequence, &scheduler->block_pool, &dispatch->batch, &judged))
        return;
    dispatch->chunks[index] = (ScheduledChunk){sequence, judged};
    sequence->chunks_in_flight++;
    crowd_of(scheduler, sequence)->chunks_in_flight++;
}

/* Gives false if some sequence found no page. */
static bool replies_feed(Scheduler *scheduler, SchedulerOutput *dispatch, PriorityClass kind)
{
    const BatchCounts *counts = dispatch->batch.counts;
    int64_t most = counts->sequences + ceil_div(scheduler->priority.load[kind].running, scheduler->pipeline_stages);
    bool all_grew = true;
    for (Sequence *sequence = scheduler->oldest; sequence && counts->sequences < most; sequence = sequence->younger) {
        if (sequence_priority(sequence) != kind || !sequence->num_blocks || sequence->chunks_in_flight ||
            sequence_num_new_tokens(sequence) != 1)
            continue;
        if (sequence_grow(scheduler, sequence))
            dispatch_add(scheduler, dispatch, sequence);
        else
            all_grew = false;
    }
    return all_grew;
}

static bool room_find(Scheduler *scheduler, Sequence *sequence)
{
    if (sequence_priority(sequence) == PRIORITY_BACKGROUND)
        return !steered_exceed(scheduler, sequence) && sequence_admit(scheduler, sequence);
    while (!sequence_admit(scheduler, sequence))
        if (!steered_yield(scheduler))
            return false;
    return true;
}

/* What sequences of one kind may still hold. */
typedef struct {
    int64_t places, pages;
} Leeway;

/* A sequence that finds no room while none of its kind runs has its room kept from younger ones of the other kind, so
 * that neither kind can starve the other. */
static void leeway_reserve(Scheduler *scheduler, const Sequence *other, Leeway *leeway)
{
    int64_t wanted = sequence_blocks_to_start(other);
    if (!other->finished && !crowd_of(scheduler, other)->running &&
        (scheduler->stats.running == scheduler->limits.max_seqs || wanted > scheduler->block_pool.free_count))
        *leeway = (Leeway){min_i64(leeway->places, scheduler->limits.max_seqs - 1),
                           min_i64(leeway->pages, scheduler->block_pool.count - wanted)};
}

/* Starts those that wait, unless `admits` is false, and feeds what is left of prompts. */
static void prompts_feed(Scheduler *scheduler, SchedulerOutput *dispatch, PriorityClass kind, bool admits)
{
    Leeway leeway = {INT64_MAX, INT64_MAX};
    for (Sequence *sequence = scheduler->oldest;
         sequence && dispatch->batch.counts->tokens < scheduler->limits.max_tokens; sequence = sequence->younger) {
        if (sequence_priority(sequence) != kind) {
            leeway_reserve(scheduler, sequence, &leeway);
            continue;
        }
        bool waits = !sequence->num_blocks;
        if (waits && admits && !sequence->finished)
            admits = leeway.places > 0 && leeway.pages >= sequence_blocks_to_start(sequence) &&
                     room_find(scheduler, sequence);
        leeway = (Leeway){leeway.places - (sequence->num_blocks > 0), leeway.pages - sequence->num_blocks};
        if (sequence->num_blocks && (waits || sequence->chunks_in_flight || sequence_num_new_tokens(sequence) > 1) &&
            sequence_num_new_tokens(sequence))
            dispatch_add(scheduler, dispatch, sequence);
    }
}

static void steered_feed(Scheduler *scheduler, SchedulerOutput *dispatch, bool admits)
{
    replies_feed(scheduler, dispatch, PRIORITY_BACKGROUND);
    prompts_feed(scheduler, dispatch, PRIORITY_BACKGROUND, admits);
}

bool scheduler_schedule(Scheduler *scheduler, SchedulerOutput *dispatch)
{
    BatchCounts *counts = dispatch->batch.counts;
    const PriorityClassLoad *crowds = scheduler->priority.load;
    *counts = (BatchCounts){0};
    bool admits = replies_feed(scheduler, dispatch, PRIORITY_INTERACTIVE);
    bool favoured = priority_allows_background(&scheduler->priority);
    if (favoured && crowds[PRIORITY_BACKGROUND].present)
        steered_feed(scheduler, dispatch, admits);
    prompts_feed(scheduler, dispatch, PRIORITY_INTERACTIVE, admits);
    /* The plain ones may have to wait for a steered one to end. */
    if (!favoured && !crowds[PRIORITY_INTERACTIVE].chunks_in_flight)
        steered_feed(scheduler, dispatch, admits);
    scheduler->stats.steps += counts->tokens > 0;
    scheduler->stats.kv_blocks_in_use = scheduler->block_pool.count - scheduler->block_pool.free_count;
    return counts->tokens > 0;
}

void scheduler_update_from_output(Scheduler *scheduler, const SchedulerOutput *dispatch, const SamplerOutput *samples,
                                  double seconds)
{
    const BatchCounts *counts = dispatch->batch.counts;
    for (const ScheduledChunk *share = dispatch->chunks; share < dispatch->chunks + counts->sequences; share++) {
        for (int64_t position = share->outputs.first; position < range_end(share->outputs); position++)
            scheduler->stats.generated_tokens += sequence_emit(share->sequence, position, samples++);
        share->sequence->chunks_in_flight--;
        crowd_of(scheduler, share->sequence)->chunks_in_flight--;
    }
    priority_charge_step(&scheduler->priority, counts->helms.steers > 0, seconds);
}

static void sequence_remove(Scheduler *scheduler, Sequence *sequence)
{
    if (sequence->num_blocks)
        sequence_evict(scheduler, sequence);
    scheduler->stats.waiting--;
    crowd_of(scheduler, sequence)->present--;
    *(sequence->older ? &sequence->older->younger : &scheduler->oldest) = sequence->younger;
    *(sequence->younger ? &sequence->younger->older : &scheduler->youngest) = sequence->older;
    sequence->request->on_finish(sequence->request, sequence->finish_reason);
    Pool pool = sequence->pool;
    pool_free(&pool);
}

void scheduler_free_finished(Scheduler *scheduler)
{
    for (Sequence *sequence = scheduler->oldest, *next; sequence; sequence = next) {
        next = sequence->younger;
        if (sequence->request->aborted)
            sequence_finish(sequence, FINISH_ABORT);
        if (sequence->finished && !sequence->chunks_in_flight)
            sequence_remove(scheduler, sequence);
    }
    scheduler->stats.kv_blocks_in_use = scheduler->block_pool.count - scheduler->block_pool.free_count;
}
