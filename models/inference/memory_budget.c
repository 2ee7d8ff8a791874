#include "models/inference/memory_budget.h"

#include "core/number.h"
#include "core/system/host.h"
#include "models/inference/model_loader.h"
#include "models/weights/stores/panel_store.h"
#include "parallel/communicators.h"

enum {
    /* For code that has not run yet, stacks, small allocations, and the buffers that a container loads through. */
    HEADROOM_BYTES = 12 * MIB,
    THREAD_HEADROOM_BYTES = 256 * KIB,
    /* Open MPI's buffers for each rank of the host, which are touched as they are used. */
    PEER_HEADROOM_BYTES = 4 * MIB,
    /* What a process has at its start varies by less than this. */
    PROCESS_JITTER_BYTES = 2 * MIB,
};

static const WeightAccess *uses_survey(Pool *pool, RunnerPlan plan)
{
    int count = plan.site.place->model->parameter_count;
    WeightAccess *uses = POOL_NEW(pool, WeightAccess, count);
    WeightAccess *in_replies = POOL_NEW(pool, WeightAccess, count);
    model_runner_measure(plan, uses);
    plan.room.max_encoder_rows = 0;
    model_runner_measure(plan, in_replies);
    for (int i = 0; i < count; i++)
        uses[i] |= in_replies[i] & ACCESS_SEQUENTIAL ? ACCESS_EVERY_PASS : 0;
    return uses;
}

static OffloadPlan division_within(Pool *pool, Site site, const WeightAccess *uses, int64_t bytes)
{
    return offload_plan_create(pool, site.place, site.source->container, uses, site.backend->host_memory,
                               site.budget ? bytes : INT64_MAX / 2);
}

static int64_t weights_least(Site site, const WeightAccess *uses)
{
    Pool pool = {0};
    Arena arena = arena_create_dry_run();
    if (uses) {
        OffloadPlan least = division_within(&pool, site, uses, 0);
        arena.peak = offload_plan_bytes(&least);
    } else {
        model_loader_alloc(&pool, (StreamingConfig){site.place, site.backend}, site.source, &arena);
    }
    pool_free(&pool);
    return arena.peak;
}

/* Collective. A dry run has connected nothing, and takes the allowance. */
static int64_t link_bytes(Site site)
{
    const Mesh *mesh = &site.place->mesh;
    bool imagined = backend_is_gpu(site.backend) && site.backend->tracing;
    return mesh->connected                     ? world_max(site.world, mesh->communicator_bytes)
           : site.world->uses_nccl || imagined ? communicators_planned_bytes(mesh)
                                               : 0;
}

Budget budget_open(Pool *pool, RunnerPlan plan)
{
    Site site = plan.site;
    const Backend *backend = site.backend;
    Arena page = arena_create_dry_run();
    kv_cache_alloc(pool, site.place, 1, &page);
    int64_t links = link_bytes(site);
    Budget budget = {.limit = site.world->device_memory - links, .page = page.peak};
    budget.uses = model_loader_can_stream(site.place, site.source) ? uses_survey(pool, plan) : NULL;
    budget.weights = weights_least(site, budget.uses);
    if (!site.budget)
        return budget;
    if (backend_is_gpu(backend)) {
        budget.process = backend->memory_peak + (site.place->mesh.connected ? 0 : links);
        budget.headroom = HEADROOM_BYTES;
    } else {
        budget.process = host_memory_resident() + backend->threads * backend->kernels.scratch_bytes;
        budget.headroom = HEADROOM_BYTES + backend->threads * THREAD_HEADROOM_BYTES + site.reserve +
                          (site.world->transport ? site.world->local_size * PEER_HEADROOM_BYTES : 0) +
                          (budget.uses ? 0 : PANEL_STORE_STAGING_BYTES);
    }
    budget.limit = min_i64(site.budget, budget.limit + budget.process);
    return budget;
}

MemoryBreakdown budget_divide(Pool *pool, const Budget *budget, int64_t working, RunnerPlan *plan)
{
    Site site = plan->site;
    int64_t cache = plan->pages * budget->page;
    int64_t spare = budget_spare(budget) - working - cache;
    MemoryBreakdown memory = {.working_set = budget->process + working,
                              .resident = budget->weights,
                              .cache = cache,
                              .limit = budget->limit,
                              .process = budget->process,
                              .kv_cache = cache};
    if (budget->uses) {
        OffloadPlan *division = POOL_NEW(pool, OffloadPlan, 1);
        *division = division_within(pool, site, budget->uses, budget->weights + spare);
        plan->division = division;
        memory.resident = division->resident_bytes;
        memory.staging = division->staging_bytes;
        memory.cache += division->expert_cache_bytes;
        memory.streamed = division->streamed_bytes;
    }
    memory.headroom =
        max_i64(budget->headroom, budget->limit - memory.working_set - memory.resident - memory.staging - memory.cache);
    memory.unplanned = memory.headroom - budget->headroom;
    /* Opening the tokenizer may already have taken more than running will. */
    int64_t so_far = site.budget && !backend_is_gpu(site.backend) ? host_memory_peak() : 0;
    int64_t needed = max_i64(so_far, budget->limit - spare);
    memory.fits = world_min(site.world, needed <= budget->limit);
    memory.min_budget = world_max(site.world, site.budget ? round_up(needed + PROCESS_JITTER_BYTES, MIB) : needed);
    return memory;
}

json_t *allotment_describe(const MemoryBreakdown *memory)
{
    return json_pack("{s:I,s:I,s:I,s:I,s:I,s:I,s:I,s:I,s:I}", "budget", (json_int_t)memory->limit, "working_set",
                     (json_int_t)memory->working_set, "resident", (json_int_t)memory->resident, "staging",
                     (json_int_t)memory->staging, "cache", (json_int_t)memory->cache, "headroom",
                     (json_int_t)memory->headroom, "process", (json_int_t)memory->process, "keys_and_values",
                     (json_int_t)memory->kv_cache, "read_each_pass", (json_int_t)memory->streamed);
}

bool allotment_check(const MemoryBreakdown *memory, const RunnerPlan *plan, Error *error)
{
    Site site = plan->site;
    if (memory->fits)
        return true;
    if (site.budget && site.budget < memory->min_budget)
        error_set(error, ERROR_INPUT, "a budget of %s is too small; the smallest that works is --memory-budget %lldMiB",
                  number_format_size(site.budget).text, (long long)(memory->min_budget / MIB));
    else
        error_set(
            error, ERROR_INPUT,
            "the model with room for %s tokens needs %s on a rank, which has %s; ask for fewer tokens or use more "
            "hosts",
            number_format_count(plan->pages * KV_BLOCK_SIZE).text, number_format_size(memory->min_budget).text,
            number_format_size(site.budget ? site.world->device_memory : memory->limit).text);
    if (!site.source->container)
        error_append(error, ". To read the weights as they are needed, use minx-convert --to container");
    else if (!site.budget)
        error_append(error, ". To read the weights as they are needed, give a --memory-budget");
    return false;
}
