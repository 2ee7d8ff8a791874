#include "launch/common/resources.h"

#include "kernels/gpu.h"

enum { MOST_GUESSED_RANKS = 16384 };

/* --ranks shares this host's cores and memory among them, but gives each a GPU like this one. */
static Resources resources_here(const Session *session, Wishes wishes)
{
    const World *world = session->world;
    Resources resources = {.ranks = wishes.ranks ? (int)wishes.ranks : world->size,
                           .backend = backend_tracing(session->backend)};
    double share = world->on_gpus ? 1.0 : (double)world->size / resources.ranks;
    resources.uses_mpi = wishes.ranks || world->transport;
    resources.memory = wishes.memory ? wishes.memory : (int64_t)((double)world->device_memory * share);
    resources.backend.threads = (int)max_i64(1, (int64_t)((double)world_max(world, session->backend->threads) * share));
    resources.hardware =
        hardware_like(session->pool, world->on_gpus ? session->backend->model : NULL, resources.backend.threads);
    if (!wishes.ranks)
        resources.hardware.ranks_per_node = world_max(world, world->local_size);
    else if (!world->on_gpus && !wishes.memory)
        resources.hardware.ranks_per_node = wishes.ranks;
    return resources;
}

static bool resources_of_profile(const Hardware *hardware, Wishes wishes, Resources *resources, Error *error)
{
    *resources = (Resources){.memory = wishes.memory ? wishes.memory : hardware->memory,
                             .uses_mpi = true,
                             .hardware = *hardware,
                             .backend = gpu_imagined(hardware->name)};
    Backend *processor = NULL;
    if (hardware->device == HARDWARE_CUDA)
        return true;
    if (!backend_open(KERNELS_AUTO, 1, &processor, error))
        return false;
    resources->backend = backend_tracing(processor);
    resources->backend.threads = (int)hardware->threads;
    backend_close(processor);
    return true;
}

bool resources_imagine(const Session *session, const char *profile, Wishes wishes, Resources *resources, Error *error)
{
    Hardware hardware;
    *resources = resources_here(session, wishes);
    if (profile && !(hardware_load(session->pool, "", &profile, &hardware, error) &&
                     resources_of_profile(&hardware, wishes, resources, error)))
        return false;
    resources->ranks = (int)wishes.ranks;
    return true;
}

static bool numerics_find(const World *world, Backend *backend, Job *job, Numerics *numerics, Error *error)
{
    if (world_agree(world, numerics_choose(job->recipe.numerics, world, backend, numerics, error), error)) {
        job->recipe.numerics = numerics->choice;
        return true;
    }
    if (error->kind == ERROR_INPUT)
        recipe_locate(&job->recipe, "numerics", error);
    return false;
}

static int64_t least_common_multiple(int64_t a, int64_t b)
{
    ASSERT(b > 0);
    int64_t multiple = a;
    while (multiple % b)
        multiple += a;
    return multiple;
}

/* Whole nodes that hold whole copies of the axes that the recipe fixes, or all that it fixes if that is every one. */
static int64_t ranks_first_guess(const Recipe *recipe, int64_t per_node, bool *certain)
{
    MeshShape fixed = recipe_parallel(recipe, recipe->curriculum.stages).ranks;
    int64_t group = mesh_shape_ranks(fixed);
    *certain = fixed.data && fixed.tensor && fixed.pipeline && fixed.context;
    return *certain ? group : least_common_multiple(group, per_node);
}

static bool outline_plan(const Session *session, Wishes wishes, const Hardware *hardware, Job *job, Plan *plan,
                         Error *error)
{
    World world = *session->world;
    world.on_gpus = hardware->device == HARDWARE_CUDA;
    Resources resources;
    Numerics numerics;
    if (!resources_of_profile(hardware, wishes, &resources, error) ||
        !numerics_find(&world, &resources.backend, job, &numerics, error))
        return false;
    bool certain = wishes.ranks || world.size > 1;
    int64_t ranks = wishes.ranks ? wishes.ranks
                    : certain    ? world.size
                                 : ranks_first_guess(&job->recipe, hardware->ranks_per_node, &certain);
    if (ranks > MOST_RANKS)
        return FAIL_NODE(node_nearest(job->recipe.root, "parallel"), error, "needs more than %d ranks", MOST_RANKS);
    resources.ranks = (int)ranks;
    if (!plan_create(session->pool, session->world, job, numerics, resources, plan, error))
        return false;
    Plan larger;
    Error none;
    for (resources.ranks *= 2; !certain && !plan_fits(plan) && resources.ranks <= MOST_GUESSED_RANKS;
         resources.ranks *= 2) {
        if (!plan_create(session->pool, session->world, job, numerics, resources, &larger, &none) ||
            larger.neediest->peak >= plan->neediest->peak)
            break;
        *plan = larger;
    }
    return true;
}

/* An option may have replaced the recipe's key. */
static bool profile_load(Pool *pool, Recipe *recipe, Hardware *profile, Error *error)
{
    const Node *key = node_get(recipe->root, "hardware");
    bool in_recipe = key && key->text == recipe->hardware;
    if (hardware_load(pool, in_recipe ? key->folder : "", &recipe->hardware, profile, error))
        return true;
    if (in_recipe)
        node_blame(key, error);
    return false;
}

bool resources_plan(const Session *session, Wishes wishes, Job *job, Plan *plan, Error *error)
{
    const World *world = session->world;
    Recipe *recipe = &job->recipe;
    bool given = recipe->hardware != NULL;
    Hardware profile = {0};
    if (given && !world_agree(world, profile_load(session->pool, recipe, &profile, error), error))
        return false;
    if (job->is_outline)
        return outline_plan(session, wishes, &profile, job, plan, error);

    Resources resources = resources_here(session, wishes);
    if (given && profile.device == resources.hardware.device)
        resources.hardware = profile;
    else if (given)
        log_notice(session->log, "the recipe's hardware is %s, but the ranks compute on %s and are planned for as such",
                   profile.name, world->on_gpus ? "GPUs" : "CPUs");
    /* Every rank must rank the layouts alike, though their GPUs may differ. */
    const char *name = resources.hardware.name;
    world_broadcast(world, 0, &resources.hardware, sizeof resources.hardware);
    resources.hardware.name = name;
    Numerics numerics;
    return numerics_find(world, session->backend, job, &numerics, error) &&
           plan_create(session->pool, world, job, numerics, resources, plan, error);
}
