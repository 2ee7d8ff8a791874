#include "models/training/preflight.h"

#include <string.h>

#include "core/math/random.h"
#include "kernels/reference/reference.h"
#include "models/training/checkpoint/start_point.h"

enum { PIECE_FLOATS = 1 * MIB };

/* The nearest thing that exists on the way to it must be a folder that can be written in. */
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

bool preflight_check(Pool *pool, Log *log, const TrainJob *job, int64_t stop_after, Error *error)
{
    StartPoint start = {0};
    if (!job->model_only &&
        (!output_check(pool, &job->recipe, error) || !start_point_find(pool, job, log, &start, error)))
        return false;
    if (stop_after && !start.resumes && stop_after <= start.progress.step)
        return FAIL_INPUT(error, "--stop-after %lld is not after the fork's step %lld", (long long)stop_after,
                          (long long)start.progress.step);
    if (start.checkpoint || !job->recipe.from)
        return true;
    ModelSource source = job->source;
    return (job->model_only || source.revision ? source_assume_weights : source_match_weights)(
        pool, log, &job->pretrained_part, &source, error);
}

/* A few rows of one tensor: its weights, and unless it is frozen, its moments of zero. */
static bool piece_add(const TrainJob *job, const ModelSource *source, const ParameterSpec *spec, Slice piece,
                      uint64_t *sum, Error *error)
{
    Pool pool = {0};
    piece.values.data = POOL_NEW(&pool, float, tensor_numel(piece.values));
    for (int i = 0; !spec->frozen && i < COUNT_OF(moment_groups); i++) {
        Slice moment = piece;
        moment.name = pool_format(&pool, "%s%s", moment_groups[i], strchr(piece.name, '/'));
        reference_fingerprint(NULL, &(FingerprintArgs){sum, slice_patch(&moment, 0)});
    }
    bool is_new = spec - job->model.parameters >= job->pretrained_part.parameter_count;
    if (is_new)
        reference_init_normal(
            NULL, &(InitNormalArgs){slice_patch(&piece, random_key((uint64_t)job->recipe.seed, "initialise")),
                                    spec->init_mean, spec->init_std});
    bool ok = is_new || source_read_on_host(source, &piece, error);
    reference_fingerprint(NULL, &(FingerprintArgs){sum, slice_patch(&piece, 0)});
    pool_free(&pool);
    return ok;
}

bool preflight_initial_fingerprint(const TrainJob *job, NumberText *fingerprint, Error *error)
{
    Pool pool = {0};
    ModelSource source = job->source;
    uint64_t sum = 0;
    bool ok = source_open_weights(&pool, &(Log){0}, &job->pretrained_part, &source, error);
    for (int i = 0; ok && i < job->model.parameter_count; i++) {
        const ParameterSpec *spec = &job->model.parameters[i];
        Tensor whole = parameter_local_shape(spec, unpartitioned_leaves, DTYPE_F32);
        int64_t step = ceil_div(PIECE_FLOATS, whole.columns);
        SliceList pieces = {0};
        for (int64_t row = 0; row < whole.rows; row += step)
            parameter_slices(&pool, spec, unpartitioned_leaves, WEIGHTS_GROUP,
                             tensor_shape(DTYPE_F32, min_i64(step, whole.rows - row), whole.columns), row, &pieces);
        for (int j = 0; ok && j < pieces.count; j++)
            ok = piece_add(job, &source, spec, pieces.items[j], &sum, error);
    }
    *fingerprint = fingerprint_text(sum);
    pool_free(&pool);
    return ok;
}
