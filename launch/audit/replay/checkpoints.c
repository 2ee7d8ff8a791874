/* Holds a checkpoint that the replay passes against the replayed state. */
#include "launch/audit/replay/replay.h"

#include <string.h>

#include "core/config/json.h"
#include "core/math/portable_math.h"
#include "core/text.h"
#include "kernels/reference/reference.h"
#include "launch/audit/run_reader/manifest_checks.h"
#include "launch/audit/run_reader/recorded_job.h"
#include "launch/audit/run_reader/tensor_reader.h"

/* The plan has no room set aside for these. */
enum { COMPARED_FLOATS = 2 * MIB };

static bool count_compare(const RunCheckpoint *saved, const char *key, int64_t stored, int64_t replayed, Error *error)
{
    return stored == replayed || FAIL_RUN(error, "%s has %s %lld, and the replay has %lld", saved->folder, key,
                                          (long long)stored, (long long)replayed);
}

/* A source that a later resume added has not moved yet. */
static bool positions_compare(Pool *pool, const TrainEngine *learner, const RunCheckpoint *saved, Error *error)
{
    const Dataset *data = &learner->context.job->recipe.data;
    const SourcePosition *origin = learner->progress.origin;
    SourcePosition *now = POOL_NEW(pool, SourcePosition, data->names.count);
    batch_sampler_positions(&learner->sampler, learner->progress.step, now);
    const struct {
        const Node *stored;
        const SourcePosition *replayed;
    } pairs[] = {{saved->train.origin, origin}, {saved->train.positions, now}};
    for (int pair = 0; pair < COUNT_OF(pairs); pair++) {
        SourcePosition *stored = NULL;
        if (!train_checkpoint_data_positions(pool, pairs[pair].stored, data, &stored, error))
            return false;
        for (int i = 0; i < data->names.count; i++) {
            const char *key = pool_format(pool, "%s.%s", pairs[pair].stored->key, data->names.items[i]);
            SourcePosition replayed = pairs[pair].replayed ? pairs[pair].replayed[i] : (SourcePosition){0};
            if (!count_compare(saved, pool_format(pool, "%s.epoch", key), stored[i].epoch, replayed.epoch, error) ||
                !count_compare(saved, pool_format(pool, "%s.tokens", key), stored[i].tokens, replayed.tokens, error))
                return false;
        }
    }
    return true;
}

static bool differences_refuse(Pool *pool, const RunCheckpoint *saved, ConfigDiff differences, const char *other,
                               Error *error)
{
    const ConfigDifference *first = differences.items;
    return !differences.count || FAIL_RUN(error, "%s has config.%s %s, and %s has %s", saved->folder, first->key,
                                          json_value_text(pool, first->a), other, json_value_text(pool, first->b));
}

/* What the model computes must be as in the replay. The rest, such as its end tokens, a resume may have changed. */
static bool config_compare(Pool *pool, const Replay *replay, const RunCheckpoint *saved, Error *error)
{
    TrainJob own;
    ConfigDiff differences;
    if (!recorded_job_from_checkpoint(pool, saved, &own, error) ||
        !run_checkpoint_diff_config(pool, saved, &own, &differences, error) ||
        !differences_refuse(pool, saved, differences, "its recipe", error))
        return false;
    const TrainJob *jobs[] = {&own, &replay->job};
    json_t *settings[2];
    for (int i = 0; i < COUNT_OF(jobs); i++)
        settings[i] =
            jobs[i]->stage_models[curriculum_locate(&jobs[i]->recipe.curriculum, saved->step).stage]->settings;
    return differences_refuse(pool, saved, config_diff_find(pool, settings[0], settings[1]), "the replay", error);
}

static bool tokenizer_compare(Replay *replay, const RunCheckpoint *saved, Error *error)
{
    return run_checkpoint_check_assets(saved, &replay->checked_assets, error) &&
           (strcmp(text_at(saved->manifest, "tokenizer"), model_assets_tokenizer_id(&replay->job.assets)) == 0 ||
            FAIL_RUN(error, "%s has another tokenizer than the replay", saved->folder));
}

/* All but the tensors. */
static bool records_compare(Pool *pool, Replay *replay, const TrainEngine *learner, const RunCheckpoint *saved,
                            Error *error)
{
    const TrainCheckpoint *snapshot = &saved->train;
    return checkpoint_verify_manifest(&snapshot->stored, error) &&
           count_compare(saved, "updates", snapshot->optimizer_steps, learner->state.optimizer_steps, error) &&
           count_compare(saved, "diverged_in_a_row", snapshot->diverged_in_a_row, learner->progress.diverged_in_a_row,
                         error) &&
           positions_compare(pool, learner, saved, error) && config_compare(pool, replay, saved, error) &&
           tokenizer_compare(replay, saved, error);
}

static bool files_check(Pool *pool, const World *world, const RunCheckpoint *saved, Error *error)
{
    const Checkpoint *checkpoint = &saved->train.stored;
    const char *fault = NULL;
    for (int i = world->rank; !fault && i < checkpoint->file_count; i += world->size)
        fault = run_checkpoint_file_error(pool, saved, &checkpoint->files[i]);
    return !fault || FAIL_RUN(error, "%s", fault);
}

/* Brings the state's values for a portion to `replayed`. The portion's own room is filled with values that differ
 * from them, so that an element which no file holds cannot pass. */
static void portion_download(Backend *backend, const TensorChunks *portions, float *replayed)
{
    for (int i = 0; i < portions->slices.count; i++) {
        const Slice *slice = &portions->slices.items[i];
        const Slice *owned = &portions->tensors.items[portions->first + i];
        Range rows = {slice->first_row - owned->first_row, slice->values.rows};
        if (tensor_numel(slice->values))
            backend_download(backend, replayed + ((float *)slice->values.data - portions->values),
                             tensor_slice_rows(owned->values, rows));
    }
    backend_synchronize(backend, STREAM_COMPUTE);
    for (int64_t i = 0; i < portions->used; i++)
        portions->values[i] = float_from_bits(~float_bits(replayed[i]));
}

static bool portion_compare(const RunCheckpoint *saved, const TensorChunks *portions, const float *replayed,
                            Error *error)
{
    for (const Slice *slice = portions->slices.items; slice < portions->slices.items + portions->slices.count;
         slice++) {
        const float *stored = slice->values.data;
        int64_t columns = slice->values.columns;
        for (int64_t i = 0; i < tensor_numel(slice->values); i++, replayed++)
            if (float_canonical_bits(stored[i]) != float_canonical_bits(*replayed))
                return FAIL_RUN(error, "%s has %.9g in row %lld, column %lld of %s, and the replay has %.9g",
                                saved->folder, stored[i], (long long)(slice->first_row + i / columns),
                                (long long)(slice->first_column + i % columns), slice->name, *replayed);
    }
    return true;
}

/* Collective. Each rank takes the slices that it owns, and together they own every element. */
static bool group_compare(const TrainState *state, const RunCheckpoint *saved, const char *group, Error *error)
{
    Pool pool = {0};
    SliceList slices = {0};
    for (int i = 0; i < state->owned_slices.count; i++)
        if (text_starts_with(text_of(state->owned_slices.items[i].name), group))
            POOL_APPEND(&pool, slices.items, slices.count, state->owned_slices.items[i]);
    Backend *host = backend_on_host("reference", &reference_kernels, 1);
    TensorChunks portions = tensor_chunks_begin(&pool, slices, COMPARED_FLOATS);
    float *replayed = POOL_NEW(&pool, float, portions.capacity);
    bool same = true;
    while (same && tensor_chunks_next(&portions)) {
        portion_download(state->backend, &portions, replayed);
        same = checkpoint_read(host, &saved->train.stored, portions.slices, error) &&
               portion_compare(saved, &portions, replayed, error);
    }
    backend_close(host);
    pool_free(&pool);
    return world_all_ok(state->world, same, error);
}

/* Collective. The weights come first, since a forger spends the moments on restoring the fingerprint. */
static bool tensors_compare(const TrainState *state, const RunCheckpoint *saved, Error *error)
{
    return group_compare(state, saved, WEIGHTS_GROUP, error) && group_compare(state, saved, moment_groups[0], error) &&
           group_compare(state, saved, moment_groups[1], error);
}

static void step_add(Replay *replay, StepList *list, int64_t step)
{
    POOL_APPEND(replay->pool, list->items, list->count, step);
}

bool replay_compare_checkpoint(Replay *replay, const TrainEngine *learner, const RunCheckpoint *listed,
                               bool with_tensors)
{
    const World *world = replay->session->world;
    ReplayResult *finding = &replay->result;
    Pool pool = {0};
    Error error;
    bool has_own_assets = false;
    const RunCheckpoint *saved = run_checkpoint_load(&pool, listed);
    bool holds = saved->manifest ? files_check(&pool, world, saved, &error) : FAIL_RUN(&error, "%s", saved->error);
    holds = world_all_ok(world, holds, &error) && (!with_tensors || tensors_compare(&learner->state, saved, &error)) &&
            world_all_ok(world,
                         world->rank != 0 || (records_compare(&pool, replay, learner, saved, &error) &&
                                              replay_check_assets(&pool, replay, saved, &has_own_assets, &error)),
                         &error);
    pool_free(&pool);
    if (!holds && world_max(world, path_is_absent(listed->folder))) {
        step_add(replay, &finding->pruned, listed->step);
        return true;
    }
    if (!holds) {
        replay_conclude(replay, OUTCOME_DIFFERS, listed->step, CAUSE_CHECKPOINT, error.message);
        return false;
    }
    step_add(replay, with_tensors ? &finding->matching_checkpoints : &finding->without_tensors, listed->step);
    if (!has_own_assets)
        step_add(replay, &finding->without_assets, listed->step);
    return true;
}
