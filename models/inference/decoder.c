#include "models/inference/decoder.h"

#include "models/inference/limits.h"

bool decoder_open(Pool *pool, Log *log, const World *world, const Placement *place, Backend *backend,
                  ModelSource *source, DecoderPlan plan, Decoder *decoder, Error *error)
{
    const Encoder *encoder = &place->model->encoder;
    int64_t rows = min_i64(DECODER_CHUNK, plan.capacity);
    bool predicts = plan.yield == YIELD_ALL_LOGITS;
    RunnerPlan running = {world,
                          place,
                          backend,
                          source,
                          {rows, 1, predicts ? rows : 0, plan.capacity, *encoder, plan.encoder_rows},
                          predicts ? PURPOSE_PREDICT : PURPOSE_EVALUATE};
    RunnerBytes bytes;
    if (!runner_measure(pool, log, running, &bytes, error))
        return false;
    int64_t pages = divide_up(order_cache_need(encoder, plan.capacity), PAGE_ROWS);
    if (world_max(world, bytes.fixed + pages * bytes.page) > world->device_memory)
        return limits_refuse_memory(&running, bytes, order_cache_need(encoder, plan.capacity), error);
    *decoder = (Decoder){world, .order = order_create(pool, running.room), .pages = POOL_NEW(pool, int32_t, pages)};
    decoder->logits = POOL_NEW(pool, float, running.room.logit_rows * place->model->vocabulary);
    decoder->root = (int)world_max(world, axis_is_last(place->mesh.pipeline) ? world->rank : 0);
    for (int32_t i = 0; i < pages; i++)
        decoder->pages[i] = i;
    return runner_open(pool, log, running, pages, &decoder->runner, error);
}

static Tensor chunk_run(Decoder *decoder, Tokens tokens, bool scores)
{
    *decoder->order.counts = (OrderCounts){0};
    order_add(&decoder->order,
              (Stretch){tokens, decoder->length, decoder->pages, scores ? 0 : tokens.count, decoder->exhibits});
    decoder->length += tokens.count;
    return runner_pass(&decoder->runner, &decoder->order, scores ? tokens.ids + 1 : NULL);
}

const float *decoder_feed(Decoder *decoder, Tokens tokens)
{
    const Pass *pass = &decoder->runner.pass;
    Tensor logits = chunk_run(decoder, tokens, false);
    if (decoder->world->rank == decoder->root)
        backend_download(pass->backend, decoder->logits, logits);
    backend_finish(pass->backend, STREAM_COMPUTE);
    world_broadcast(decoder->world, decoder->root, decoder->logits,
                    tokens.count * pass->place->model->vocabulary * (int64_t)sizeof(float));
    return decoder->logits;
}

bool decoder_score(Decoder *decoder, Tokens tokens, __int128 *sum)
{
    const Pass *pass = &decoder->runner.pass;
    bool finite = true;
    for (decoder->length = 0; decoder->length < tokens.count;) {
        int64_t loss[2];
        chunk_run(decoder,
                  (Tokens){tokens.ids + decoder->length, min_i64(DECODER_CHUNK, tokens.count - decoder->length)}, true);
        backend_download(pass->backend, loss, pass->loss.sums);
        kernel_clear(pass->backend, &(ClearArgs){pass->loss.sums});
        backend_finish(pass->backend, STREAM_COMPUTE);
        /* Every tensor rank of the last stage has the same, and the other stages none. */
        *sum += pass->place->mesh.tensor.index == 0 ? loss[0] : 0;
        finite &= !loss[1];
    }
    return finite;
}
