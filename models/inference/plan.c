#include "models/inference/plan.h"

#include "core/number.h"
#include "models/inference/proofs/hook.h"
#include "models/inference/sampling/sampler.h"

enum {
    CPU_SEQUENCES = 64,
    GPU_SEQUENCES = 256,
    CPU_PASS_TOKENS = 512,
    GPU_PASS_TOKENS = 4096,
    /* Logits of a prompt that is scored, in one pass. */
    MIN_LOGIT_ROWS = 64,
    /* Rows of the cache and of an order's page table are counted in 32 bits. */
    MAX_CACHE_TOKENS = 1 << 30,
    /* A budget lowers no limit below these. */
    MIN_PASS_TOKENS = 16,
    MIN_CONTEXT = 256,
    /* What the scheduler keeps on the host for each page. */
    PAGE_RECORD_BYTES = 192,
};

/* The share of the memory that is left over which goes to the cache. A host has other uses for its own, and so
 * has a budget. */
#define CPU_CACHE_SHARE 0.25
#define GPU_CACHE_SHARE 0.85

/* The rows of the cache, in whole pages, that one sequence can need. */
static int64_t sequence_span(const EncoderConfig *encoder, int64_t context)
{
    return round_up(kv_cache_tokens_for_length(encoder, context), KV_BLOCK_SIZE);
}

/* About a pass's worth, and at least one whole exhibit, but no more than the running sequences can bring. */
static int64_t encoder_rows_choose(const EncoderConfig *encoder, const EngineConfig *limits, int64_t context)
{
    if (encoder->mode != ENCODER_SPLICED)
        return encoder->mode ? min_i64(max_i64(context, limits->max_num_batched_tokens), limits->max_num_seqs * context)
                             : 0;
    int64_t exhibits = min_i64(limits->max_num_batched_tokens / encoder->rows_per_input,
                               limits->max_num_seqs * (context / encoder->spliced_rows.count));
    return max_i64(1, exhibits) * encoder->rows_per_input;
}

static bool room_choose(RunnerPlan *plan, EngineConfig *limits, Error *error)
{
    const Model *model = plan->site.place->model;
    const EncoderConfig *encoder = &model->encoder;
    bool on_gpus = plan->site.world->on_gpus;
    /* A sequence's last token is never fed, so it needs no position. */
    if (model->has_learned_positions && limits->max_model_len > model->context_length + 1)
        return FAIL_INPUT(error, "the model has only %lld positions; ask for no longer a context",
                          (long long)model->context_length);
    if (limits->kv_cache_tokens &&
        kv_cache_tokens_for_length(encoder, max_i64(1, limits->max_model_len)) > limits->kv_cache_tokens)
        return FAIL_INPUT(error, "a cache of %s tokens cannot hold a context of %s; raise the one or lower the other",
                          number_format_count(limits->kv_cache_tokens).text,
                          number_format_count(max_i64(1, limits->max_model_len)).text);
    int64_t context = limits->max_model_len ? limits->max_model_len
                                            : min_i64(model->context_length, MAX_CACHE_TOKENS / GPU_SEQUENCES);
    context =
        min_i64(context, limits->kv_cache_tokens ? kv_cache_max_length(encoder, limits->kv_cache_tokens) : context);
    limits->max_num_seqs = limits->max_num_seqs ? limits->max_num_seqs : on_gpus ? GPU_SEQUENCES : CPU_SEQUENCES;
    /* An image's places should fit into one pass beside the replies. */
    if (!limits->max_num_batched_tokens)
        limits->max_num_batched_tokens =
            max_i64(on_gpus ? GPU_PASS_TOKENS : CPU_PASS_TOKENS,
                    encoder->mode == ENCODER_SPLICED ? encoder->spliced_rows.count + limits->max_num_seqs : 0);
    limits->max_num_seqs = min_i64(limits->max_num_seqs, min_i64(limits->max_num_batched_tokens,
                                                                 MAX_CACHE_TOKENS / sequence_span(encoder, context)));
    int64_t encoder_rows = encoder_rows_choose(encoder, limits, context);
    limits->max_num_batched_tokens = min_i64(limits->max_num_batched_tokens, limits->max_num_seqs * context);
    int64_t logit_rows = limits->max_num_seqs == 1
                             ? 1
                             : min_i64(limits->max_num_batched_tokens, max_i64(limits->max_num_seqs, MIN_LOGIT_ROWS));
    plan->room = (BatchLimits){.max_tokens = limits->max_num_batched_tokens,
                               .max_seqs = limits->max_num_seqs,
                               .max_logits = logit_rows,
                               .max_model_len = context,
                               .encoder = *encoder,
                               .max_encoder_rows = encoder_rows};
    plan->room.steered_blocks = limits->steers ? proof_layer_count(model) : 0;
    return limits->max_num_seqs > 0 ||
           FAIL_INPUT(error, "a context may have at most %s tokens", number_format_count(MAX_CACHE_TOKENS).text);
}

/* On a CPU that includes the orders and the sequences' tokens. The last stage also samples. */
static int64_t working_bytes(const RunnerPlan *plan)
{
    Site site = plan->site;
    BatchLimits room = plan->room;
    int64_t order = batch_limits_max_counts(room).kv_blocks * (int64_t)sizeof(int32_t) +
                    room.max_encoder_rows * encoder_row_bytes(&room.encoder);
    if (room.steered_blocks)
        order += room.max_tokens * (int64_t)sizeof(SeededRow) +
                 room.max_seqs * room.steered_blocks * 2 * (int64_t)sizeof(NoiseRow);
    int64_t on_host =
        site.place->mesh.pipeline.size * order + room.max_seqs * room.max_model_len * (int64_t)sizeof(int32_t);
    int64_t sampler = axis_is_last(site.place->mesh.pipeline)
                          ? token_sampler_bytes(site.backend, site.place->model, room.max_logits)
                          : 0;
    return model_runner_measure(*plan, NULL) + sampler + (backend_is_gpu(site.backend) ? 0 : on_host);
}

static int64_t cache_bytes(const Budget *budget, int64_t tokens)
{
    return ceil_div(tokens, KV_BLOCK_SIZE) * budget->page;
}

/* Halves a limit that the user has left open, if it costs more than a quarter of what a budget has to spare. */
static bool limits_lower(const Budget *budget, const RunnerPlan *plan, EngineConfig asked, EngineConfig *tried)
{
    const World *world = plan->site.world;
    BatchLimits room = plan->room;
    int64_t spare = budget_spare(budget);
    int64_t cache =
        cache_bytes(budget, max_i64(asked.kv_cache_tokens, sequence_span(&room.encoder, room.max_model_len)));
    bool cache_costs = world_max(world, cache > spare / 4) && !asked.kv_cache_tokens;
    bool passes_cost = world_max(world, working_bytes(plan) > (spare - cache) / 4);
    int64_t least_rows = max_i64(MIN_PASS_TOKENS, asked.max_num_seqs);
    bool passes_yield = !asked.max_num_batched_tokens && room.max_tokens > least_rows;
    int64_t least_context = MIN_CONTEXT + room.encoder.spliced_rows.count;
    if (!asked.max_model_len && room.max_model_len > least_context && (cache_costs || (passes_cost && !passes_yield)))
        tried->max_model_len = max_i64(least_context, room.max_model_len / 2);
    else if (passes_yield && passes_cost)
        tried->max_num_batched_tokens = max_i64(least_rows, room.max_tokens / 2);
    else
        return false;
    return true;
}

static void cache_choose(const Budget *budget, int64_t working, RunnerPlan *plan, EngineConfig *limits)
{
    Site site = plan->site;
    const EncoderConfig *encoder = &plan->room.encoder;
    int64_t context = plan->room.max_model_len;
    int64_t affordable =
        KV_BLOCK_SIZE * world_min(site.world, max_i64(0, budget_spare(budget) - working) / max_i64(1, budget->page));
    int64_t least =
        kv_cache_tokens_for_length(encoder, max_i64(KV_BLOCK_SIZE, site.budget ? context : limits->max_model_len));
    double share = site.world->on_gpus && !site.budget ? GPU_CACHE_SHARE : CPU_CACHE_SHARE;
    if (!limits->kv_cache_tokens)
        limits->kv_cache_tokens = max_i64(least, min_i64((int64_t)((double)affordable * share),
                                                         limits->max_num_seqs * sequence_span(encoder, context)));
    limits->kv_cache_tokens = round_up(min_i64(limits->kv_cache_tokens, MAX_CACHE_TOKENS), KV_BLOCK_SIZE);
    limits->max_model_len = plan->room.max_model_len =
        min_i64(context, kv_cache_max_length(encoder, limits->kv_cache_tokens));
    plan->pages = limits->kv_cache_tokens / KV_BLOCK_SIZE;
}

bool limits_choose(Pool *pool, Site site, EngineConfig *limits, RunnerPlan *plan, MemoryBreakdown *memory, Error *error)
{
    const EngineConfig asked = *limits;
    *plan = (RunnerPlan){.site = site, .purpose = PASS_INFERENCE};
    if (!room_choose(plan, limits, error))
        return false;
    int64_t context = plan->room.max_model_len;
    Budget budget = budget_open(pool, *plan);
    budget.page += backend_is_gpu(site.backend) ? 0 : PAGE_RECORD_BYTES;
    for (EngineConfig tried = asked; site.budget && limits_lower(&budget, plan, asked, &tried);) {
        *limits = tried;
        if (!room_choose(plan, limits, error))
            return false;
    }
    int64_t working = working_bytes(plan);
    cache_choose(&budget, working, plan, limits);
    *memory = budget_divide(pool, &budget, working, plan);
    if (memory->fits && limits->max_model_len < context)
        log_notice(site.log, "memory limits the context to %s of the model's %s tokens",
                   number_format_count(limits->max_model_len).text, number_format_count(context).text);
    return true;
}
