#include "launch/common/inference/dry_run.h"

#include "core/config/json.h"
#include "core/number.h"
#include "launch/common/kernel_check.h"
#include "launch/common/resources.h"

static Site outlook_site(Inference *inference)
{
    const Session *session = inference->session;
    return (Site){.world = session->world,
                  .place = &inference->placement,
                  .backend = session->backend,
                  .source = &inference->source,
                  .log = session->log,
                  .event_log = inference->event_log,
                  .budget = inference->settings.memory_budget,
                  .reserve = inference->host_reserve};
}

static bool outlook_plan(Pool *pool, Site site, Demand demand, Outlook *outlook, Error *error)
{
    outlook->limits = demand.limits;
    if (!demand.decoder.capacity)
        return limits_choose(pool, site, &outlook->limits, &outlook->plan, &outlook->memory, error);
    decoder_plan(pool, site, demand.decoder, &outlook->plan, &outlook->memory);
    return true;
}

bool outlook_plan_here(Inference *inference, Demand demand, Outlook *outlook, Error *error)
{
    Pool *pool = inference->session->pool;
    Site site = outlook_site(inference);
    if (!outlook_plan(pool, site, demand, outlook, error) || !inference_check_kernels(outlook->plan, error))
        return false;
    /* Only once a GPU has run the kernels is it known what they take of a budget. */
    bool again = site.budget && world_max(site.world, backend_is_gpu(site.backend));
    return !again || outlook_plan(pool, site, demand, outlook, error);
}

json_t *outlook_describe(const Outlook *outlook)
{
    const Placement *place = outlook->plan.site.place;
    const Mesh *mesh = &place->mesh;
    const MemoryBreakdown *memory = &outlook->memory;
    BatchLimits room = outlook->plan.room;
    return json_pack("{s:I,s:s,s:{s:i,s:i,s:i},s:I,s:I,s:I,s:I,s:o,s:I,s:I,s:b}", "parameters",
                     (json_int_t)model_element_count(place->model), "numerics", numerics_names[place->numerics.choice],
                     "parallel", "data", mesh->data.size, "tensor", mesh->tensor.size, "pipeline", mesh->pipeline.size,
                     "context", (json_int_t)room.max_model_len, "sequences", (json_int_t)room.max_seqs, "pass_tokens",
                     (json_int_t)room.max_tokens, "cache_tokens", (json_int_t)outlook->plan.pages * KV_BLOCK_SIZE,
                     "plan", allotment_describe(memory), "peak_bytes",
                     (json_int_t)memory->working_set + memory->resident + memory->staging + memory->cache, "floor",
                     (json_int_t)memory->min_budget, "fits", memory->fits);
}

/* Each of one copy's ranks plans as if it were alone. The outlook is that of the one with the least to spare. */
static bool ranks_imagine(Inference *inference, Demand demand, TrainResources *resources, Outlook *outlook,
                          Error *error)
{
    Pool *pool = inference->session->pool;
    World *world = POOL_NEW(pool, World, 1);
    *world = (World){.size = 1,
                     .local_size = 1,
                     .threads = resources->backend.threads,
                     .device_memory = resources->memory,
                     .on_gpus = backend_is_gpu(&resources->backend)};
    MeshShape shape;
    Numerics numerics;
    if (!inference_choose_mesh(inference, resources->world_size, &shape, error) ||
        !numerics_choose(inference->settings.numerics, world, &resources->backend, &numerics, error))
        return false;
    Site site = outlook_site(inference);
    site.world = world;
    site.backend = &resources->backend;
    site.log = POOL_NEW(pool, Log, 1);
    *outlook = (Outlook){.memory.min_budget = -1};
    for (int rank = 0; rank < resources->world_size; rank++) {
        Mesh mesh = mesh_create(shape, rank, NULL);
        if (mesh.data.index)
            continue;
        Placement *place = POOL_NEW(pool, Placement, 1);
        *place = inference_placement(inference, numerics, mesh);
        site.place = place;
        Outlook own;
        if (!outlook_plan(pool, site, demand, &own, error))
            return false;
        int64_t fewer_pages = outlook->plan.pages - own.plan.pages;
        if (!outlook->plan.site.place || fewer_pages > 0 ||
            (!fewer_pages && own.memory.min_budget > outlook->memory.min_budget))
            *outlook = own;
    }
    ASSERT(outlook->plan.site.place);
    return true;
}

/* Unless their number is given, the fewest of 1, 2, 4 and so on ranks that fit, or the most that the model can use. */
static bool outlook_imagine(Inference *inference, Demand demand, Outlook *outlook, Error *error)
{
    const Session *session = inference->session;
    InferenceSettings *settings = &inference->settings;
    TrainResources *resources = POOL_NEW(session->pool, TrainResources, 1);
    int64_t group = max_i64(1, settings->tensor) * max_i64(1, settings->pipeline);
    if (!resources_simulate(session, settings->hardware, (ResourceOverrides){settings->ranks ? settings->ranks : group},
                            resources, error) ||
        !ranks_imagine(inference, demand, resources, outlook, error))
        return false;
    for (Outlook larger; !settings->ranks && !outlook->memory.fits; *outlook = larger) {
        resources->world_size *= 2;
        if (!ranks_imagine(inference, demand, resources, &larger, &(Error){0}) ||
            larger.plan.site.place->mesh.data.size > 1)
            break;
    }
    return true;
}

static void outlook_print(const Session *session, const Outlook *outlook)
{
    const Placement *place = outlook->plan.site.place;
    const MemoryBreakdown *memory = &outlook->memory;
    BatchLimits room = outlook->plan.room;
    session_print(session, "model        %s parameters, in %s numerics\n",
                  number_format_count(model_element_count(place->model)).text, numerics_names[place->numerics.choice]);
    session_print(session, "layout       tensor %d x pipeline %d\n", place->mesh.tensor.size,
                  place->mesh.pipeline.size);
    session_print(session, "limits       context %s, sequences %s, tokens in a pass %s, tokens in the cache %s\n",
                  number_format_count(room.max_model_len).text, number_format_count(room.max_seqs).text,
                  number_format_count(room.max_tokens).text,
                  number_format_count(outlook->plan.pages * KV_BLOCK_SIZE).text);
    session_print(session, "memory       %s a rank: %s\n", number_format_size(memory->limit).text,
                  memory->fits ? "fits" : "does not fit");
    const char *const names[] = {"working set", "resident", "staging", "cache", "headroom"};
    const int64_t sizes[] = {memory->working_set, memory->resident, memory->staging, memory->cache, memory->headroom};
    for (int i = 0; i < COUNT_OF(names); i++)
        session_print(session, "  %-11s%12s\n", names[i], number_format_size(sizes[i]).text);
    if (memory->staging)
        session_print(session, "reads        %s in each pass, and the experts and rows of tables that it needs\n",
                      number_format_size(memory->streamed).text);
}

bool outlook_report(Inference *inference, Demand demand, Error *error)
{
    const Session *session = inference->session;
    Outlook outlook;
    if (!world_all_ok(session->world,
                      source_assume_weights(session->pool, session->log, &inference->model, &inference->source, error),
                      error) ||
        !(outlook_imagines(&inference->settings) ? outlook_imagine(inference, demand, &outlook, error)
                                                 : outlook_plan_here(inference, demand, &outlook, error)))
        return false;
    if (session->json)
        session_print_json(session, outlook_describe(&outlook));
    else
        outlook_print(session, &outlook);
    return allotment_check(&outlook.memory, &outlook.plan, error);
}
