#include "models/inference/scorer.h"

void decoder_plan(Pool *pool, Site site, DecoderPlan wanted, RunnerPlan *plan, MemoryBreakdown *memory)
{
    const Model *model = site.place->model;
    int64_t rows = min_i64(SCORER_CHUNK_TOKENS, wanted.capacity);
    bool predicts = wanted.yield == YIELD_ALL_LOGITS;
    *plan =
        (RunnerPlan){.site = site,
                     .room = {.max_tokens = rows,
                              .max_seqs = 1,
                              .max_logits = predicts ? rows : 0,
                              .max_model_len = wanted.capacity,
                              .encoder = model->encoder,
                              .max_encoder_rows = wanted.encoder_rows},
                     .purpose = predicts ? PASS_INFERENCE : PASS_EVALUATE,
                     .pages = ceil_div(kv_cache_tokens_for_length(&model->encoder, wanted.capacity), KV_BLOCK_SIZE)};
    int64_t on_host = plan->room.max_logits * model->vocab_size * (int64_t)sizeof(float) +
                      wanted.encoder_rows * encoder_row_bytes(&model->encoder);
    Budget budget = budget_open(pool, *plan);
    *memory = budget_divide(pool, &budget,
                            model_runner_measure(*plan, NULL) + (backend_is_gpu(site.backend) ? 0 : on_host), plan);
}

bool scorer_open(Pool *pool, RunnerPlan plan, Scorer *decoder, Error *error)
{
    const World *world = plan.site.world;
    const Placement *place = plan.site.place;
    *decoder = (Scorer){.world = world,
                        .batch = scheduled_batch_create(pool, plan.room),
                        .block_table = POOL_NEW(pool, int32_t, plan.pages)};
    decoder->logits = POOL_NEW(pool, float, plan.room.max_logits * place->model->vocab_size);
    decoder->root = (int)world_max(world, axis_is_last(place->mesh.pipeline) ? world->rank : 0);
    for (int32_t i = 0; i < plan.pages; i++)
        decoder->block_table[i] = i;
    return model_runner_open(pool, plan, &decoder->runner, error);
}

static Tensor chunk_run(Scorer *decoder, Tokens tokens, const int32_t *targets)
{
    *decoder->batch.counts = (BatchCounts){0};
    scheduled_batch_add(&decoder->batch, (SequenceChunk){.tokens = tokens,
                                                         .position = decoder->num_computed_tokens,
                                                         .block_table = decoder->block_table,
                                                         .num_outputs = targets ? 0 : tokens.count,
                                                         .encoder_inputs = decoder->encoder_inputs});
    decoder->num_computed_tokens += tokens.count;
    return model_runner_execute(&decoder->runner, &decoder->batch, targets);
}

const float *scorer_logits(Scorer *decoder, Tokens tokens)
{
    const Pass *pass = &decoder->runner.pass;
    Tensor logits = chunk_run(decoder, tokens, NULL);
    if (decoder->world->rank == decoder->root)
        backend_download(pass->backend, decoder->logits, logits);
    backend_synchronize(pass->backend, STREAM_COMPUTE);
    world_broadcast(decoder->world, decoder->root, decoder->logits,
                    tokens.count * pass->placement->model->vocab_size * (int64_t)sizeof(float));
    return decoder->logits;
}

bool scorer_add_loss(Scorer *decoder, Tokens tokens, const int32_t *targets, __int128 *sum)
{
    const Pass *pass = &decoder->runner.pass;
    bool finite = true;
    for (decoder->num_computed_tokens = 0; decoder->num_computed_tokens < tokens.count;) {
        int64_t loss[2];
        chunk_run(decoder,
                  (Tokens){tokens.ids + decoder->num_computed_tokens,
                           min_i64(SCORER_CHUNK_TOKENS, tokens.count - decoder->num_computed_tokens)},
                  targets + decoder->num_computed_tokens);
        backend_download(pass->backend, loss, pass->loss.sums);
        kernel_clear(pass->backend, &(ClearArgs){pass->loss.sums});
        backend_synchronize(pass->backend, STREAM_COMPUTE);
        /* Every tensor rank of the last stage has the same, and the other stages none. */
        *sum += pass->placement->mesh.tensor.index == 0 ? loss[0] : 0;
        finite &= !loss[1];
    }
    return finite;
}
