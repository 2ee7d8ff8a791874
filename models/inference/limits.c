#include "models/inference/limits.h"

#include "core/number.h"

enum {
    CPU_SEQUENCES = 64,
    GPU_SEQUENCES = 256,
    CPU_PASS_TOKENS = 512,
    GPU_PASS_TOKENS = 4096,
    /* Logits of a prompt that is scored, in one pass. */
    LEAST_LOGIT_ROWS = 64,
    /* Rows of the cache and of an order's page table are counted in 32 bits. */
    MOST_CACHE_TOKENS = 1 << 30,
};

/* The share of the memory that is left over which goes to the cache. A host has other uses for its own. */
#define CPU_CACHE_SHARE 0.25
#define GPU_CACHE_SHARE 0.85

bool limits_refuse_memory(const RunnerPlan *plan, RunnerBytes bytes, int64_t tokens, Error *error)
{
    int64_t needed = world_max(plan->world, bytes.fixed + divide_up(tokens, PAGE_ROWS) * bytes.page);
    return FAIL_INPUT(error,
                      "the model with room for %s tokens needs %s on a rank, which has %s; ask for fewer tokens or use "
                      "more hosts",
                      number_as_count(tokens).text, number_as_size(needed).text,
                      number_as_size(plan->world->device_memory).text);
}

/* The rows of the cache, in whole pages, that one sequence can need. */
static int64_t sequence_span(const Encoder *encoder, int64_t context)
{
    return round_up(order_cache_need(encoder, context), PAGE_ROWS);
}

/* About a pass's worth, and at least one whole exhibit, but no more than the running sequences can bring. */
static int64_t encoder_rows_choose(const Encoder *encoder, const EngineLimits *limits, int64_t context)
{
    if (encoder->use != ENCODER_SPLICED)
        return encoder->use ? min_i64(max_i64(context, limits->pass_tokens), limits->sequences * context) : 0;
    int64_t exhibits =
        min_i64(limits->pass_tokens / encoder->exhibit_rows, limits->sequences * (context / encoder->spliced.count));
    return max_i64(1, exhibits) * encoder->exhibit_rows;
}

static bool room_choose(RunnerPlan *plan, EngineLimits *limits, Error *error)
{
    const Model *model = plan->place->model;
    const Encoder *encoder = &model->encoder;
    bool on_gpus = plan->world->on_gpus;
    /* A sequence's last token is never fed, so it needs no position. */
    if (model->context_is_fixed && limits->context > model->context_length + 1)
        return FAIL_INPUT(error, "the model has only %lld positions; ask for no longer a context",
                          (long long)model->context_length);
    if (limits->cache_tokens && order_cache_need(encoder, max_i64(1, limits->context)) > limits->cache_tokens)
        return FAIL_INPUT(error, "a cache of %s tokens cannot hold a context of %s; raise the one or lower the other",
                          number_as_count(limits->cache_tokens).text,
                          number_as_count(max_i64(1, limits->context)).text);
    int64_t context =
        limits->context ? limits->context : min_i64(model->context_length, MOST_CACHE_TOKENS / GPU_SEQUENCES);
    context = min_i64(context, limits->cache_tokens ? order_context_within(encoder, limits->cache_tokens) : context);
    limits->sequences = limits->sequences ? limits->sequences : on_gpus ? GPU_SEQUENCES : CPU_SEQUENCES;
    /* An image's places should fit into one pass beside the replies. */
    if (!limits->pass_tokens)
        limits->pass_tokens = max_i64(on_gpus ? GPU_PASS_TOKENS : CPU_PASS_TOKENS,
                                      encoder->use == ENCODER_SPLICED ? encoder->spliced.count + limits->sequences : 0);
    limits->sequences =
        min_i64(limits->sequences, min_i64(limits->pass_tokens, MOST_CACHE_TOKENS / sequence_span(encoder, context)));
    int64_t encoder_rows = encoder_rows_choose(encoder, limits, context);
    limits->pass_tokens = min_i64(limits->pass_tokens, limits->sequences * context);
    int64_t logit_rows =
        limits->sequences == 1 ? 1 : min_i64(limits->pass_tokens, max_i64(limits->sequences, LEAST_LOGIT_ROWS));
    plan->room = (OrderRoom){limits->pass_tokens, limits->sequences, logit_rows, context, *encoder, encoder_rows};
    return limits->sequences > 0 ||
           FAIL_INPUT(error, "a context may have at most %s tokens", number_as_count(MOST_CACHE_TOKENS).text);
}

bool limits_choose(Pool *pool, Log *log, RunnerPlan *plan, EngineLimits *limits, Error *error)
{
    const World *world = plan->world;
    RunnerBytes bytes;
    if (!room_choose(plan, limits, error) || !runner_measure(pool, log, *plan, &bytes, error))
        return false;
    int64_t context = plan->room.context;
    int64_t affordable =
        PAGE_ROWS * world_min(world, max_i64(0, world->device_memory - bytes.fixed) / max_i64(1, bytes.page));
    const Encoder *encoder = &plan->room.encoder;
    int64_t least = max_i64(limits->cache_tokens, order_cache_need(encoder, max_i64(PAGE_ROWS, limits->context)));
    if (least > affordable)
        return limits_refuse_memory(plan, bytes, least, error);
    if (!limits->cache_tokens) {
        int64_t share = (int64_t)((double)affordable * (world->on_gpus ? GPU_CACHE_SHARE : CPU_CACHE_SHARE));
        limits->cache_tokens = max_i64(least, min_i64(share, limits->sequences * sequence_span(encoder, context)));
    }
    limits->cache_tokens = round_up(min_i64(limits->cache_tokens, MOST_CACHE_TOKENS), PAGE_ROWS);
    limits->context = plan->room.context = min_i64(context, order_context_within(encoder, limits->cache_tokens));
    if (limits->context < context)
        log_notice(log, "memory limits the context to %s of the model's %s tokens",
                   number_as_count(limits->context).text, number_as_count(context).text);
    return true;
}
