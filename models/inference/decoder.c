#include "models/inference/decoder.h"

#include "core/number.h"
#include "models/weights/stores.h"

/* Takes all that lasts from `block`. */
static void decoder_lay_out(Pool *pool, Decoder *decoder, Arena *block)
{
    Pass *pass = &decoder->pass;
    const Placement *place = pass->place;
    int64_t pages = divide_up(decoder->plan.capacity, DECODER_PAGE_ROWS);
    Tensor *cache = POOL_NEW(pool, Tensor, place->model->unit_count);
    for (int64_t unit = place->stages[0].first; unit < range_end(place->stages[0]); unit++) {
        int64_t width = leaves_span(place->leaves, place->model->units[unit].cache_width).count;
        cache[unit] = arena_tensor(block, tensor_shape(place->numerics.activation, pages * DECODER_PAGE_ROWS, width));
    }
    pass->cache = cache;
    pass->weights = weights_resident(pool, place, pass->backend, block);
    pass->rotary_table = rotary_table(pass->backend, block, place->model->rotary, decoder->plan.capacity);
    decoder->pages = arena_tensor(block, tensor_shape(DTYPE_I32, pages, 1));
    decoder->loss = arena_tensor(block, tensor_shape(DTYPE_I64, 1, 2));
    pass->purpose = decoder->plan.yield == YIELD_LOSS ? PURPOSE_EVALUATE : PURPOSE_PREDICT;
    pass->loss = (GradientSink){decoder->loss, 0x1p19f, tensor_columns(decoder->loss, (Range){1, 1}).data};
    pass->loss_scale = 1.0f;
    decoder->flight = flight_create(pool, place, arena_measuring(), false);
    decoder->work = arena_measuring();
}

static int64_t logit_count(const Decoder *decoder, int64_t tokens)
{
    return decoder->plan.yield == YIELD_ALL_LOGITS ? tokens : 1;
}

static void flight_relay(Decoder *decoder)
{
    Pass *pass = &decoder->pass;
    const Mesh *mesh = &pass->place->mesh;
    Exchange *exchange = exchange_begin(mesh->transport, pass->backend, CHANNEL_PIPELINE);
    pipeline_receive(exchange, mesh, FORWARD, flight_expect(pass, &decoder->flight));
    exchange_run(exchange);
    const Boundary *out = flight_forward(pass, &decoder->flight, &decoder->work, NO_UNIT);
    if (!flight_goes_on(pass, &decoder->flight))
        return;
    exchange = exchange_begin(mesh->transport, pass->backend, CHANNEL_PIPELINE);
    pipeline_send(exchange, mesh, FORWARD, out);
    exchange_run(exchange);
}

static void chunk_forward(Decoder *decoder, Tokens tokens)
{
    Backend *backend = decoder->pass.backend;
    Flight *flight = &decoder->flight;
    for (int32_t i = 0; i < tokens.count; i++)
        decoder->positions[i] = (int32_t)decoder->length + i;
    decoder->length += tokens.count;
    int64_t wanted = logit_count(decoder, tokens.count);
    for (int32_t i = 0; i < wanted; i++)
        decoder->logit_rows[i] = (int32_t)(tokens.count - wanted) + i;
    decoder->segment = (Segment){.rows = (int32_t)tokens.count, .keys = (int32_t)decoder->length};

    flight_reset(flight, decoder->pass.place->stages[0]);
    Inputs *inputs = &flight->inputs;
    *inputs = (Inputs){.sequences = {0, 1}, .length = tokens.count};
    inputs->ids = inputs_upload_indices(backend, &flight->arena, tokens.ids, tokens.count, 1);
    inputs->positions = inputs_upload_indices(backend, &flight->arena, decoder->positions, tokens.count, 1);
    inputs->cache_rows = inputs->key_positions = inputs->positions;
    inputs->logit_rows = inputs_upload_indices(backend, &flight->arena, decoder->logit_rows, wanted, 1);
    if (decoder->plan.yield == YIELD_LOSS)
        inputs->targets =
            inputs_upload_indices(backend, &flight->arena, tokens.ids ? tokens.ids + 1 : NULL, tokens.count, 1);
    inputs->keys = inputs_upload_segments(backend, &flight->arena, &decoder->segment, 1, decoder->length);
    inputs->keys.pages = decoder->pages;
    inputs->keys.page_rows = DECODER_PAGE_ROWS;
    flight_relay(decoder);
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

bool decoder_open(Pool *pool, const World *world, const Placement *place, Backend *backend, DecoderPlan plan,
                  Decoder *decoder, Error *error)
{
    int64_t capacity = plan.capacity;
    /* The largest pass is a whole chunk at the end of the cache. */
    Backend tracing = backend_tracing(backend);
    Arena block = arena_measuring();
    Tokens chunk = {.count = min_i64(DECODER_CHUNK, capacity)};
    Decoder trace = {.pass = {.place = place, .backend = &tracing}, .plan = plan, .length = capacity - chunk.count};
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
    *decoder = (Decoder){world, {.place = place, .backend = backend}, .plan = plan};
    decoder_lay_out(pool, decoder, &block);
    decoder->flight.arena = arena_split(&block, trace.flight.arena.peak);
    decoder->work = arena_split(&block, trace.work.peak);
    decoder->logits = POOL_NEW(pool, float, logit_count(decoder, chunk.count) * place->model->vocabulary);
    pages_assign(decoder);
    return true;
}

bool decoder_load(Pool *pool, Log *log, Decoder *decoder, ModelSource *source, Error *error)
{
    const Placement *place = decoder->pass.place;
    Weights *weights = decoder->pass.weights;
    if (!source_load(pool, log, decoder->world, place->model, source, decoder->pass.backend,
                     placement_weights(pool, place, weights->shards), error))
        return false;
    weights->publish(weights);
    weights->settle(weights);
    return true;
}

const float *decoder_feed(Decoder *decoder, Tokens tokens)
{
    const Placement *place = decoder->pass.place;
    ASSERT(tokens.count > 0 && decoder->length + tokens.count <= decoder->plan.capacity &&
           logit_count(decoder, tokens.count) <= DECODER_CHUNK);
    for (int64_t first = 0; first < tokens.count; first += DECODER_CHUNK)
        chunk_forward(decoder, (Tokens){tokens.ids + first, min_i64(DECODER_CHUNK, tokens.count - first)});

    /* The last rank is on the last stage. */
    int root = decoder->world->size - 1;
    if (decoder->world->rank == root) {
        backend_download(decoder->pass.backend, decoder->logits,
                         decoder->flight.boundaries[place->unit_count].tensors[0]);
        backend_finish(decoder->pass.backend, STREAM_COMPUTE);
    }
    world_broadcast(decoder->world, root, decoder->logits,
                    logit_count(decoder, tokens.count) * place->model->vocabulary * (int64_t)sizeof(float));
    return decoder->logits;
}

bool decoder_score(Decoder *decoder, Tokens tokens, __int128 *sum)
{
    Backend *backend = decoder->pass.backend;
    bool finite = true;
    for (decoder->length = 0; decoder->length < tokens.count;) {
        int64_t loss[2];
        chunk_forward(decoder,
                      (Tokens){tokens.ids + decoder->length, min_i64(DECODER_CHUNK, tokens.count - decoder->length)});
        backend_download(backend, loss, decoder->loss);
        kernel_clear(backend, &(ClearArgs){decoder->loss});
        backend_finish(backend, STREAM_COMPUTE);
        /* Every tensor rank of the last stage has the same, and the other stages none. */
        *sum += decoder->pass.place->mesh.tensor.index == 0 ? loss[0] : 0;
        finite &= !loss[1];
    }
    return finite;
}
