#include "models/inference/decoder.h"

void decoder_plan(Pool *pool, Site site, DecoderPlan wanted, RunnerPlan *plan, Allotment *memory)
{
    const Model *model = site.place->model;
    int64_t rows = min_i64(DECODER_CHUNK, wanted.capacity);
    bool predicts = wanted.yield == YIELD_ALL_LOGITS;
    *plan = (RunnerPlan){site,
                         {rows, 1, predicts ? rows : 0, wanted.capacity, model->encoder, wanted.encoder_rows},
                         predicts ? PURPOSE_PREDICT : PURPOSE_EVALUATE,
                         divide_up(order_cache_need(&model->encoder, wanted.capacity), PAGE_ROWS)};
    int64_t on_host = plan->room.logit_rows * model->vocabulary * (int64_t)sizeof(float) +
                      wanted.encoder_rows * encoder_row_bytes(&model->encoder);
    Budget budget = budget_open(pool, *plan);
    *memory =
        budget_divide(pool, &budget, runner_measure(*plan, NULL) + (backend_is_gpu(site.backend) ? 0 : on_host), plan);
}

bool decoder_open(Pool *pool, RunnerPlan plan, Decoder *decoder, Error *error)
{
    const World *world = plan.site.world;
    const Placement *place = plan.site.place;
    *decoder = (Decoder){world, .order = order_create(pool, plan.room), .pages = POOL_NEW(pool, int32_t, plan.pages)};
    decoder->logits = POOL_NEW(pool, float, plan.room.logit_rows * place->model->vocabulary);
    decoder->root = (int)world_max(world, axis_is_last(place->mesh.pipeline) ? world->rank : 0);
    for (int32_t i = 0; i < plan.pages; i++)
        decoder->pages[i] = i;
    return runner_open(pool, plan, &decoder->runner, error);
}

static Tensor chunk_run(Decoder *decoder, Tokens tokens, const int32_t *targets)
{
    *decoder->order.counts = (OrderCounts){0};
    order_add(&decoder->order,
              (Stretch){tokens, decoder->length, decoder->pages, targets ? 0 : tokens.count, decoder->exhibits});
    decoder->length += tokens.count;
    return runner_pass(&decoder->runner, &decoder->order, targets);
}

const float *decoder_feed(Decoder *decoder, Tokens tokens)
{
    const Pass *pass = &decoder->runner.pass;
    Tensor logits = chunk_run(decoder, tokens, NULL);
    if (decoder->world->rank == decoder->root)
        backend_download(pass->backend, decoder->logits, logits);
    backend_finish(pass->backend, STREAM_COMPUTE);
    world_broadcast(decoder->world, decoder->root, decoder->logits,
                    tokens.count * pass->place->model->vocabulary * (int64_t)sizeof(float));
    return decoder->logits;
}

bool decoder_score(Decoder *decoder, Tokens tokens, const int32_t *targets, __int128 *sum)
{
    const Pass *pass = &decoder->runner.pass;
    bool finite = true;
    for (decoder->length = 0; decoder->length < tokens.count;) {
        int64_t loss[2];
        chunk_run(decoder,
                  (Tokens){tokens.ids + decoder->length, min_i64(DECODER_CHUNK, tokens.count - decoder->length)},
                  targets + decoder->length);
        backend_download(pass->backend, loss, pass->loss.sums);
        kernel_clear(pass->backend, &(ClearArgs){pass->loss.sums});
        backend_finish(pass->backend, STREAM_COMPUTE);
        /* Every tensor rank of the last stage has the same, and the other stages none. */
        *sum += pass->place->mesh.tensor.index == 0 ? loss[0] : 0;
        finite &= !loss[1];
    }
    return finite;
}
