/* Copies slices to the host, and reshards them: each rank looks up who has what it needs, and asks those ranks. */
#include "parallel/checkpoint/host_slices.h"

#include "parallel/checkpoint/slice_index.h"

int64_t slices_bytes(SliceList slices)
{
    int64_t bytes = 0;
    for (int i = 0; i < slices.count; i++)
        bytes += tensor_numel(slices.items[i].values) * dtype_size(DTYPE_F32);
    return bytes;
}

SliceList slices_alloc_on_host(Pool *pool, SliceList slices)
{
    SliceList copy = {.items = POOL_NEW(pool, Slice, slices.count), .count = slices.count};
    for (int i = 0; i < slices.count; i++) {
        const Slice *slice = &slices.items[i];
        copy.items[i] = *slice;
        copy.items[i].name = pool_format(pool, "%s", slice->name);
        copy.items[i].values.dtype = DTYPE_F32;
        copy.items[i].values.data = POOL_NEW(pool, float, tensor_numel(slice->values));
    }
    return copy;
}

void slices_download(Backend *backend, SliceList slices, SliceList copy)
{
    for (int i = 0; i < slices.count; i++)
        rows_download(backend, copy.items[i].values.data, slices.items[i].values);
}

/* A rectangle of a tensor that one rank needs from another. */
typedef struct {
    int64_t sender; /* first, as world_all_to_all needs it */
    int64_t receiver;
    uint64_t tensor;
    int64_t serial; /* two ranks send and receive one tensor's rectangles in this order */
    int target;     /* among the receiver's slices */
    Range rows, columns;
} Request;

typedef struct {
    const Request *items;
    int64_t count;
} Requests;

typedef struct {
    const World *world;
    Backend *backend;
    SliceList sources, targets;
    uint64_t *source_keys; /* [source] */
} Resharding;

static int requests_compare(const void *left, const void *right)
{
    const Request *a = left;
    const Request *b = right;
    if (a->tensor != b->tensor)
        return a->tensor < b->tensor ? -1 : 1;
    return (a->serial > b->serial) - (a->serial < b->serial);
}

/* Empties the buffer. */
static Requests requests_sort(Pool *pool, Buffer *buffer)
{
    int64_t count = BUFFER_COUNT(buffer, Request);
    Request *items = (Request *)buffer_finish(pool, buffer).bytes;
    qsort(items, (size_t)count, sizeof *items, requests_compare);
    return (Requests){items, count};
}

/* Removes and returns the first requests, as far as they are for this tensor. */
static Requests requests_take(Requests *requests, uint64_t tensor)
{
    Requests taken = {requests->items, 0};
    while (taken.count < requests->count && taken.items[taken.count].tensor == tensor)
        taken.count++;
    *requests = (Requests){requests->items + taken.count, requests->count - taken.count};
    return taken;
}

/* Collective. Appends a Request for each part of this rank's targets. */
static void requests_find(const Resharding *resharding, Buffer *requests)
{
    Pool pool = {0};
    SliceIndexBuilder builder = {0};
    Buffer found = {0};
    slice_index_add(&builder, resharding->sources, resharding->world->rank);
    slice_index_find(slice_index_finish(&pool, resharding->world, &builder), resharding->targets, &found);
    for (int64_t i = 0; i < BUFFER_COUNT(&found, SliceOverlap); i++) {
        const SliceOverlap *overlap = (const SliceOverlap *)found.bytes + i;
        Request request = {
            .sender = overlap->holder,
            .receiver = resharding->world->rank,
            .tensor = slice_key(&resharding->targets.items[overlap->slice]),
            .serial = i,
            .target = overlap->slice,
            .rows = overlap->rows,
            .columns = overlap->columns,
        };
        BUFFER_PUSH(requests, Request, request);
    }
    free(found.bytes);
    pool_free(&pool);
}

static int64_t request_bytes(const Request *request)
{
    return request->rows.count * request->columns.count * (int64_t)sizeof(float);
}

static bool source_answers(const Resharding *resharding, int index, const Request *request)
{
    const Slice *source = &resharding->sources.items[index];
    return resharding->source_keys[index] == request->tensor &&
           range_contains(slice_rows(source), request->rows.first) &&
           range_contains(slice_columns(source), request->columns.first);
}

/* Copies the requested values from one of this rank's sources, row after row. */
static void request_pack(const Resharding *resharding, const Request *request, float *packed)
{
    int index = 0;
    while (index < resharding->sources.count && !source_answers(resharding, index, request))
        index++;
    ASSERT(index < resharding->sources.count);
    Tensor values = slice_view(&resharding->sources.items[index], request->rows, request->columns);
    ASSERT(values.data);
    const float *rows = values.data;
    for (int64_t row = 0; row < values.rows; row++)
        memcpy(packed + row * values.columns, rows + row * values.stride, (size_t)values.columns * sizeof *packed);
}

static void request_answer(const Resharding *resharding, const Request *request)
{
    Pool pool = {0};
    float *packed = pool_alloc(&pool, request_bytes(request), 1);
    request_pack(resharding, request, packed);
    Exchange *exchange = exchange_begin(resharding->world->transport, NULL, CHANNEL_HOST);
    exchange_send(exchange, (int)request->receiver, packed, request_bytes(request));
    exchange_run(exchange);
    pool_free(&pool);
}

/* Every rank posts its receives before it sends, and all take the tensors in the same order, so none can deadlock. */
static void tensor_move(const Resharding *resharding, Requests needed, Requests asked)
{
    const World *world = resharding->world;
    Pool pool = {0};
    float **received = POOL_NEW(&pool, float *, needed.count);
    Exchange *receives = exchange_begin(world->transport, NULL, CHANNEL_HOST);
    for (int64_t i = 0; i < needed.count; i++) {
        const Request *request = &needed.items[i];
        received[i] = pool_alloc(&pool, request_bytes(request), 1);
        if (request->sender == world->rank)
            request_pack(resharding, request, received[i]);
        else
            exchange_receive(receives, (int)request->sender, received[i], request_bytes(request));
    }
    ExchangeHandle handle = exchange_start(receives);
    for (int64_t i = 0; i < asked.count; i++)
        if (asked.items[i].receiver != world->rank)
            request_answer(resharding, &asked.items[i]);
    exchange_wait(&handle);
    for (int64_t i = 0; i < needed.count; i++) {
        const Request *request = &needed.items[i];
        const Slice *target = &resharding->targets.items[request->target];
        rows_upload(resharding->backend, slice_view(target, request->rows, request->columns), received[i]);
    }
    pool_free(&pool);
}

void slices_reshard(const World *world, SliceList sources, Backend *backend, SliceList targets)
{
    Pool pool = {0};
    Resharding resharding = {
        .world = world,
        .backend = backend,
        .sources = sources,
        .targets = targets,
        .source_keys = POOL_NEW(&pool, uint64_t, sources.count),
    };
    for (int i = 0; i < sources.count; i++)
        resharding.source_keys[i] = slice_key(&sources.items[i]);

    Buffer own = {0};
    Buffer others = {0};
    requests_find(&resharding, &own);
    buffer_append(&others, buffer_text(&own));
    world_all_to_all(world, &others, sizeof(Request));
    Requests needed = requests_sort(&pool, &own);
    Requests asked = requests_sort(&pool, &others);
    while (needed.count || asked.count) {
        bool needed_is_next = !asked.count || (needed.count && needed.items->tensor < asked.items->tensor);
        uint64_t tensor = needed_is_next ? needed.items->tensor : asked.items->tensor;
        tensor_move(&resharding, requests_take(&needed, tensor), requests_take(&asked, tensor));
    }
    pool_free(&pool);
}
