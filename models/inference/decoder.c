#include "models/inference/decoder.h"

#include "core/number.h"
#include "models/weights/stores.h"

/* Takes all that lasts from `block`. */
static void decoder_lay_out(Pool *pool, Decoder *decoder, Arena *block)
{
    Pass *pass = &decoder->pass;
    const Placement *place = pass->place;
    int64_t pages = divide_up(decoder->capacity, DECODER_PAGE_ROWS);
    Tensor *cache = POOL_NEW(pool, Tensor, place->model->unit_count);
    for (int64_t unit = place->units.first; unit < range_end(place->units); unit++) {
        int64_t width = leaves_span(place->leaves, place->model->units[unit].cache_width).count;
        cache[unit] = arena_tensor(block, tensor_shape(place->numerics.activation, pages * DECODER_PAGE_ROWS, width));
    }
    pass->cache = cache;
    pass->weights = weights_resident(pool, place, pass->backend, block);
    pass->rotary_table = rotary_table(pass->backend, block, place->model->rotary, decoder->capacity);
    decoder->pages = arena_tensor(block, tensor_shape(DTYPE_I32, pages, 1));
    decoder->flight = flight_create(pool, place, arena_measuring(), false);
    decoder->work = arena_measuring();
}

static void chunk_forward(Decoder *decoder, Tokens tokens)
{
    Backend *backend = decoder->pass.backend;
    Flight *flight = &decoder->flight;
    for (int32_t i = 0; i < tokens.count; i++)
        decoder->positions[i] = (int32_t)decoder->length + i;
    decoder->length += tokens.count;
    decoder->logit_row = (int32_t)tokens.count - 1;
    decoder->segment = (Segment){.rows = (int32_t)tokens.count, .keys = (int32_t)decoder->length};

    flight_reset(flight);
    Inputs *inputs = &flight->inputs;
    inputs->ids = inputs_upload_indices(backend, &flight->arena, tokens.ids, tokens.count, 1);
    inputs->positions = inputs_upload_indices(backend, &flight->arena, decoder->positions, tokens.count, 1);
    inputs->cache_rows = inputs->positions;
    inputs->logit_rows = inputs_upload_indices(backend, &flight->arena, &decoder->logit_row, 1, 1);
    inputs->keys = inputs_upload_segments(backend, &flight->arena, &decoder->segment, 1, decoder->length);
    inputs->keys.pages = decoder->pages;
    inputs->keys.page_rows = DECODER_PAGE_ROWS;
    Relay relay = {0};
    flight_forward(&decoder->pass, flight, &decoder->work, &relay, NO_UNIT);
    pipeline_flush(&relay);
    backend_finish(backend, STREAM_COMPUTE);
}

/* The one sequence has every page, in order. */
static void pages_assign(Decoder *decoder)
{
    Pool pool = {0};
    int32_t *pages = POOL_NEW(&pool, int32_t, decoder->pages.rows);
    for (int32_t i = 0; i < decoder->pages.rows; i++)
        pages[i] = i;
    backend_upload(decoder->pass.backend, decoder->pages, pages);
    backend_finish(decoder->pass.backend, STREAM_COMPUTE);
    pool_free(&pool);
}

bool decoder_open(Pool *pool, const World *world, const Placement *place, Backend *backend, int64_t capacity,
                  Decoder *decoder, Error *error)
{
    /* The largest pass is a whole chunk at the end of the cache. */
    Backend tracing = backend_tracing(backend);
    Arena block = arena_measuring();
    Tokens chunk = {.count = min_i64(DECODER_CHUNK, capacity)};
    Decoder trace = {.pass = {.place = place, .backend = &tracing, .purpose = PURPOSE_PREDICT},
                     .length = capacity - chunk.count,
                     .capacity = capacity};
    decoder_lay_out(pool, &trace, &block);
    chunk_forward(&trace, chunk);

    int64_t bytes = block.peak + trace.flight.arena.peak + trace.work.peak;
    if (bytes > world->device_memory)
        return FAIL_INPUT(error,
                          "the model with room for %s tokens needs %s on a rank, which has %s; ask for fewer tokens or "
                          "use more hosts",
                          number_as_count(capacity).text, number_as_size(bytes).text,
                          number_as_size(world->device_memory).text);
    if (!backend_reserve(pool, backend, bytes, &block, error))
        return false;
    *decoder = (Decoder){world, {.place = place, .backend = backend, .purpose = PURPOSE_PREDICT}, .capacity = capacity};
    decoder_lay_out(pool, decoder, &block);
    decoder->flight.arena = arena_split(&block, trace.flight.arena.peak);
    decoder->work = arena_split(&block, trace.work.peak);
    decoder->logits = POOL_NEW(pool, float, place->model->vocabulary);
    pages_assign(decoder);
    return true;
}

bool decoder_load(Decoder *decoder, const Checkpoint *checkpoint, Error *error)
{
    Pool pool = {0};
    const Placement *place = decoder->pass.place;
    Weights *weights = decoder->pass.weights;
    SliceList slices = {0};
    for (Parameter parameter = {0}; parameter.index < place->model->parameter_count; parameter.index++)
        placement_slices(&pool, place, parameter, WEIGHTS_GROUP, weights->shards[parameter.index], &slices);
    bool ok = checkpoint_load(decoder->world, decoder->pass.backend, checkpoint, slices, error);
    if (ok) {
        weights->publish(weights);
        weights->settle(weights);
    }
    pool_free(&pool);
    return ok;
}

const float *decoder_feed(Decoder *decoder, Tokens tokens)
{
    const Placement *place = decoder->pass.place;
    ASSERT(tokens.count > 0 && decoder->length + tokens.count <= decoder->capacity);
    for (int64_t first = 0; first < tokens.count; first += DECODER_CHUNK)
        chunk_forward(decoder, (Tokens){tokens.ids + first, min_i64(DECODER_CHUNK, tokens.count - first)});

    /* The last rank is on the last stage. */
    int root = decoder->world->size - 1;
    if (decoder->world->rank == root) {
        backend_download(decoder->pass.backend, decoder->logits,
                         decoder->flight.boundaries[place->units.count].tensors[0]);
        backend_finish(decoder->pass.backend, STREAM_COMPUTE);
    }
    world_broadcast(decoder->world, root, decoder->logits, place->model->vocabulary * (int64_t)sizeof(float));
    return decoder->logits;
}
