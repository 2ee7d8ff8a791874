#include "models/inference/scheduler.h"

Scheduler scheduler_create(Pool *pool, OrderRoom room, int64_t pages, int stages)
{
    ASSERT(pages * PAGE_ROWS >= order_cache_need(&room.encoder, room.context));
    return (Scheduler){pages_create(pool, pages), room, stages, .statistics.pages = pages};
}

Dispatch dispatch_create(Pool *pool, OrderRoom room)
{
    return (Dispatch){order_create(pool, room), POOL_NEW(pool, Share, room.sequences)};
}

static Crowd *crowd_of(Scheduler *scheduler, const Sequence *sequence)
{
    return &scheduler->turns.crowds[sequence_kind(sequence)];
}

void scheduler_add(Scheduler *scheduler, Request *request)
{
    Sequence *sequence = sequence_create(request, scheduler->room);
    sequence->older = scheduler->youngest;
    *(scheduler->youngest ? &scheduler->youngest->younger : &scheduler->oldest) = sequence;
    scheduler->youngest = sequence;
    scheduler->statistics.waiting++;
    crowd_of(scheduler, sequence)->present++;
}

/* With a change of 1 or -1, while it holds its pages. */
static void running_count(Scheduler *scheduler, const Sequence *sequence, int change)
{
    scheduler->statistics.running += change;
    scheduler->statistics.waiting -= change;
    crowd_of(scheduler, sequence)->running += change;
    scheduler->turns.steered_pages += sequence_kind(sequence) == KIND_STEERED ? change * sequence->page_count : 0;
}

static void sequence_evict(Scheduler *scheduler, Sequence *sequence)
{
    running_count(scheduler, sequence, -1);
    sequence_release_pages(sequence, &scheduler->pages);
}

static bool sequence_admit(Scheduler *scheduler, Sequence *sequence)
{
    if (scheduler->statistics.running == scheduler->room.sequences ||
        !sequence_take_pages(sequence, &scheduler->pages, &scheduler->room.encoder))
        return false;
    running_count(scheduler, sequence, 1);
    if (!sequence->started && sequence_kind(sequence) == KIND_PLAIN) {
        sequence->request->cached_tokens = sequence->fed;
        scheduler->statistics.cached_tokens += sequence->fed;
        scheduler->statistics.prompt_tokens +=
            sequence->exhibit_pages ? sequence->request->exhibits.items->rows : sequence->tokens.count;
    }
    sequence->started = true;
    return true;
}

static bool steered_exceed(const Scheduler *scheduler, const Sequence *added)
{
    return turns_exceeded(&scheduler->turns, added, scheduler->room.sequences, scheduler->pages.count);
}

/* Pre-empts a steered sequence, if they have more than is theirs. */
static bool steered_yield(Scheduler *scheduler)
{
    Sequence *victim = steered_exceed(scheduler, NULL) ? scheduler->youngest : NULL;
    while (victim && (sequence_kind(victim) != KIND_STEERED || !victim->page_count || victim->flights))
        victim = victim->older;
    scheduler->statistics.preemptions += victim != NULL;
    if (victim)
        sequence_evict(scheduler, victim);
    return victim;
}

/* Finds a page for its next token, at the cost of the youngest that run. False if it has to wait. */
static bool sequence_grow(Scheduler *scheduler, Sequence *sequence)
{
    if (sequence->fed < (sequence->page_count - sequence->exhibit_pages) * PAGE_ROWS)
        return true;
    if (!scheduler->pages.spare)
        steered_yield(scheduler);
    for (Sequence *victim = scheduler->youngest; !scheduler->pages.spare; victim = victim->older) {
        if (victim == sequence || victim->flights)
            return false;
        scheduler->statistics.preemptions += victim->page_count > 0;
        if (victim->page_count)
            sequence_evict(scheduler, victim);
    }
    sequence->pages[sequence->page_count++] = pages_take(&scheduler->pages);
    return true;
}

static void dispatch_add(Scheduler *scheduler, Dispatch *dispatch, Sequence *sequence)
{
    int32_t index = dispatch->order.counts->sequences;
    Range judged;
    if (!sequence_feed(sequence, &scheduler->pages, &dispatch->order, &judged))
        return;
    dispatch->shares[index] = (Share){sequence, judged};
    sequence->flights++;
    crowd_of(scheduler, sequence)->flights++;
}

/* Gives false if some sequence found no page. */
static bool replies_feed(Scheduler *scheduler, Dispatch *dispatch, Kind kind)
{
    const OrderCounts *counts = dispatch->order.counts;
    int64_t most = counts->sequences + divide_up(scheduler->turns.crowds[kind].running, scheduler->stages);
    bool all_grew = true;
    for (Sequence *sequence = scheduler->oldest; sequence && counts->sequences < most; sequence = sequence->younger) {
        if (sequence_kind(sequence) != kind || !sequence->page_count || sequence->flights ||
            sequence_unfed(sequence) != 1)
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
    if (sequence_kind(sequence) == KIND_STEERED)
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
    int64_t wanted = sequence_pages_wanted(other);
    if (!other->ended && !crowd_of(scheduler, other)->running &&
        (scheduler->statistics.running == scheduler->room.sequences || wanted > scheduler->pages.spare))
        *leeway = (Leeway){min_i64(leeway->places, scheduler->room.sequences - 1),
                           min_i64(leeway->pages, scheduler->pages.count - wanted)};
}

/* Starts those that wait, unless `admits` is false, and feeds what is left of prompts. */
static void prompts_feed(Scheduler *scheduler, Dispatch *dispatch, Kind kind, bool admits)
{
    Leeway leeway = {INT64_MAX, INT64_MAX};
    for (Sequence *sequence = scheduler->oldest; sequence && dispatch->order.counts->rows < scheduler->room.rows;
         sequence = sequence->younger) {
        if (sequence_kind(sequence) != kind) {
            leeway_reserve(scheduler, sequence, &leeway);
            continue;
        }
        bool waits = !sequence->page_count;
        if (waits && admits && !sequence->ended)
            admits =
                leeway.places > 0 && leeway.pages >= sequence_pages_wanted(sequence) && room_find(scheduler, sequence);
        leeway = (Leeway){leeway.places - (sequence->page_count > 0), leeway.pages - sequence->page_count};
        if (sequence->page_count && (waits || sequence->flights || sequence_unfed(sequence) > 1) &&
            sequence_unfed(sequence))
            dispatch_add(scheduler, dispatch, sequence);
    }
}

static void steered_feed(Scheduler *scheduler, Dispatch *dispatch, bool admits)
{
    replies_feed(scheduler, dispatch, KIND_STEERED);
    prompts_feed(scheduler, dispatch, KIND_STEERED, admits);
}

bool scheduler_fill(Scheduler *scheduler, Dispatch *dispatch)
{
    OrderCounts *counts = dispatch->order.counts;
    const Crowd *crowds = scheduler->turns.crowds;
    *counts = (OrderCounts){0};
    bool admits = replies_feed(scheduler, dispatch, KIND_PLAIN);
    bool favoured = turns_favour_steered(&scheduler->turns);
    if (favoured && crowds[KIND_STEERED].present)
        steered_feed(scheduler, dispatch, admits);
    prompts_feed(scheduler, dispatch, KIND_PLAIN, admits);
    /* The plain ones may have to wait for a steered one to end. */
    if (!favoured && !crowds[KIND_PLAIN].flights)
        steered_feed(scheduler, dispatch, admits);
    scheduler->statistics.passes += counts->rows > 0;
    scheduler->statistics.pages_in_use = scheduler->pages.count - scheduler->pages.spare;
    return counts->rows > 0;
}

void scheduler_return(Scheduler *scheduler, const Dispatch *dispatch, const Sample *samples, double seconds)
{
    const OrderCounts *counts = dispatch->order.counts;
    for (const Share *share = dispatch->shares; share < dispatch->shares + counts->sequences; share++) {
        for (int64_t position = share->judged.first; position < range_end(share->judged); position++)
            scheduler->statistics.generated_tokens += sequence_tell(share->sequence, position, samples++);
        share->sequence->flights--;
        crowd_of(scheduler, share->sequence)->flights--;
    }
    turns_charge(&scheduler->turns, counts->helms.steers > 0, seconds);
}

static void sequence_remove(Scheduler *scheduler, Sequence *sequence)
{
    if (sequence->page_count)
        sequence_evict(scheduler, sequence);
    scheduler->statistics.waiting--;
    crowd_of(scheduler, sequence)->present--;
    *(sequence->older ? &sequence->older->younger : &scheduler->oldest) = sequence->younger;
    *(sequence->younger ? &sequence->younger->older : &scheduler->youngest) = sequence->older;
    sequence->request->on_end(sequence->request, sequence->ending);
    Pool pool = sequence->pool;
    pool_free(&pool);
}

void scheduler_sweep(Scheduler *scheduler)
{
    for (Sequence *sequence = scheduler->oldest, *next; sequence; sequence = next) {
        next = sequence->younger;
        if (sequence->request->cancelled)
            sequence_end(sequence, ENDING_CANCELLED);
        if (sequence->ended && !sequence->flights)
            sequence_remove(scheduler, sequence);
    }
    scheduler->statistics.pages_in_use = scheduler->pages.count - scheduler->pages.spare;
}
