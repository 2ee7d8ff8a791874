/* Chooses max_model_len, max_num_seqs, max_num_batched_tokens and the size of the KV cache. */
#include "models/inference/plan.h"

#include "core/number.h"
#include "models/inference/engine/model_runner.h"
#include "models/inference/memory_budget.h"
#include "models/inference/sampling/sampler.h"
#include "models/inference/scorer.h"

enum {
    CPU_MAX_NUM_SEQS = 64,
    GPU_MAX_NUM_SEQS = 256,
    CPU_MAX_NUM_BATCHED_TOKENS = 512,
    GPU_MAX_NUM_BATCHED_TOKENS = 4096,
    /* A step can give at least this many prompt logprobs. */
    MIN_LOGIT_ROWS = 64,
    /* Slots of the KV cache and entries of block tables are counted in 32 bits. */
    MAX_KV_CACHE_TOKENS = 1 << 30,
    /* A memory budget lowers no limit below these. */
    MIN_BATCHED_TOKENS = 16,
    MIN_MODEL_LEN = 256,
    /* The block pool keeps this much on the host for each KV block. */
    BLOCK_POOL_ENTRY_BYTES = 192,
};

/* The KV cache gets this share of the memory that is left over. A host has other uses for its memory, and under a
 * budget the weights have. */
#define SHARED_MEMORY_KV_CACHE_SHARE 0.25
#define GPU_KV_CACHE_SHARE 0.85

/* Returns the slots of the KV cache, in whole blocks, that one sequence can need. */
static int64_t slots_per_sequence(const EncoderConfig *encoder, int64_t max_model_len)
{
    return round_up(kv_cache_tokens_for_length(encoder, max_model_len), KV_BLOCK_SIZE);
}

static bool config_check(const EngineConfig *config, Error *error)
{
    const Model *model = config->placement->model;
    /* A sequence's last token is never computed, so it needs no position. */
    if (model->has_learned_positions && config->max_model_len > model->context_length + 1)
        return FAIL_INPUT(error, "the model has only %lld positions; ask for no longer a context",
                          (long long)model->context_length);
    int64_t length = max_i64(1, config->max_model_len);
    if (config->kv_cache_tokens && kv_cache_tokens_for_length(&model->encoder, length) > config->kv_cache_tokens)
        return FAIL_INPUT(error,
                          "a KV cache of %s tokens cannot hold a context of %s; raise the one or lower the other",
                          number_format_count(config->kv_cache_tokens).text, number_format_count(length).text);
    return true;
}

static int64_t max_model_len_choose(const EngineConfig *config)
{
    const Model *model = config->placement->model;
    int64_t length = config->max_model_len;
    if (!length)
        length = min_i64(model->context_length, MAX_KV_CACHE_TOKENS / GPU_MAX_NUM_SEQS);
    if (config->kv_cache_tokens)
        length = min_i64(length, kv_cache_max_length(&model->encoder, config->kv_cache_tokens));
    return length;
}

static int64_t max_seqs_choose(const EngineConfig *config)
{
    if (config->max_num_seqs)
        return config->max_num_seqs;
    return config->world->on_gpus ? GPU_MAX_NUM_SEQS : CPU_MAX_NUM_SEQS;
}

static int64_t max_tokens_choose(const EngineConfig *config, int64_t max_seqs)
{
    const EncoderConfig *encoder = &config->placement->model->encoder;
    if (config->max_num_batched_tokens)
        return config->max_num_batched_tokens;
    int64_t tokens = config->world->on_gpus ? GPU_MAX_NUM_BATCHED_TOKENS : CPU_MAX_NUM_BATCHED_TOKENS;
    /* An image's placeholders should fit into one step beside the decodes. */
    if (encoder->mode == ENCODER_SPLICED)
        tokens = max_i64(tokens, encoder->spliced_rows.count + max_seqs);
    return tokens;
}

/* The encoder gets about as many rows as a step has tokens, and at least one whole input. It gets no more than the
 * running sequences can bring. */
static int64_t max_encoder_rows_choose(const BatchLimits *limits)
{
    const EncoderConfig *encoder = &limits->encoder;
    if (encoder->mode == ENCODER_NONE)
        return 0;
    if (encoder->mode == ENCODER_CROSS_ATTENTION)
        return min_i64(max_i64(limits->max_model_len, limits->max_tokens), limits->max_seqs * limits->max_model_len);
    int64_t images_per_sequence = limits->max_model_len / encoder->spliced_rows.count;
    int64_t images = min_i64(limits->max_tokens / encoder->rows_per_input, limits->max_seqs * images_per_sequence);
    return max_i64(1, images) * encoder->rows_per_input;
}

/* Fills in the defaults, whatever the memory. */
static bool batch_limits_choose(const EngineConfig *config, BatchLimits *limits, Error *error)
{
    if (!config_check(config, error))
        return false;
    *limits = (BatchLimits){
        .max_model_len = max_model_len_choose(config),
        .max_seqs = max_seqs_choose(config),
        .encoder = config->placement->model->encoder,
        .extension = config->extension,
    };
    limits->max_tokens = max_tokens_choose(config, limits->max_seqs);
    int64_t addressable_seqs = MAX_KV_CACHE_TOKENS / slots_per_sequence(&limits->encoder, limits->max_model_len);
    limits->max_seqs = min_i64(limits->max_seqs, min_i64(limits->max_tokens, addressable_seqs));
    if (limits->max_seqs < 1)
        return FAIL_INPUT(error, "a context may have at most %s tokens", number_format_count(MAX_KV_CACHE_TOKENS).text);

    limits->max_encoder_rows = max_encoder_rows_choose(limits);
    limits->max_tokens = min_i64(limits->max_tokens, limits->max_seqs * limits->max_model_len);
    limits->max_logits = 1;
    if (limits->max_seqs > 1)
        limits->max_logits = min_i64(limits->max_tokens, max_i64(limits->max_seqs, MIN_LOGIT_ROWS));
    return true;
}

/* The driver schedules for every data-parallel rank. */
static int64_t scheduler_count(const EngineConfig *config)
{
    Axis data = config->placement->mesh.data;
    return data.index == 0 ? data.size : 1;
}

/* Returns the host memory of the batches in flight and of the running sequences' tokens. */
static int64_t scheduler_host_bytes(const InferencePlan *plan)
{
    const BatchLimits *limits = &plan->batch_limits;
    int64_t batch = batch_limits_max_counts(*limits).kv_blocks * (int64_t)sizeof(int32_t) +
                    limits->max_encoder_rows * encoder_row_bytes(&limits->encoder);
    if (limits->extension)
        batch += limits->max_tokens * limits->extension->host_bytes_per_token +
                 limits->max_seqs * limits->extension->host_bytes_per_sequence;
    int64_t tokens = limits->max_seqs * limits->max_model_len * (int64_t)sizeof(int32_t);
    return scheduler_count(&plan->config) * (plan->config.placement->mesh.pipeline.size * batch + tokens);
}

/* Returns what an engine needs besides the weights and the KV cache. Host memory counts only on a CPU. */
static int64_t engine_working_bytes(const InferencePlan *plan)
{
    const EngineConfig *config = &plan->config;
    int64_t bytes = model_runner_measure(plan, NULL);
    if (axis_is_last(config->placement->mesh.pipeline))
        bytes += token_sampler_bytes(config->backend, config->placement->model, plan->batch_limits.max_logits);
    if (!backend_is_gpu(config->backend))
        bytes += scheduler_host_bytes(plan);
    return bytes;
}

/* Returns the host memory that each KV block takes in the block pools. It counts only on a CPU. */
static int64_t block_pool_entry_bytes(const EngineConfig *config)
{
    return backend_is_gpu(config->backend) ? 0 : scheduler_count(config) * BLOCK_POOL_ENTRY_BYTES;
}

/* Collective. Under a memory budget, it halves one limit in `lowered` that the caller has left open and that costs more
 * than a quarter of the spare memory. Returns false if there is none. */
static bool limits_halve_one(const MemoryBudget *budget, const InferencePlan *plan, EngineConfig *lowered)
{
    const EngineConfig *asked = &plan->config;
    const BatchLimits *limits = &plan->batch_limits;
    int64_t spare = memory_budget_spare(budget);
    int64_t slots = max_i64(asked->kv_cache_tokens, slots_per_sequence(&limits->encoder, limits->max_model_len));
    int64_t kv_cache = ceil_div(slots, KV_BLOCK_SIZE) * budget->kv_block_bytes;
    bool kv_cache_is_costly = world_max(asked->world, kv_cache > spare / 4) && !asked->kv_cache_tokens;
    bool batch_is_costly = world_max(asked->world, engine_working_bytes(plan) > (spare - kv_cache) / 4);

    int64_t min_tokens = max_i64(MIN_BATCHED_TOKENS, asked->max_num_seqs);
    int64_t min_length = MIN_MODEL_LEN + limits->encoder.spliced_rows.count;
    bool can_lower_tokens = !asked->max_num_batched_tokens && limits->max_tokens > min_tokens;
    bool can_lower_length = !asked->max_model_len && limits->max_model_len > min_length;
    if (can_lower_length && (kv_cache_is_costly || (batch_is_costly && !can_lower_tokens))) {
        lowered->max_model_len = max_i64(min_length, limits->max_model_len / 2);
        return true;
    }
    if (can_lower_tokens && batch_is_costly) {
        lowered->max_num_batched_tokens = max_i64(min_tokens, limits->max_tokens / 2);
        return true;
    }
    return false;
}

/* Collective. Returns a share of the memory that `working_bytes` leave, but no more than the running sequences can
 * fill. It holds at least one sequence of the length that was asked for, or that a budget has settled on. */
static int64_t kv_cache_tokens_choose(const MemoryBudget *budget, const InferencePlan *plan, int64_t working_bytes)
{
    const EngineConfig *config = &plan->config;
    const BatchLimits *limits = &plan->batch_limits;
    if (config->kv_cache_tokens)
        return config->kv_cache_tokens;
    int64_t free_bytes = max_i64(0, memory_budget_spare(budget) - working_bytes);
    int64_t affordable = KV_BLOCK_SIZE * world_min(config->world, free_bytes / max_i64(1, budget->kv_block_bytes));
    bool has_whole_gpu = config->world->on_gpus && !config->memory_budget;
    double share = has_whole_gpu ? GPU_KV_CACHE_SHARE : SHARED_MEMORY_KV_CACHE_SHARE;
    int64_t useful = limits->max_seqs * slots_per_sequence(&limits->encoder, limits->max_model_len);

    int64_t promised_length = config->memory_budget ? limits->max_model_len : config->max_model_len;
    int64_t min_tokens = kv_cache_tokens_for_length(&limits->encoder, max_i64(KV_BLOCK_SIZE, promised_length));
    return max_i64(min_tokens, min_i64((int64_t)((double)affordable * share), useful));
}

static bool plan_for_engine(Pool *pool, InferencePlan *plan, Error *error)
{
    const EngineConfig *config = &plan->config;
    BatchLimits *limits = &plan->batch_limits;
    if (!batch_limits_choose(config, limits, error))
        return false;
    int64_t wanted_length = limits->max_model_len;

    MemoryBudget budget = memory_budget_measure(pool, plan);
    budget.kv_block_bytes += block_pool_entry_bytes(config);
    EngineConfig lowered = *config;
    while (config->memory_budget && limits_halve_one(&budget, plan, &lowered))
        if (!batch_limits_choose(&lowered, limits, error))
            return false;

    int64_t working_bytes = engine_working_bytes(plan);
    int64_t kv_cache_tokens = min_i64(kv_cache_tokens_choose(&budget, plan, working_bytes), MAX_KV_CACHE_TOKENS);
    plan->kv_blocks = ceil_div(kv_cache_tokens, KV_BLOCK_SIZE);
    int64_t cacheable_length = kv_cache_max_length(&limits->encoder, plan->kv_blocks * KV_BLOCK_SIZE);
    limits->max_model_len = min_i64(limits->max_model_len, cacheable_length);

    memory_budget_divide(pool, &budget, working_bytes, plan);
    if (plan->memory.fits && limits->max_model_len < wanted_length)
        log_notice(config->log, "memory limits the context to %s of the model's %s tokens",
                   number_format_count(limits->max_model_len).text, number_format_count(wanted_length).text);
    return true;
}

/* A scorer runs one sequence, in chunks of a fixed size. */
static void plan_for_scorer(Pool *pool, InferencePlan *plan)
{
    const EngineConfig *config = &plan->config;
    const Model *model = config->placement->model;
    int64_t chunk_tokens = min_i64(SCORER_CHUNK_TOKENS, config->max_model_len);
    plan->batch_limits = (BatchLimits){
        .max_tokens = chunk_tokens,
        .max_seqs = 1,
        .max_logits = config->task == TASK_LOGITS ? chunk_tokens : 0,
        .max_model_len = config->max_model_len,
        .encoder = model->encoder,
        .max_encoder_rows = config->max_encoder_rows,
    };
    plan->kv_blocks = slots_per_sequence(&model->encoder, config->max_model_len) / KV_BLOCK_SIZE;

    MemoryBudget budget = memory_budget_measure(pool, plan);
    int64_t working_bytes = model_runner_measure(plan, NULL);
    if (!backend_is_gpu(config->backend))
        working_bytes += plan->batch_limits.max_logits * model->vocab_size * (int64_t)sizeof(float) +
                         config->max_encoder_rows * encoder_row_bytes(&model->encoder);
    memory_budget_divide(pool, &budget, working_bytes, plan);
}

/* Two of a trainer's axes move no weight, so inference can do without them: sequence parallelism is off, and
 * context-parallel ranks serve as further data-parallel ranks. */
static const Placement *placement_for_inference(Pool *pool, const Placement *trained)
{
    Placement *placement = POOL_NEW(pool, Placement, 1);
    *placement = *trained;
    placement->mesh = mesh_context_as_data(trained->mesh);
    placement->mesh.sequence_parallel = false;
    return placement;
}

static void config_fill_in_limits(InferencePlan *plan)
{
    plan->config.max_model_len = plan->batch_limits.max_model_len;
    plan->config.max_num_seqs = plan->batch_limits.max_seqs;
    plan->config.max_num_batched_tokens = plan->batch_limits.max_tokens;
    plan->config.kv_cache_tokens = plan->kv_blocks * KV_BLOCK_SIZE;
}

bool inference_plan_create(Pool *pool, EngineConfig config, InferencePlan *plan, Error *error)
{
    *plan = (InferencePlan){.config = config};
    if (config.task != TASK_GENERATE)
        plan_for_scorer(pool, plan);
    else if (!plan_for_engine(pool, plan, error))
        return false;
    config_fill_in_limits(plan);
    return true;
}

bool inference_plan_for_trainer(Pool *pool, EngineConfig config, InferencePlan *plan, Error *error)
{
    config.placement = placement_for_inference(pool, config.placement);
    *plan = (InferencePlan){.config = config};
    if (!batch_limits_choose(&config, &plan->batch_limits, error))
        return false;
    plan->kv_blocks = ceil_div(min_i64(config.kv_cache_tokens, MAX_KV_CACHE_TOKENS), KV_BLOCK_SIZE);
    int64_t block_bytes = model_runner_kv_block_bytes(config.placement) + block_pool_entry_bytes(&config);
    plan->memory =
        (MemoryBreakdown){.working_set = engine_working_bytes(plan), .kv_cache = plan->kv_blocks * block_bytes};
    config_fill_in_limits(plan);
    return true;
}
