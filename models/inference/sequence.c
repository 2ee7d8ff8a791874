#include "models/inference/sequence.h"

#include <math.h>
#include <string.h>

void sequence_end(Sequence *sequence, Ending ending)
{
    sequence->ending = sequence->ended ? sequence->ending : ending;
    sequence->ended = true;
}

Sequence *sequence_create(Request *request, OrderRoom room)
{
    Tokens prompt = request->prompt;
    const Helm *helm = request->helm;
    ASSERT(prompt.count > 0 && prompt.count <= room.context);
    ASSERT(!helm || (room.steered_blocks && prompt.count + request->max_tokens - 1 <= room.context));
    Pool pool = {0};
    Sequence *sequence = POOL_NEW(&pool, Sequence, 1);
    *sequence = (Sequence){
        .request = request,
        .most = prompt.count + (helm ? request->max_tokens : min_i64(request->max_tokens, room.context - prompt.count)),
        .judged = helm                     ? helm->first_read
                  : request->scores_prompt ? 0
                                           : prompt.count - 1,
        .exhibit_pages = order_exhibit_pages(room, request->exhibits),
        .tokens = prompt,
        .pool = pool,
    };
    request->cached_tokens = 0;
    if (sequence->judged == sequence->most - 1)
        sequence_end(sequence, ENDING_LENGTH);
    return sequence;
}

int64_t sequence_waiting_bytes(const Request *request)
{
    enum { POOL_OVERHEAD = 256 };
    return POOL_OVERHEAD + (int64_t)sizeof(Sequence) + request->exhibits.count * (int64_t)sizeof(Digest);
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
static void sequence_allot(Sequence *sequence, const Encoder *encoder)
{
    sequence->digests = exhibits_digest(&sequence->pool, encoder, sequence->request->exhibits);
    int32_t *ids = POOL_NEW(&sequence->pool, int32_t, sequence->most);
    if (!sequence->request->helm)
        memcpy(ids, sequence->tokens.ids, (size_t)sequence->tokens.count * sizeof *ids);
    sequence->tokens.ids = ids;
    sequence->pages =
        POOL_NEW(&sequence->pool, int32_t, sequence->exhibit_pages + divide_up(sequence->most, PAGE_ROWS));
}

/* Pages that depend on an attended exhibit are never shared, since its own are not. Nor are a helm's. */
static int64_t sequence_shareable_pages(const Sequence *sequence, int64_t tokens)
{
    return sequence->exhibit_pages || sequence->request->helm ? 0 : tokens / PAGE_ROWS;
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

int64_t sequence_pages_wanted(const Sequence *sequence)
{
    int64_t tokens = sequence->request->helm ? sequence->most - 1 : sequence_unfed(sequence);
    return sequence->exhibit_pages + divide_up(tokens, PAGE_ROWS);
}

bool sequence_take_pages(Sequence *sequence, Pages *pages, const Encoder *encoder)
{
    if (!sequence->pages)
        sequence_allot(sequence, encoder);
    int64_t needed = sequence_pages_wanted(sequence);
    int64_t found = 0;
    int64_t taken = needed;
    sequence->prefix = prefix_of_salt(sequence->request->cache_salt);
    for (; found < sequence_shareable_pages(sequence, sequence->judged); found++) {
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
    return true;
}

/* Its last pages go first, so that what stays in the cache is a prefix. */
void sequence_release_pages(Sequence *sequence, Pages *pages)
{
    while (sequence->page_count)
        pages_release(pages, sequence->pages[--sequence->page_count]);
    sequence->fed = 0;
}

/* Orders run in turn on every stage, and a pass stores all its keys before it reads any, so a page can be shared as
 * soon as it is in an order. */
bool sequence_feed(Sequence *sequence, Pages *pages, Order *order, Range *judged)
{
    const Request *request = sequence->request;
    const OrderCounts *counts = order->counts;
    int64_t spare_results = order->room.logit_rows - (request->helm ? counts->state_rows : counts->logit_rows);
    int64_t end = sequence->fed + min_i64(sequence_unfed(sequence), order->room.rows - counts->rows);
    end = min_i64(end, sequence->judged + spare_results);
    Stretch stretch = {{sequence->tokens.ids + sequence->fed, end - sequence->fed},
                       sequence->fed,
                       sequence->pages,
                       .exhibits = request->exhibits,
                       .helm = request->helm};
    stretch.tokens.count = order_fit(order, stretch);
    if (!stretch.tokens.count)
        return false;
    end = sequence->fed + stretch.tokens.count;
    *judged = (Range){sequence->judged, max_i64(0, end - sequence->judged)};
    stretch.logit_rows = judged->count;
    order_add(order, stretch);
    for (int64_t page = sequence->fed / PAGE_ROWS; page < sequence_shareable_pages(sequence, end); page++) {
        PageName name = page_name(sequence, page);
        pages_name(pages, sequence->pages[page], &sequence->prefix, &name);
    }
    sequence->fed = end;
    sequence->judged = range_end(*judged);
    return true;
}

bool sequence_tell(Sequence *sequence, int64_t position, const Sample *sample)
{
    Request *request = sequence->request;
    bool drawn = sequence_draws_at(sequence, position);
    if (sample->token.id < 0 || (request->wants_logprobs && isnan(sample->token.logprob)))
        sequence_end(sequence, ENDING_FAILED);
    if (sequence->ended)
        return false;
    if (drawn)
        sequence->tokens.ids[sequence->tokens.count++] = sample->token.id;
    if (!request->helm && !request->on_token(request, sample, !drawn))
        sequence_end(sequence, ENDING_STOPPED);
    if (position + 2 == sequence->most)
        sequence_end(sequence, ENDING_LENGTH);
    return drawn && !request->helm;
}
