#include "models/inference/budget.h"

#include "core/host.h"
#include "core/number.h"
#include "models/inference/residence.h"
#include "models/weights/panels.h"
#include "parallel/links.h"

enum {
    /* For code that has not run yet, stacks, small allocations, and the buffers that a container loads through. */
    HEADROOM_BYTES = 12 * MIB,
    THREAD_HEADROOM_BYTES = 256 * KIB,
    /* Open MPI's buffers for each rank of the host, which are touched as they are used. */
    PEER_HEADROOM_BYTES = 4 * MIB,
    /* What a process has at its start varies by less than this. */
    PROCESS_JITTER_BYTES = 2 * MIB,
};

static const Use *uses_survey(Pool *pool, RunnerPlan plan)
{
    int count = plan.site.place->model->parameter_count;
    Use *uses = POOL_NEW(pool, Use, count);
    Use *in_replies = POOL_NEW(pool, Use, count);
    runner_measure(plan, uses);
    plan.room.encoder_rows = 0;
    runner_measure(plan, in_replies);
    for (int i = 0; i < count; i++)
        uses[i] |= in_replies[i] & USE_SWEPT ? USE_EVERY_PASS : 0;
    return uses;
}

static Division division_within(Pool *pool, Site site, const Use *uses, int64_t bytes)
{
    return division_plan(pool, site.place, site.source->container, uses, site.backend->host_memory,
                         site.budget ? bytes : INT64_MAX / 2);
}

static int64_t weights_least(Site site, const Use *uses)
{
    Pool pool = {0};
    Arena arena = arena_measuring();
    if (uses) {
        Division least = division_within(&pool, site, uses, 0);
        arena.peak = division_bytes(&least);
    } else {
        residence_take_weights(&pool, (Streaming){site.place, site.backend}, site.source, &arena);
    }
    pool_free(&pool);
    return arena.peak;
}

/* Collective. A dry run has connected nothing, and takes the allowance. */
static int64_t link_bytes(Site site)
{
    const Mesh *mesh = &site.place->mesh;
    bool imagined = backend_is_gpu(site.backend) && site.backend->tracing;
    return mesh->connected                  ? world_max(site.world, mesh->link_bytes)
           : site.world->linked || imagined ? mesh_link_allowance(mesh)
                                            : 0;
}

Budget budget_open(Pool *pool, RunnerPlan plan)
{
    Site site = plan.site;
    const Backend *backend = site.backend;
    Arena page = arena_measuring();
    residence_take_cache(pool, site.place, 1, &page);
    int64_t links = link_bytes(site);
    Budget budget = {site.world->device_memory - links, .page = page.peak};
    budget.uses = residence_can_stream(site.place, site.source) ? uses_survey(pool, plan) : NULL;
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
                          (budget.uses ? 0 : PANELS_LOAD_BYTES);
    }
    budget.limit = min_i64(site.budget, budget.limit + budget.process);
    return budget;
}

Allotment budget_divide(Pool *pool, const Budget *budget, int64_t working, RunnerPlan *plan)
{
    Site site = plan->site;
    int64_t cache = plan->pages * budget->page;
    int64_t spare = budget_spare(budget) - working - cache;
    Allotment memory = {budget->process + working,  budget->weights,         .cache = cache, .limit = budget->limit,
                        .process = budget->process, .keys_and_values = cache};
    if (budget->uses) {
        Division *division = POOL_NEW(pool, Division, 1);
        *division = division_within(pool, site, budget->uses, budget->weights + spare);
        plan->division = division;
        memory.resident = division->resident;
        memory.staging = division->staging;
        memory.cache += division->cache;
        memory.streamed = division->streamed;
    }
    memory.headroom =
        max_i64(budget->headroom, budget->limit - memory.working_set - memory.resident - memory.staging - memory.cache);
    memory.unplanned = memory.headroom - budget->headroom;
    /* Opening the tokenizer may already have taken more than running will. */
    int64_t so_far = site.budget && !backend_is_gpu(site.backend) ? host_memory_peak() : 0;
    int64_t needed = max_i64(so_far, budget->limit - spare);
    memory.fits = world_min(site.world, needed <= budget->limit);
    memory.floor = world_max(site.world, site.budget ? round_up(needed + PROCESS_JITTER_BYTES, MIB) : needed);
    return memory;
}

json_t *allotment_describe(const Allotment *memory)
{
    return json_pack("{s:I,s:I,s:I,s:I,s:I,s:I,s:I,s:I,s:I}", "budget", (json_int_t)memory->limit, "working_set",
                     (json_int_t)memory->working_set, "resident", (json_int_t)memory->resident, "staging",
                     (json_int_t)memory->staging, "cache", (json_int_t)memory->cache, "headroom",
                     (json_int_t)memory->headroom, "process", (json_int_t)memory->process, "keys_and_values",
                     (json_int_t)memory->keys_and_values, "read_each_pass", (json_int_t)memory->streamed);
}

bool allotment_check(const Allotment *memory, const RunnerPlan *plan, Error *error)
{
    Site site = plan->site;
    if (memory->fits)
        return true;
    if (site.budget && site.budget < memory->floor)
        error_set(error, ERROR_INPUT, "a budget of %s is too small; the smallest that works is --memory-budget %lldMiB",
                  number_as_size(site.budget).text, (long long)(memory->floor / MIB));
    else
        error_set(
            error, ERROR_INPUT,
            "the model with room for %s tokens needs %s on a rank, which has %s; ask for fewer tokens or use more "
            "hosts",
            number_as_count(plan->pages * PAGE_ROWS).text, number_as_size(memory->floor).text,
            number_as_size(site.budget ? site.world->device_memory : memory->limit).text);
    if (!site.source->container)
        error_append(error, ". To read the weights as they are needed, use minx-convert --to container");
    else if (!site.budget)
        error_append(error, ". To read the weights as they are needed, give a --memory-budget");
    return false;
}
