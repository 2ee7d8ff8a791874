/* Measures a rank's fixed memory costs, and makes the offload plan and the memory breakdown. */
#include "models/inference/memory_budget.h"

#include "core/system/host.h"
#include "models/inference/engine/model_runner.h"
#include "models/inference/model_loader.h"
#include "models/weights/stores/panel_store.h"
#include "parallel/communicators.h"

enum {
    /* This covers code that has not run yet, stacks, small allocations, and the buffers for loading a container. */
    HEADROOM_BYTES = 12 * MIB,
    THREAD_HEADROOM_BYTES = 256 * KIB,
    /* Open MPI has buffers for each rank of the host, and touches them only as they are used. */
    PEER_HEADROOM_BYTES = 4 * MIB,
    /* What a process has at its start varies by less than this. */
    PROCESS_JITTER_BYTES = 2 * MIB,
};

/* Traces how the ops access each parameter. A second trace without encoder inputs finds those that every step reads. */
static const WeightAccess *accesses_trace(Pool *pool, const InferencePlan *plan)
{
    int count = plan->config.placement->model->parameter_count;
    WeightAccess *accesses = POOL_NEW(pool, WeightAccess, count);
    model_runner_measure(plan, accesses);

    WeightAccess *decode_accesses = POOL_NEW(pool, WeightAccess, count);
    InferencePlan decoding = *plan;
    decoding.batch_limits.max_encoder_rows = 0;
    model_runner_measure(&decoding, decode_accesses);
    for (int i = 0; i < count; i++)
        if (decode_accesses[i] & ACCESS_SEQUENTIAL)
            accesses[i] |= ACCESS_EVERY_PASS;
    return accesses;
}

/* Without a memory budget nothing is offloaded, however few `bytes` there are. */
static OffloadPlan offload_within(Pool *pool, const EngineConfig *config, const WeightAccess *accesses, int64_t bytes)
{
    return offload_plan_create(pool, config->placement, config->source, accesses, config->backend->host_memory,
                               config->memory_budget ? bytes : INT64_MAX / 2);
}

static int64_t weights_min_bytes(const InferencePlan *plan, const WeightAccess *accesses)
{
    if (!plan->config.source)
        return 0;
    if (!accesses)
        return model_loader_bytes(plan);
    Pool pool = {0};
    OffloadPlan smallest = offload_within(&pool, &plan->config, accesses, 0);
    int64_t bytes = offload_plan_bytes(&smallest);
    pool_free(&pool);
    return bytes;
}

/* Collective. Returns the device memory of the communicators. Until they are open, that is an estimate. */
static int64_t communicator_bytes(const EngineConfig *config)
{
    const Mesh *mesh = &config->placement->mesh;
    if (mesh->connected)
        return world_max(config->world, mesh->communicator_bytes);
    bool gpu_is_simulated = backend_is_gpu(config->backend) && config->backend->tracing;
    if (!config->world->uses_nccl && !gpu_is_simulated)
        return 0;
    return communicators_planned_bytes(mesh, config->world->local_size);
}

static int64_t cpu_min_headroom(const EngineConfig *config)
{
    int64_t bytes = HEADROOM_BYTES + config->backend->threads * THREAD_HEADROOM_BYTES + config->host_reserve;
    if (config->world->transport)
        bytes += config->world->local_size * PEER_HEADROOM_BYTES;
    if (config->source && (config->source->lora || !model_loader_can_stream(config)))
        bytes += PANEL_STORE_STAGING_BYTES;
    return bytes;
}

MemoryBudget memory_budget_measure(Pool *pool, const InferencePlan *plan)
{
    const EngineConfig *config = &plan->config;
    const Backend *backend = config->backend;
    int64_t communicators = communicator_bytes(config);
    MemoryBudget budget = {
        .limit = config->world->device_memory - communicators,
        .kv_block_bytes = model_runner_kv_block_bytes(config->placement),
    };
    if (model_loader_can_stream(config))
        budget.accesses = accesses_trace(pool, plan);
    budget.min_weights = weights_min_bytes(plan, budget.accesses);
    if (!config->memory_budget)
        return budget;

    if (backend_is_gpu(backend)) {
        /* Communicators that are open are in the peak already. */
        budget.process = backend->memory_peak + (config->placement->mesh.connected ? 0 : communicators);
        budget.min_headroom = HEADROOM_BYTES;
    } else {
        budget.process = host_memory_resident() + backend->threads * backend->kernels.scratch_bytes;
        budget.min_headroom = cpu_min_headroom(config);
    }
    budget.limit = min_i64(config->memory_budget, budget.limit + budget.process);
    return budget;
}

/* Collective. Sets whether `needed` bytes fit on every rank, and the smallest budget in which they would. */
static void fit_check(const EngineConfig *config, int64_t needed, MemoryBreakdown *memory)
{
    /* Opening the tokenizer may already have taken more than running will. */
    if (config->memory_budget && !backend_is_gpu(config->backend))
        needed = max_i64(needed, host_memory_peak());
    memory->fits = world_min(config->world, needed <= memory->limit);
    if (config->memory_budget)
        needed = round_up(needed + PROCESS_JITTER_BYTES, MIB);
    memory->min_budget = world_max(config->world, needed);
}

void memory_budget_divide(Pool *pool, const MemoryBudget *budget, int64_t working_bytes, InferencePlan *plan)
{
    int64_t kv_cache = plan->kv_blocks * budget->kv_block_bytes;
    int64_t spare = memory_budget_spare(budget) - working_bytes - kv_cache;
    MemoryBreakdown memory = {
        .working_set = budget->process + working_bytes,
        .resident = budget->min_weights,
        .cache = kv_cache,
        .limit = budget->limit,
        .process = budget->process,
        .kv_cache = kv_cache,
    };
    if (budget->accesses) {
        OffloadPlan *offload = POOL_NEW(pool, OffloadPlan, 1);
        *offload = offload_within(pool, &plan->config, budget->accesses, budget->min_weights + spare);
        plan->offload = offload;
        memory.resident = offload->resident_bytes;
        memory.staging = offload->staging_bytes;
        memory.cache += offload->expert_cache_bytes;
        memory.streamed = offload->streamed_bytes;
    }
    int64_t planned = memory.working_set + memory.resident + memory.staging + memory.cache;
    memory.headroom = max_i64(budget->min_headroom, budget->limit - planned);
    memory.unplanned = memory.headroom - budget->min_headroom;
    fit_check(&plan->config, budget->limit - spare, &memory);
    plan->memory = memory;
}

int64_t inference_memory_peak(const Backend *backend)
{
    return backend_is_gpu(backend) ? backend->memory_peak : host_memory_peak();
}
