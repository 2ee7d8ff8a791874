/* A resume may change how a run is evaluated, so each step is evaluated here as it was at the time. */
#include "launch/audit/replay/replay.h"

#include <string.h>

#include "core/config/json.h"
#include "models/training/validation.h"

/* Of a job's held-out data, without the sources that `kept` lacks. With NULL, all are kept. */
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

/* Leaves out the sources that have been added since. False if the rest are not what was evaluated then. */
static bool sources_choose(const Replay *replay, const json_t *recorded, bool *left_out)
{
    const Dataset *data = &replay->job.recipe.data;
    const json_t *sources = lineage_validation_sources(&replay->run, recorded);
    for (int i = 0; sources && i < data->names.count; i++)
        left_out[i] = !json_object_get(sources, data->names.items[i]);
    return strcmp(held_out_digest(data, sources).hex, text_at(recorded, "sha256")) == 0;
}

/* Whether the held-out data here is what the run had last, by its newest checkpoint or by its lock. */
static bool data_is_latest(const Replay *replay)
{
    Digest here = held_out_digest(&replay->job.recipe.data, NULL);
    return strcmp(here.hex, text_at(run_reader_latest(&replay->run)->validation, "sha256")) == 0 ||
           strcmp(here.hex, validation_digest(json_object_get(replay->run.lock, "data")).hex) == 0;
}

/* The end of a stage is evaluated, but a resume may have made a step the end after it was trained. */
static bool evaluation_was_due(const Replay *replay, int64_t step, int64_t every)
{
    const Curriculum *curriculum = &replay->job.recipe.curriculum;
    const RunCheckpoint *newest = run_reader_latest(&replay->run);
    if (every > 0 && step % every == 0)
        return true;
    return curriculum_ends_stage(curriculum, step) &&
           curriculum_ends_stage(&replay->recorded_recipe.curriculum, step) &&
           (!newest || step > newest->step || step == curriculum_steps(&replay->recorded_recipe.curriculum) ||
            (step < newest->step && lineage_has_no_resume(newest, step, step + 1)));
}

StepValidation replay_validation_choose(const Replay *replay, int64_t step, const json_t *line, bool *left_out)
{
    const RunCheckpoint *newest = run_reader_latest(&replay->run);
    const json_t *recorded = lineage_validation_at_step(&replay->run, step);
    bool is_unsaved = !newest || step > newest->step;
    ValidationConfig then = {count_at(recorded, "every"), max_i64(0, count_at(recorded, "max_sequences"))};
    then = recorded ? then : replay->recorded_recipe.validation;
    StepValidation evaluation = {
        .is_due = (recorded || is_unsaved) && evaluation_was_due(replay, step, then.every),
        .max_sequences =
            replay->overrides_validation ? replay->job.recipe.validation.max_sequences : then.max_sequences,
        .is_binding = recorded || is_unsaved,
    };
    evaluation.evaluates =
        evaluation.is_due || json_object_get(line, "val_loss") || json_object_get(line, "val_losses");
    memset(left_out, 0, (size_t)replay->job.recipe.data.names.count * sizeof *left_out);
    if (evaluation.evaluates && recorded && !sources_choose(replay, recorded, left_out)) {
        evaluation.is_due = false;
        evaluation.has_other_data = true;
        evaluation.is_binding = !data_is_latest(replay);
    }
    return evaluation;
}

bool replay_train_step(Replay *replay, TrainEngine *learner, StepValidation evaluation, const bool *left_out,
                       StepMetrics *record, Error *error)
{
    Recipe *recipe = &replay->job.recipe;
    ValidationConfig own = recipe->validation;
    recipe->validation = (ValidationConfig){.every = evaluation.evaluates, .max_sequences = evaluation.max_sequences};
    learner->skips_validation = left_out;
    bool ok = train_engine_step(learner, record, error);
    recipe->validation = own;
    return ok;
}
