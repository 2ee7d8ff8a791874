#include "models/inference/limits.h"

#include "core/number.h"
#include "models/inference/sampling.h"
#include "models/nn/steering.h"

enum {
    CPU_SEQUENCES = 64,
    GPU_SEQUENCES = 256,
    CPU_PASS_TOKENS = 512,
    GPU_PASS_TOKENS = 4096,
    /* Logits of a prompt that is scored, in one pass. */
    LEAST_LOGIT_ROWS = 64,
    /* Rows of the cache and of an order's page table are counted in 32 bits. */
    MOST_CACHE_TOKENS = 1 << 30,
    /* A budget lowers no limit below these. */
    LEAST_PASS_TOKENS = 16,
    LEAST_CONTEXT = 256,
    /* What the scheduler keeps on the host for each page. */
    PAGE_RECORD_BYTES = 192,
};

/* The share of the memory that is left over which goes to the cache. A host has other uses for its own, and so
 * has a budget. */
#define CPU_CACHE_SHARE 0.25
#define GPU_CACHE_SHARE 0.85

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
    const Model *model = plan->site.place->model;
    const Encoder *encoder = &model->encoder;
    bool on_gpus = plan->site.world->on_gpus;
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
    plan->room.steered_blocks = limits->steers ? steering_blocks(model) : 0;
    return limits->sequences > 0 ||
           FAIL_INPUT(error, "a context may have at most %s tokens", number_as_count(MOST_CACHE_TOKENS).text);
}

/* On a CPU that includes the orders and the sequences' tokens. The last stage also samples. */
static int64_t working_bytes(const RunnerPlan *plan)
{
    Site site = plan->site;
    OrderRoom room = plan->room;
    int64_t order =
        order_most_counts(room).pages * (int64_t)sizeof(int32_t) + room.encoder_rows * encoder_row_bytes(&room.encoder);
    if (room.steered_blocks)
        order += room.rows * (int64_t)sizeof(Steer) + room.sequences * room.steered_blocks * 2 * (int64_t)sizeof(Noise);
    int64_t on_host = site.place->mesh.pipeline.size * order + room.sequences * room.context * (int64_t)sizeof(int32_t);
    int64_t sampler = axis_is_last(site.place->mesh.pipeline)
                          ? token_sampler_measure(site.backend, site.place->model, room.logit_rows)
                          : 0;
    return runner_measure(*plan, NULL) + sampler + (backend_is_gpu(site.backend) ? 0 : on_host);
}

static int64_t cache_bytes(const Budget *budget, int64_t tokens)
{
    return divide_up(tokens, PAGE_ROWS) * budget->page;
}

/* Halves a limit that the user has left open, if it costs more than a quarter of what a budget has to spare. */
static bool limits_lower(const Budget *budget, const RunnerPlan *plan, EngineLimits asked, EngineLimits *tried)
{
    const World *world = plan->site.world;
    OrderRoom room = plan->room;
    int64_t spare = budget_spare(budget);
    int64_t cache = cache_bytes(budget, max_i64(asked.cache_tokens, sequence_span(&room.encoder, room.context)));
    bool cache_costs = world_max(world, cache > spare / 4) && !asked.cache_tokens;
    bool passes_cost = world_max(world, working_bytes(plan) > (spare - cache) / 4);
    int64_t least_rows = max_i64(LEAST_PASS_TOKENS, asked.sequences);
    bool passes_yield = !asked.pass_tokens && room.rows > least_rows;
    int64_t least_context = LEAST_CONTEXT + room.encoder.spliced.count;
    if (!asked.context && room.context > least_context && (cache_costs || (passes_cost && !passes_yield)))
        tried->context = max_i64(least_context, room.context / 2);
    else if (passes_yield && passes_cost)
        tried->pass_tokens = max_i64(least_rows, room.rows / 2);
    else
        return false;
    return true;
}

static void cache_choose(const Budget *budget, int64_t working, RunnerPlan *plan, EngineLimits *limits)
{
    Site site = plan->site;
    const Encoder *encoder = &plan->room.encoder;
    int64_t context = plan->room.context;
    int64_t affordable =
        PAGE_ROWS * world_min(site.world, max_i64(0, budget_spare(budget) - working) / max_i64(1, budget->page));
    int64_t least = order_cache_need(encoder, max_i64(PAGE_ROWS, site.budget ? context : limits->context));
    double share = site.world->on_gpus && !site.budget ? GPU_CACHE_SHARE : CPU_CACHE_SHARE;
    if (!limits->cache_tokens)
        limits->cache_tokens = max_i64(
            least, min_i64((int64_t)((double)affordable * share), limits->sequences * sequence_span(encoder, context)));
    limits->cache_tokens = round_up(min_i64(limits->cache_tokens, MOST_CACHE_TOKENS), PAGE_ROWS);
    limits->context = plan->room.context = min_i64(context, order_context_within(encoder, limits->cache_tokens));
    plan->pages = limits->cache_tokens / PAGE_ROWS;
}

bool limits_choose(Pool *pool, Site site, EngineLimits *limits, RunnerPlan *plan, Allotment *memory, Error *error)
{
    const EngineLimits asked = *limits;
    *plan = (RunnerPlan){site, .purpose = PURPOSE_PREDICT};
    if (!room_choose(plan, limits, error))
        return false;
    int64_t context = plan->room.context;
    Budget budget = budget_open(pool, *plan);
    budget.page += backend_is_gpu(site.backend) ? 0 : PAGE_RECORD_BYTES;
    for (EngineLimits tried = asked; site.budget && limits_lower(&budget, plan, asked, &tried);) {
        *limits = tried;
        if (!room_choose(plan, limits, error))
            return false;
    }
    int64_t working = working_bytes(plan);
    cache_choose(&budget, working, plan, limits);
    *memory = budget_divide(pool, &budget, working, plan);
    if (memory->fits && limits->context < context)
        log_notice(site.log, "memory limits the context to %s of the model's %s tokens",
                   number_as_count(limits->context).text, number_as_count(context).text);
    return true;
}
