/* A resume may change how a run is validated, so each step is validated here as it was at the time. */
#include "launch/audit/replay/replay.h"

#include <string.h>

#include "core/config/json.h"
#include "models/training/validation.h"

/* Returns the digest of a job's held-out data, for only the sources in `kept`. NULL keeps them all. */
static Digest held_out_digest(const Dataset *data, const json_t *kept)
{
    json_t *identity = dataset_identity(data);
    for (int i = 0; kept && i < data->names.count; i++)
        if (!json_object_get(kept, data->names.items[i]))
            json_object_del(json_object_get(identity, "sources"), data->names.items[i]);
    Digest digest = validation_digest(identity);
    json_decref(identity);
    return digest;
}

/* Skips the sources that have been added since. Returns false if the rest are not what was validated then. */
static bool sources_choose(const Replay *replay, const json_t *recorded, bool *skipped_sources)
{
    const Dataset *data = &replay->job.recipe.data;
    const json_t *sources = lineage_validation_sources(&replay->run, recorded);
    for (int i = 0; sources && i < data->names.count; i++)
        skipped_sources[i] = !json_object_get(sources, data->names.items[i]);
    return strcmp(held_out_digest(data, sources).hex, text_at(recorded, "sha256")) == 0;
}

/* Returns whether the held-out data here is what the run had last, by its latest checkpoint or by its lock. */
static bool data_is_latest(const Replay *replay)
{
    Digest here = held_out_digest(&replay->job.recipe.data, NULL);
    return strcmp(here.hex, text_at(run_reader_latest(&replay->run)->validation, "sha256")) == 0 ||
           strcmp(here.hex, validation_digest(json_object_get(replay->run.lock, "data")).hex) == 0;
}

/* The last step of a curriculum stage is validated, but a resume may have made a step the last after it was trained. */
static bool validation_was_due(const Replay *replay, int64_t step, int64_t every)
{
    const Curriculum *curriculum = &replay->job.recipe.curriculum;
    const RunCheckpoint *latest = run_reader_latest(&replay->run);
    if (every > 0 && step % every == 0)
        return true;
    return curriculum_ends_stage(curriculum, step) &&
           curriculum_ends_stage(&replay->recorded_recipe.curriculum, step) &&
           (!latest || step > latest->step || step == curriculum_steps(&replay->recorded_recipe.curriculum) ||
            (step < latest->step && lineage_has_no_resume(latest, step, step + 1)));
}

StepValidation replay_validation_choose(const Replay *replay, int64_t step, const json_t *line, bool *skipped_sources)
{
    const RunCheckpoint *latest = run_reader_latest(&replay->run);
    const json_t *recorded = lineage_validation_at_step(&replay->run, step);
    bool is_unsaved = !latest || step > latest->step;
    ValidationConfig config = {count_at(recorded, "every"), max_i64(0, count_at(recorded, "max_sequences"))};
    config = recorded ? config : replay->recorded_recipe.validation;
    StepValidation validation = {
        .is_due = (recorded || is_unsaved) && validation_was_due(replay, step, config.every),
        .max_sequences =
            replay->overrides_validation ? replay->job.recipe.validation.max_sequences : config.max_sequences,
        .is_binding = recorded || is_unsaved,
    };
    validation.evaluates =
        validation.is_due || json_object_get(line, "val_loss") || json_object_get(line, "val_losses");
    memset(skipped_sources, 0, (size_t)replay->job.recipe.data.names.count * sizeof *skipped_sources);
    if (validation.evaluates && recorded && !sources_choose(replay, recorded, skipped_sources)) {
        validation.is_due = false;
        validation.has_other_data = true;
        validation.is_binding = !data_is_latest(replay);
    }
    return validation;
}

bool replay_train_step(Replay *replay, TrainEngine *engine, StepValidation validation, const bool *skipped_sources,
                       StepMetrics *record, Error *error)
{
    Recipe *recipe = &replay->job.recipe;
    ValidationConfig recipe_config = recipe->validation;
    recipe->validation =
        (ValidationConfig){.every = validation.evaluates ? 1 : 0, .max_sequences = validation.max_sequences};
    engine->skips_validation = skipped_sources;
    bool ok = train_engine_step(engine, record, error);
    recipe->validation = recipe_config;
    return ok;
}
