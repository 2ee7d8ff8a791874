/* Compares a checkpoint that the replay passes with the replayed state. */
#include "launch/audit/replay/replay.h"

#include <string.h>

#include "core/config/json.h"
#include "core/math/portable_math.h"
#include "core/text.h"
#include "kernels/reference/reference.h"
#include "launch/audit/run_reader/manifest_checks.h"
#include "launch/audit/run_reader/recorded_job.h"
#include "launch/audit/run_reader/tensor_reader.h"
#include "models/nn/lora_identity.h"
#include "models/training/step/reference_model.h"

/* The memory plan sets nothing aside for the comparison, so its chunks are small. */
enum { COMPARED_FLOATS = 2 * MIB };

static bool count_compare(const RunCheckpoint *checkpoint, const char *key, int64_t stored, int64_t replayed,
                          Error *error)
{
    return stored == replayed || FAIL_RUN(error, "%s has %s %lld, and the replay has %lld", checkpoint->folder, key,
                                          (long long)stored, (long long)replayed);
}

/* Compares the data loader's positions. A source that a later resume added is still at its beginning. */
static bool positions_compare(Pool *pool, const TrainEngine *engine, const RunCheckpoint *checkpoint, Error *error)
{
    const Dataset *data = &engine->context.job->recipe.data;
    const SourcePosition *origin = engine->progress.origin;
    SourcePosition *now = POOL_NEW(pool, SourcePosition, data->names.count);
    batch_sampler_positions(&engine->sampler, engine->progress.step, now);
    const struct {
        const Node *stored;
        const SourcePosition *replayed;
    } pairs[] = {{checkpoint->train.origin, origin}, {checkpoint->train.positions, now}};
    for (int pair = 0; pair < COUNT_OF(pairs); pair++) {
        SourcePosition *stored = NULL;
        if (!train_checkpoint_data_positions(pool, pairs[pair].stored, data, &stored, error))
            return false;
        for (int i = 0; i < data->names.count; i++) {
            const char *key = pool_format(pool, "%s.%s", pairs[pair].stored->key, data->names.items[i]);
            SourcePosition replayed = pairs[pair].replayed ? pairs[pair].replayed[i] : (SourcePosition){0};
            if (!count_compare(checkpoint, pool_format(pool, "%s.epoch", key), stored[i].epoch, replayed.epoch,
                               error) ||
                !count_compare(checkpoint, pool_format(pool, "%s.tokens", key), stored[i].tokens, replayed.tokens,
                               error))
                return false;
        }
    }
    return true;
}

static bool config_diff_check_empty(Pool *pool, const RunCheckpoint *checkpoint, ConfigDiff differences,
                                    const char *other, Error *error)
{
    const ConfigDifference *first = differences.items;
    return !differences.count || FAIL_RUN(error, "%s has config.%s %s, and %s has %s", checkpoint->folder, first->key,
                                          json_value_text(pool, first->a), other, json_value_text(pool, first->b));
}

/* The keys that decide what the model computes must be as in the replay. A resume may have changed the rest, such as
 * the EOS tokens. */
static bool config_compare(Pool *pool, const Replay *replay, const RunCheckpoint *checkpoint, Error *error)
{
    TrainJob own;
    ConfigDiff differences;
    if (!recorded_job_from_checkpoint(pool, checkpoint, &own, error) ||
        !run_checkpoint_diff_config(pool, checkpoint, &own, &differences, error) ||
        !config_diff_check_empty(pool, checkpoint, differences, "its recipe", error))
        return false;
    const Model *model = &replay->job.model;
    if (!own.model.lora != !model->lora || (model->lora && lora_first_difference(&own.model, model)))
        return FAIL_RUN(error, "%s has another model.lora than the replay", checkpoint->folder);
    const TrainJob *jobs[] = {&own, &replay->job};
    json_t *settings[2];
    for (int i = 0; i < COUNT_OF(jobs); i++)
        settings[i] =
            jobs[i]->stage_models[curriculum_locate(&jobs[i]->recipe.curriculum, checkpoint->step).stage]->settings;
    return config_diff_check_empty(pool, checkpoint, config_diff_find(pool, settings[0], settings[1]), "the replay",
                                   error);
}

static bool tokenizer_compare(Replay *replay, const RunCheckpoint *checkpoint, Error *error)
{
    return run_checkpoint_check_assets(checkpoint, &replay->checked_assets, error) &&
           (strcmp(text_at(checkpoint->manifest, "tokenizer"), model_assets_tokenizer_id(&replay->job.assets)) == 0 ||
            FAIL_RUN(error, "%s has another tokenizer than the replay", checkpoint->folder));
}

static bool base_compare(const TrainEngine *engine, const RunCheckpoint *checkpoint, Error *error)
{
    return strcmp(run_checkpoint_base_digest(checkpoint), text_at(engine->progress.base, "sha256")) == 0 ||
           FAIL_RUN(error, "%s records another base than the replay has", checkpoint->folder);
}

/* Compares everything but the tensors. */
static bool manifest_compare(Pool *pool, Replay *replay, const TrainEngine *engine, const RunCheckpoint *checkpoint,
                             Error *error)
{
    const TrainCheckpoint *train = &checkpoint->train;
    return checkpoint_verify_manifest(&train->stored, error) &&
           count_compare(checkpoint, "updates", train->optimizer_steps, engine->state.optimizer_steps, error) &&
           count_compare(checkpoint, "diverged_in_a_row", train->diverged_in_a_row, engine->progress.diverged_in_a_row,
                         error) &&
           count_compare(checkpoint, "post_training_tokens", train->post_training_tokens,
                         engine->progress.post_training_tokens, error) &&
           positions_compare(pool, engine, checkpoint, error) && config_compare(pool, replay, checkpoint, error) &&
           base_compare(engine, checkpoint, error) && tokenizer_compare(replay, checkpoint, error);
}

static bool files_check(Pool *pool, const World *world, const RunCheckpoint *checkpoint, Error *error)
{
    const Checkpoint *stored = &checkpoint->train.stored;
    const char *message = NULL;
    for (int i = world->rank; !message && i < stored->file_count; i += world->size)
        message = run_checkpoint_file_error(pool, checkpoint, &stored->files[i]);
    return !message || FAIL_RUN(error, "%s", message);
}

/* Downloads the replayed values of a chunk into `replayed`. It fills the chunk's own buffer with values that differ
 * from them, so that an element which no file holds cannot pass. */
static void chunk_download(Backend *backend, const TensorChunks *chunks, float *replayed)
{
    for (int i = 0; i < chunks->slices.count; i++) {
        const Slice *slice = &chunks->slices.items[i];
        const Slice *owned = &chunks->tensors.items[chunks->first + i];
        Range rows = {slice->first_row - owned->first_row, slice->values.rows};
        if (tensor_numel(slice->values))
            rows_download(backend, replayed + ((float *)slice->values.data - chunks->values),
                          tensor_slice_rows(owned->values, rows));
    }
    for (int64_t i = 0; i < chunks->used; i++)
        chunks->values[i] = float_from_bits(~float_bits(replayed[i]));
}

static bool chunk_compare(const RunCheckpoint *checkpoint, const TensorChunks *chunks, const float *replayed,
                          Error *error)
{
    for (const Slice *slice = chunks->slices.items; slice < chunks->slices.items + chunks->slices.count; slice++) {
        const float *stored = slice->values.data;
        int64_t columns = slice->values.columns;
        for (int64_t i = 0; i < tensor_numel(slice->values); i++, replayed++)
            if (float_canonical_bits(stored[i]) != float_canonical_bits(*replayed))
                return FAIL_RUN(error, "%s has %.9g in row %lld, column %lld of %s, and the replay has %.9g",
                                checkpoint->folder, stored[i], (long long)(slice->first_row + i / columns),
                                (long long)(slice->first_column + i % columns), slice->name, *replayed);
    }
    return true;
}

/* Compares the weights, one of the moments, or any reference. Each rank takes the slices that it owns, which together
 * are every element. Collective. */
static bool group_compare(const TrainState *state, const RunCheckpoint *checkpoint, const char *group, Error *error)
{
    Pool pool = {0};
    SliceList slices = {0};
    for (int i = 0; i < state->saved_slices.count; i++)
        if (text_starts_with(text_of(state->saved_slices.items[i].name), group))
            POOL_APPEND(&pool, slices.items, slices.count, state->saved_slices.items[i]);
    Backend *host = backend_on_host("reference", &reference_kernels, 1);
    TensorChunks chunks = tensor_chunks_begin(&pool, slices, COMPARED_FLOATS);
    float *replayed = POOL_NEW(&pool, float, chunks.capacity);
    bool same = true;
    while (same && tensor_chunks_next(&chunks)) {
        chunk_download(state->backend, &chunks, replayed);
        same = checkpoint_read(host, &checkpoint->train.stored, chunks.slices, error) &&
               chunk_compare(checkpoint, &chunks, replayed, error);
    }
    backend_close(host);
    pool_free(&pool);
    return world_all_ok(state->world, same, error);
}

/* The weights come first, since a forger who edits them also edits some moments to restore the fingerprint.
 * Collective. */
static bool tensors_compare(const TrainState *state, const RunCheckpoint *checkpoint, Error *error)
{
    return checkpoint_index(state->world, &checkpoint->train.stored, error) &&
           group_compare(state, checkpoint, WEIGHTS_GROUP, error) &&
           group_compare(state, checkpoint, moment_groups[0], error) &&
           group_compare(state, checkpoint, moment_groups[1], error) &&
           group_compare(state, checkpoint, REFERENCE_GROUP, error);
}

static void step_add(Replay *replay, StepNumbers *list, int64_t step)
{
    POOL_APPEND(replay->pool, list->items, list->count, step);
}

bool replay_compare_checkpoint(Replay *replay, const TrainEngine *engine, const RunCheckpoint *listed,
                               bool with_tensors)
{
    const World *world = replay->session->world;
    ReplayResult *result = &replay->result;
    Pool pool = {0};
    Error error;
    bool has_own_assets = false;
    const RunCheckpoint *checkpoint = run_checkpoint_load(&pool, listed);
    bool matches = checkpoint->manifest ? files_check(&pool, world, checkpoint, &error)
                                        : FAIL_RUN(&error, "%s", checkpoint->error);
    matches = world_all_ok(world, matches, &error);
    if (matches && with_tensors)
        matches = tensors_compare(&engine->state, checkpoint, &error);
    if (matches) {
        matches = world->rank != 0 || (manifest_compare(&pool, replay, engine, checkpoint, &error) &&
                                       replay_check_assets(&pool, replay, checkpoint, &has_own_assets, &error));
        matches = world_all_ok(world, matches, &error);
    }
    pool_free(&pool);
    if (!matches && world_max(world, path_is_absent(listed->folder))) {
        step_add(replay, &result->pruned, listed->step);
        return true;
    }
    if (!matches) {
        replay_conclude(replay, OUTCOME_DIFFERS, listed->step, CAUSE_CHECKPOINT, error.message);
        return false;
    }
    step_add(replay, with_tensors ? &result->matching_checkpoints : &result->without_tensors, listed->step);
    if (!has_own_assets)
        step_add(replay, &result->without_assets, listed->step);
    return true;
}
