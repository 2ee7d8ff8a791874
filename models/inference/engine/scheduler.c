/* Continuous batching: admission, preemption and the order in which sequences join a batch. */
#include "models/inference/engine/scheduler.h"

Scheduler scheduler_create(Pool *pool, SchedulerConfig config)
{
    BatchLimits limits = config.limits;
    ASSERT(config.kv_blocks * KV_BLOCK_SIZE >= kv_cache_tokens_for_length(&limits.encoder, limits.max_model_len));
    return (Scheduler){
        .block_pool = block_pool_create(pool, config.kv_blocks),
        .limits = limits,
        .pipeline_stages = config.pipeline_stages,
        .priority.interactive_share = config.interactive_share,
        .stats.kv_blocks = config.kv_blocks,
    };
}

SchedulerOutput scheduler_output_create(Pool *pool, BatchLimits limits)
{
    return (SchedulerOutput){
        .batch = scheduled_batch_create(pool, limits),
        .chunks = POOL_NEW(pool, ScheduledChunk, limits.max_seqs),
    };
}

static PriorityClassLoad *class_load(Scheduler *scheduler, const Sequence *sequence)
{
    return &scheduler->priority.load[sequence_priority(sequence)];
}

/* Makes two sequences neighbours in the list. NULL stands for one of its ends. */
static void list_join(Scheduler *scheduler, Sequence *older, Sequence *younger)
{
    if (older)
        older->younger = younger;
    else
        scheduler->oldest = younger;
    if (younger)
        younger->older = older;
    else
        scheduler->youngest = older;
}

/* A sequence that comes from another rank keeps its age, so that the oldest of all is never preempted. */
void scheduler_add(Scheduler *scheduler, Sequence *sequence)
{
    Sequence *older = scheduler->youngest;
    while (older && older->arrival > sequence->arrival)
        older = older->older;
    list_join(scheduler, sequence, older ? older->younger : scheduler->oldest);
    list_join(scheduler, older, sequence);
    scheduler->stats.waiting++;
    class_load(scheduler, sequence)->present++;
}

void scheduler_remove(Scheduler *scheduler, Sequence *sequence)
{
    list_join(scheduler, sequence->older, sequence->younger);
    scheduler->stats.waiting--;
    class_load(scheduler, sequence)->present--;
}

Sequence *scheduler_first_waiting(const Scheduler *scheduler, PriorityClass priority)
{
    PriorityClassLoad load = scheduler->priority.load[priority];
    if (load.present == load.running)
        return NULL;
    Sequence *sequence = scheduler->oldest;
    while (sequence_priority(sequence) != priority || sequence_is_running(sequence))
        sequence = sequence->younger;
    return sequence;
}

/* `change` is 1 as a sequence starts to run and -1 as it stops. It must hold its KV blocks either time. */
static void count_running(Scheduler *scheduler, const Sequence *sequence, int change)
{
    scheduler->stats.running += change;
    scheduler->stats.waiting -= change;
    class_load(scheduler, sequence)->running += change;
    if (sequence_priority(sequence) == PRIORITY_BACKGROUND)
        scheduler->priority.background_blocks += change * sequence->num_blocks;
}

static void count_blocks_in_use(Scheduler *scheduler)
{
    scheduler->stats.kv_blocks_in_use = scheduler->block_pool.count - scheduler->block_pool.free_count;
}

/* The prompt of an encoder-decoder model is its encoder input. */
static void count_prompt(Scheduler *scheduler, const Sequence *sequence)
{
    EngineRequest *request = sequence->request;
    request->num_cached_tokens = sequence->num_computed_tokens;
    if (sequence_priority(sequence) != PRIORITY_INTERACTIVE)
        return;
    scheduler->stats.cached_tokens += request->num_cached_tokens;
    scheduler->stats.prompt_tokens +=
        sequence->cross_attention_blocks ? request->encoder_inputs.items[0].rows : sequence->tokens.count;
}

static void stop_running(Scheduler *scheduler, Sequence *sequence)
{
    count_running(scheduler, sequence, -1);
    sequence_release_blocks(sequence, &scheduler->block_pool);
}

/* Preemption is by recomputation: the sequence keeps its tokens, and waits to be admitted again. */
static void preempt(Scheduler *scheduler, Sequence *sequence)
{
    scheduler->stats.preemptions++;
    stop_running(scheduler, sequence);
}

static bool background_over_quota(const Scheduler *scheduler, const Sequence *candidate)
{
    return priority_background_over_quota(&scheduler->priority, candidate, scheduler->limits.max_seqs,
                                          scheduler->block_pool.count);
}

/* Preempts the youngest background sequence if the class is over its quota. Returns whether it did. */
static bool preempt_background(Scheduler *scheduler)
{
    if (!background_over_quota(scheduler, NULL))
        return false;
    for (Sequence *victim = scheduler->youngest; victim; victim = victim->older) {
        if (sequence_priority(victim) == PRIORITY_BACKGROUND && sequence_is_running(victim) &&
            !victim->chunks_in_flight) {
            preempt(scheduler, victim);
            return true;
        }
    }
    return false;
}

static bool is_at_max_seqs(const Scheduler *scheduler)
{
    return scheduler->stats.running == scheduler->limits.max_seqs;
}

bool scheduler_has_room(const Scheduler *scheduler, const Sequence *sequence)
{
    return !is_at_max_seqs(scheduler) && sequence_blocks_to_start(sequence) <= scheduler->block_pool.free_count;
}

static bool try_start_running(Scheduler *scheduler, ScheduledBatch *batch, Sequence *sequence)
{
    if (is_at_max_seqs(scheduler))
        return false;
    if (!sequence_alloc_blocks(sequence, &scheduler->block_pool, &scheduler->limits.encoder))
        return false;
    sequence_copy_prompt_tail(sequence, batch);
    count_running(scheduler, sequence, 1);
    if (!sequence->started)
        count_prompt(scheduler, sequence);
    sequence->started = true;
    return true;
}

/* Starts a waiting sequence if there is room. An interactive one makes room where the background is over its quota. */
static bool try_admit(Scheduler *scheduler, ScheduledBatch *batch, Sequence *sequence)
{
    if (sequence_priority(sequence) == PRIORITY_BACKGROUND)
        return !background_over_quota(scheduler, sequence) && try_start_running(scheduler, batch, sequence);
    while (!try_start_running(scheduler, batch, sequence))
        if (!preempt_background(scheduler))
            return false;
    return true;
}

/* Makes sure that the next token has a slot, if need be by preempting younger sequences. Returns false if the sequence
 * must wait. */
static bool try_alloc_slot(Scheduler *scheduler, Sequence *sequence)
{
    BlockPool *block_pool = &scheduler->block_pool;
    int64_t slots = (sequence->num_blocks - sequence->cross_attention_blocks) * KV_BLOCK_SIZE;
    if (sequence->num_computed_tokens < slots)
        return true;
    if (!block_pool->free_count)
        preempt_background(scheduler);
    for (Sequence *victim = scheduler->youngest; !block_pool->free_count; victim = victim->older) {
        if (victim == sequence || victim->chunks_in_flight)
            return false;
        if (sequence_is_running(victim))
            preempt(scheduler, victim);
    }
    sequence->block_table[sequence->num_blocks++] = block_pool_alloc(block_pool);
    return true;
}

static void schedule_chunk(Scheduler *scheduler, SchedulerOutput *scheduled, Sequence *sequence)
{
    int32_t index = scheduled->batch.counts->sequences;
    Range outputs;
    if (!sequence_schedule_chunk(sequence, &scheduler->block_pool, &scheduled->batch, &outputs))
        return;
    scheduled->chunks[index] = (ScheduledChunk){sequence, outputs};
    sequence->chunks_in_flight++;
    class_load(scheduler, sequence)->chunks_in_flight++;
}

static bool is_ready_to_decode(const Sequence *sequence)
{
    return sequence_is_running(sequence) && !sequence->chunks_in_flight && sequence_num_new_tokens(sequence) == 1;
}

/* Schedules the next token of a class's running sequences. Each batch takes only one pipeline stage's share of them, so
 * that all stages have work. Returns false if some sequence found no slot. */
static bool schedule_decodes(Scheduler *scheduler, SchedulerOutput *scheduled, PriorityClass priority)
{
    const BatchCounts *counts = scheduled->batch.counts;
    int64_t running = scheduler->priority.load[priority].running;
    int64_t max_seqs = counts->sequences + ceil_div(running, scheduler->pipeline_stages);
    bool all_have_slots = true;
    for (Sequence *sequence = scheduler->oldest; sequence; sequence = sequence->younger) {
        if (counts->sequences >= max_seqs)
            break;
        if (sequence_priority(sequence) != priority || !is_ready_to_decode(sequence))
            continue;
        if (try_alloc_slot(scheduler, sequence))
            schedule_chunk(scheduler, scheduled, sequence);
        else
            all_have_slots = false;
    }
    return all_have_slots;
}

/* What further sequences of one class may still take, after the reservations for the other class. */
typedef struct {
    int64_t seqs, kv_blocks;
} AdmissionBudget;

/* A sequence that finds no room while none of its class runs has that room kept from younger sequences of the other
 * class. So neither class can starve the other. */
static void reserve_for_other_class(Scheduler *scheduler, const Sequence *other, AdmissionBudget *budget)
{
    if (other->finished || class_load(scheduler, other)->running || scheduler_has_room(scheduler, other))
        return;
    budget->seqs = min_i64(budget->seqs, scheduler->limits.max_seqs - 1);
    budget->kv_blocks = min_i64(budget->kv_blocks, scheduler->block_pool.count - sequence_blocks_to_start(other));
}

/* Schedules chunks of a class's prompts until the batch is full. If `may_admit`, it also admits waiting sequences, up
 * to the first that does not fit. */
static void schedule_prefills(Scheduler *scheduler, SchedulerOutput *scheduled, PriorityClass priority, bool may_admit)
{
    AdmissionBudget budget = {.seqs = INT64_MAX, .kv_blocks = INT64_MAX};
    for (Sequence *sequence = scheduler->oldest; sequence; sequence = sequence->younger) {
        if (scheduled->batch.counts->tokens >= scheduler->limits.max_tokens)
            break;
        if (sequence_priority(sequence) != priority) {
            reserve_for_other_class(scheduler, sequence, &budget);
            continue;
        }
        bool was_waiting = !sequence_is_running(sequence);
        if (was_waiting && may_admit && !sequence->finished) {
            bool is_within_budget = budget.seqs > 0 && budget.kv_blocks >= sequence_blocks_to_start(sequence);
            may_admit = is_within_budget && try_admit(scheduler, &scheduled->batch, sequence);
        }
        if (!sequence_is_running(sequence))
            continue;
        budget.seqs--;
        budget.kv_blocks -= sequence->num_blocks;
        /* A sequence that was ready to decode has had its chance in schedule_decodes. */
        if (sequence_num_new_tokens(sequence) > 0 && (was_waiting || !is_ready_to_decode(sequence)))
            schedule_chunk(scheduler, scheduled, sequence);
    }
}

static void schedule_background(Scheduler *scheduler, SchedulerOutput *scheduled, bool may_admit)
{
    schedule_decodes(scheduler, scheduled, PRIORITY_BACKGROUND);
    schedule_prefills(scheduler, scheduled, PRIORITY_BACKGROUND, may_admit);
}

bool scheduler_schedule(Scheduler *scheduler, SchedulerOutput *scheduled, bool allows_background)
{
    BatchCounts *counts = scheduled->batch.counts;
    const PriorityClassLoad *load = scheduler->priority.load;
    *counts = (BatchCounts){0};

    /* Nothing is admitted while a running sequence lacks a slot. */
    bool may_admit = schedule_decodes(scheduler, scheduled, PRIORITY_INTERACTIVE);
    if (allows_background && load[PRIORITY_BACKGROUND].present)
        schedule_background(scheduler, scheduled, may_admit);
    schedule_prefills(scheduler, scheduled, PRIORITY_INTERACTIVE, may_admit);
    /* If no interactive sequence can run, it may be waiting for a background one to finish. */
    if (!allows_background && load[PRIORITY_INTERACTIVE].present && !load[PRIORITY_INTERACTIVE].chunks_in_flight)
        schedule_background(scheduler, scheduled, may_admit);

    count_blocks_in_use(scheduler);
    return counts->tokens > 0;
}

void scheduler_update_from_output(Scheduler *scheduler, const SchedulerOutput *scheduled, const SamplerOutput *outputs)
{
    const SamplerOutput *output = outputs;
    for (int32_t i = 0; i < scheduled->batch.counts->sequences; i++) {
        Sequence *sequence = scheduled->chunks[i].sequence;
        Range positions = scheduled->chunks[i].outputs;
        for (int64_t position = positions.first; position < range_end(positions); position++) {
            if (sequence_emit(sequence, position, output))
                scheduler->stats.generated_tokens++;
            output++;
        }
        sequence->chunks_in_flight--;
        class_load(scheduler, sequence)->chunks_in_flight--;
    }
}

static void free_sequence(Scheduler *scheduler, Sequence *sequence)
{
    if (sequence_is_running(sequence))
        stop_running(scheduler, sequence);
    scheduler_remove(scheduler, sequence);
    sequence->request->on_finish(sequence->request, sequence->finish_reason);
    sequence_free(sequence);
}

void scheduler_free_finished(Scheduler *scheduler)
{
    Sequence *sequence = scheduler->oldest;
    while (sequence) {
        Sequence *younger = sequence->younger;
        if (sequence->request->aborted)
            sequence_finish(sequence, FINISH_ABORT);
        if (sequence->finished && !sequence->chunks_in_flight)
            free_sequence(scheduler, sequence);
        sequence = younger;
    }
    count_blocks_in_use(scheduler);
}
