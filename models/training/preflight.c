/* The checks of a dry run, and the initial fingerprint computed on the host. */
#include "models/training/preflight.h"

#include <string.h>

#include "core/math/random.h"
#include "kernels/reference/reference.h"
#include "models/training/checkpoint/start_point.h"
#include "models/training/rewards/reward_command.h"

enum { CHUNK_FLOATS = 1 * MIB };

/* The nearest existing ancestor of the output must be a folder that can be written in. */
static bool output_check(Pool *pool, const Recipe *recipe, Error *error)
{
    const char *path = path_absolute(pool, recipe->output);
    while (path[0] && !path_exists(path))
        path = path_parent(pool, path);
    if (folder_create(path, error))
        return true;
    error->kind = ERROR_INPUT;
    recipe_locate_error(recipe, "output", error);
    return false;
}

static bool reward_commands_check(const Curriculum *curriculum, int64_t trained_steps, Error *error)
{
    int64_t end = 0;
    for (const CurriculumStage *stage = curriculum->stages; stage < curriculum->stages + curriculum->count; stage++) {
        end += stage->steps;
        const RewardConfig *reward = &stage->objective.reward;
        if (end > trained_steps && reward->command && !reward_command_check(reward, error))
            return false;
    }
    return true;
}

bool preflight_check(Pool *pool, Log *log, const TrainJob *job, int64_t stop_after, Error *error)
{
    StartPoint start = {0};
    if (!job->model_only) {
        if (!output_check(pool, &job->recipe, error) || !start_point_find(pool, job, log, &start, error) ||
            !reward_commands_check(&job->recipe.curriculum, start.progress.step, error))
            return false;
    }
    if (stop_after && !start.resumes && stop_after <= start.progress.step)
        return FAIL_INPUT(error, "--stop-after %lld is not after the fork's step %lld", (long long)stop_after,
                          (long long)start.progress.step);
    if (start.checkpoint || !job->recipe.from)
        return true;
    ModelSource source = job->source;
    bool is_on_hub = source.revision != NULL;
    if (job->model_only || is_on_hub)
        return source_assume_weights(pool, log, &job->pretrained_part, &source, error);
    return source_match_weights(pool, log, &job->pretrained_part, &source, error);
}

/* Adds a few rows of one tensor to the fingerprint: its weights and, unless it is frozen, its moments of zero. */
static bool chunk_add(const TrainJob *job, const ModelSource *source, int parameter, Slice chunk, uint64_t *sum,
                      Error *error)
{
    const ParameterSpec *spec = &job->model.parameters[parameter];
    Pool pool = {0};
    chunk.values.data = POOL_NEW(&pool, float, tensor_numel(chunk.values));
    for (int i = 0; !spec->frozen && i < COUNT_OF(moment_groups); i++) {
        Slice moment = chunk;
        moment.name = pool_format(&pool, "%s%s", moment_groups[i], strchr(chunk.name, '/'));
        reference_fingerprint(NULL, &(FingerprintArgs){sum, slice_region(&moment, 0)});
    }
    bool ok = true;
    if (parameter < job->pretrained_part.parameter_count) {
        ok = source_read_on_host(source, &chunk, error);
    } else {
        TensorRegion region = slice_region(&chunk, random_key((uint64_t)job->recipe.seed, "initialise"));
        reference_init_normal(NULL, &(InitNormalArgs){region, spec->init_mean, spec->init_std});
    }
    reference_fingerprint(NULL, &(FingerprintArgs){sum, slice_region(&chunk, 0)});
    pool_free(&pool);
    return ok;
}

/* Returns the shapes of a whole parameter's slices, divided into chunks of about CHUNK_FLOATS. */
static SliceList parameter_chunks(Pool *pool, const ParameterSpec *spec)
{
    Tensor shape = parameter_local_shape(spec, unpartitioned_leaves, DTYPE_F32);
    int64_t step = ceil_div(CHUNK_FLOATS, shape.columns);
    SliceList chunks = {0};
    for (int64_t row = 0; row < shape.rows; row += step) {
        Tensor rows = tensor_shape(DTYPE_F32, min_i64(step, shape.rows - row), shape.columns);
        parameter_slices(pool, spec, unpartitioned_leaves, WEIGHTS_GROUP, rows, row, &chunks);
    }
    return chunks;
}

bool preflight_initial_fingerprint(const World *world, const TrainJob *job, NumberText *fingerprint, Error *error)
{
    Pool pool = {0};
    Log silent = {0};
    ModelSource source = job->source;
    uint64_t sum = 0;
    int64_t turn = 0;
    bool ok = world_all_ok(world, source_match_weights(&pool, &silent, &job->pretrained_part, &source, error), error) &&
              source_verify(&pool, &silent, world, &source, error);
    for (int parameter = 0; ok && parameter < job->model.parameter_count; parameter++) {
        if (job->model.parameters[parameter].in_base)
            continue;
        SliceList chunks = parameter_chunks(&pool, &job->model.parameters[parameter]);
        for (int i = 0; ok && i < chunks.count; i++)
            if (turn++ % world->size == world->rank)
                ok = chunk_add(job, &source, parameter, chunks.items[i], &sum, error);
    }
    pool_free(&pool);
    if (!world_all_ok(world, ok, error))
        return false;
    *fingerprint = fingerprint_text(world_sum(world, sum));
    return true;
}
