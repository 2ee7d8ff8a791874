#include "models/inference/scheduler.h"

#include <math.h>
#include <string.h>

Scheduler scheduler_create(Pool *pool, OrderRoom room, int64_t pages, int stages)
{
    ASSERT(pages * PAGE_ROWS >= order_cache_need(&room.encoder, room.context));
    return (Scheduler){pages_create(pool, pages), room, stages, .statistics.pages = pages};
}

Dispatch dispatch_create(Pool *pool, OrderRoom room)
{
    return (Dispatch){order_create(pool, room), POOL_NEW(pool, Share, room.sequences)};
}

static void sequence_end(Sequence *sequence, Ending ending)
{
    sequence->ending = sequence->ended ? sequence->ending : ending;
    sequence->ended = true;
}

void scheduler_add(Scheduler *scheduler, Request *request)
{
    Tokens prompt = request->prompt;
    ASSERT(prompt.count > 0 && prompt.count <= scheduler->room.context);
    Pool pool = {0};
    Sequence *sequence = POOL_NEW(&pool, Sequence, 1);
    *sequence = (Sequence){
        .request = request,
        .most = prompt.count + min_i64(request->max_tokens, scheduler->room.context - prompt.count),
        .judged = request->scores_prompt ? 0 : prompt.count - 1,
        .exhibit_pages = order_exhibit_pages(scheduler->room, request->exhibits),
        .older = scheduler->youngest,
        .tokens = prompt,
        .pool = pool,
    };
    request->cached_tokens = 0;
    if (sequence->judged == sequence->most - 1)
        sequence_end(sequence, ENDING_LENGTH);
    *(scheduler->youngest ? &scheduler->youngest->younger : &scheduler->oldest) = sequence;
    scheduler->youngest = sequence;
    scheduler->statistics.waiting++;
}

/* The last token that a sequence may have is never fed, since nothing follows it. */
static int64_t sequence_unfed(const Sequence *sequence)
{
    return sequence->ended ? 0 : min_i64(sequence->tokens.count, sequence->most - 1) - sequence->fed;
}

/* Its last pages go first, so that what stays in the cache is a prefix. */
static void sequence_evict(Scheduler *scheduler, Sequence *sequence)
{
    scheduler->statistics.running--;
    scheduler->statistics.waiting++;
    while (sequence->page_count)
        pages_release(&scheduler->pages, sequence->pages[--sequence->page_count]);
    sequence->fed = 0;
}

static Digest *exhibits_digest(Pool *pool, const Encoder *encoder, Exhibits exhibits)
{
    Digest *digests = POOL_NEW(pool, Digest, exhibits.count);
    for (int i = 0; i < exhibits.count; i++) {
        const Exhibit *exhibit = &exhibits.items[i];
        Sha256 hash = sha256_begin();
        if (i)
            sha256_add(&hash, &digests[i - 1], sizeof *digests);
        sha256_add(&hash, &exhibit->place, sizeof exhibit->place);
        sha256_add(&hash, exhibit_content(exhibit), exhibit->rows * encoder_row_bytes(encoder));
        digests[i] = sha256_end(&hash);
    }
    return digests;
}

/* A request that only waits takes no room for its reply. */
static void sequence_allot(const Scheduler *scheduler, Sequence *sequence)
{
    sequence->digests = exhibits_digest(&sequence->pool, &scheduler->room.encoder, sequence->request->exhibits);
    int32_t *ids = POOL_NEW(&sequence->pool, int32_t, sequence->most);
    memcpy(ids, sequence->tokens.ids, (size_t)sequence->tokens.count * sizeof *ids);
    sequence->tokens.ids = ids;
    sequence->pages =
        POOL_NEW(&sequence->pool, int32_t, sequence->exhibit_pages + divide_up(sequence->most, PAGE_ROWS));
}

/* Pages that depend on an attended exhibit are never shared, since its own are not. */
static int64_t sequence_shareable_pages(const Sequence *sequence, int64_t tokens)
{
    return sequence->exhibit_pages ? 0 : tokens / PAGE_ROWS;
}

static PageName page_name(const Sequence *sequence, int64_t page)
{
    Exhibits exhibits = sequence->request->exhibits;
    PageName name = {0};
    memcpy(name.ids, sequence->tokens.ids + page * PAGE_ROWS, sizeof name.ids);
    for (int i = 0; i < exhibits.count; i++)
        if (exhibits.items[i].place / PAGE_ROWS == page)
            name.exhibits = sequence->digests[i];
    return name;
}

/* Gives it pages for all its tokens or none, reusing those of its longest prefix that needs no logits. */
static bool sequence_admit(Scheduler *scheduler, Sequence *sequence)
{
    Pages *pages = &scheduler->pages;
    if (!sequence->pages)
        sequence_allot(scheduler, sequence);
    int64_t needed = sequence->exhibit_pages + divide_up(sequence_unfed(sequence), PAGE_ROWS);
    int64_t found = 0;
    int64_t taken = needed;
    for (sequence->prefix = 0; found < sequence_shareable_pages(sequence, sequence->judged); found++) {
        PageName name = page_name(sequence, found);
        sequence->pages[found] = pages_find(pages, &sequence->prefix, &name);
        if (sequence->pages[found] == NO_PAGE)
            break;
        taken -= pages_is_held(pages, sequence->pages[found]);
    }
    if (taken > pages->spare)
        return false;
    for (int64_t i = 0; i < needed; i++) {
        if (i < found)
            pages_share(pages, sequence->pages[i]);
        else
            sequence->pages[i] = pages_take(pages);
    }
    sequence->page_count = needed;
    sequence->fed = found * PAGE_ROWS;
    scheduler->statistics.running++;
    scheduler->statistics.waiting--;
    if (!sequence->started) {
        sequence->started = true;
        sequence->request->cached_tokens = sequence->fed;
        scheduler->statistics.cached_tokens += sequence->fed;
        scheduler->statistics.prompt_tokens +=
            sequence->exhibit_pages ? sequence->request->exhibits.items->rows : sequence->tokens.count;
    }
    return true;
}

/* Finds a page for its next token, at the cost of the youngest that run. False if it has to wait. */
static bool sequence_grow(Scheduler *scheduler, Sequence *sequence)
{
    if (sequence->fed < (sequence->page_count - sequence->exhibit_pages) * PAGE_ROWS)
        return true;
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

/* Adds as many of its tokens as the order has room for. Orders run in turn on every stage, and a pass stores all its
 * keys before it reads any, so a page can be shared as soon as it is in an order. */
static void sequence_feed(Scheduler *scheduler, Sequence *sequence, Dispatch *dispatch)
{
    const OrderCounts *counts = dispatch->order.counts;
    int64_t end = sequence->fed + min_i64(sequence_unfed(sequence), scheduler->room.rows - counts->rows);
    end = min_i64(end, sequence->judged + scheduler->room.logit_rows - counts->logit_rows);
    Stretch stretch = {{sequence->tokens.ids + sequence->fed, end - sequence->fed},
                       sequence->fed,
                       sequence->pages,
                       .exhibits = sequence->request->exhibits};
    stretch.tokens.count = order_fit(&dispatch->order, stretch);
    if (!stretch.tokens.count)
        return;
    end = sequence->fed + stretch.tokens.count;
    Range judged = {sequence->judged, max_i64(0, end - sequence->judged)};
    stretch.logit_rows = judged.count;
    dispatch->shares[counts->sequences] = (Share){sequence, judged};
    order_add(&dispatch->order, stretch);
    for (int64_t page = sequence->fed / PAGE_ROWS; page < sequence_shareable_pages(sequence, end); page++) {
        PageName name = page_name(sequence, page);
        pages_name(&scheduler->pages, sequence->pages[page], &sequence->prefix, &name);
    }
    sequence->fed = end;
    sequence->judged = range_end(judged);
    sequence->flights++;
}

/* Gives false if some sequence found no page. */
static bool replies_feed(Scheduler *scheduler, Dispatch *dispatch)
{
    int64_t most = divide_up(scheduler->statistics.running, scheduler->stages);
    bool all_grew = true;
    for (Sequence *sequence = scheduler->oldest; sequence && dispatch->order.counts->sequences < most;
         sequence = sequence->younger) {
        if (!sequence->page_count || sequence->flights || sequence_unfed(sequence) != 1)
            continue;
        if (sequence_grow(scheduler, sequence))
            sequence_feed(scheduler, sequence, dispatch);
        else
            all_grew = false;
    }
    return all_grew;
}

bool scheduler_fill(Scheduler *scheduler, Dispatch *dispatch)
{
    OrderCounts *counts = dispatch->order.counts;
    *counts = (OrderCounts){0};
    bool admits = replies_feed(scheduler, dispatch);
    for (Sequence *sequence = scheduler->oldest; sequence && counts->rows < scheduler->room.rows;
         sequence = sequence->younger) {
        bool waits = !sequence->page_count;
        if (waits && admits && !sequence->ended)
            admits = scheduler->statistics.running < scheduler->room.sequences && sequence_admit(scheduler, sequence);
        /* What is left of a prompt. */
        if (sequence->page_count && (waits || sequence->flights || sequence_unfed(sequence) > 1) &&
            sequence_unfed(sequence))
            sequence_feed(scheduler, sequence, dispatch);
    }
    scheduler->statistics.passes += counts->rows > 0;
    scheduler->statistics.pages_in_use = scheduler->pages.count - scheduler->pages.spare;
    return counts->rows > 0;
}

static void sequence_tell(Scheduler *scheduler, Sequence *sequence, int64_t position, const Sample *sample)
{
    Request *request = sequence->request;
    bool drawn = sequence_draws_at(sequence, position);
    if (sample->token.id < 0 || (request->wants_logprobs && isnan(sample->token.logprob)))
        sequence_end(sequence, ENDING_FAILED);
    if (sequence->ended)
        return;
    if (drawn)
        sequence->tokens.ids[sequence->tokens.count++] = sample->token.id;
    scheduler->statistics.generated_tokens += drawn;
    if (!request->on_token(request, sample, !drawn))
        sequence_end(sequence, ENDING_STOPPED);
    if (position + 2 == sequence->most)
        sequence_end(sequence, ENDING_LENGTH);
}

void scheduler_return(Scheduler *scheduler, const Dispatch *dispatch, const Sample *samples)
{
    for (const Share *share = dispatch->shares; share < dispatch->shares + dispatch->order.counts->sequences; share++) {
        for (int64_t position = share->judged.first; position < range_end(share->judged); position++)
            sequence_tell(scheduler, share->sequence, position, samples++);
        share->sequence->flights--;
    }
}

static void sequence_remove(Scheduler *scheduler, Sequence *sequence)
{
    if (sequence->page_count)
        sequence_evict(scheduler, sequence);
    scheduler->statistics.waiting--;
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
