/* A resume may change how a run is evaluated, so each step is evaluated here as it was at the time. */
#include "launch/audit/replay/replay.h"

#include <string.h>

#include "core/json.h"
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
    const json_t *sources = dossier_validated_sources(&replay->dossier, recorded);
    for (int i = 0; sources && i < data->names.count; i++)
        left_out[i] = !json_object_get(sources, data->names.items[i]);
    return strcmp(held_out_digest(data, sources).hex, text_at(recorded, "sha256")) == 0;
}

/* Whether the held-out data here is what the run had last, by its newest checkpoint or by its lock. */
static bool data_is_latest(const Replay *replay)
{
    Digest here = held_out_digest(&replay->job.recipe.data, NULL);
    return strcmp(here.hex, text_at(dossier_newest(&replay->dossier)->validation, "sha256")) == 0 ||
           strcmp(here.hex, validation_digest(json_object_get(replay->dossier.lock, "data")).hex) == 0;
}

/* The end of a stage is evaluated, but a resume may have made a step the end after it was trained. */
static bool evaluation_was_due(const Replay *replay, int64_t step, int64_t every)
{
    const Curriculum *curriculum = &replay->job.recipe.curriculum;
    const Saved *newest = dossier_newest(&replay->dossier);
    if (every > 0 && step % every == 0)
        return true;
    return curriculum_ends_stage(curriculum, step) && curriculum_ends_stage(&replay->recorded.curriculum, step) &&
           (!newest || step > newest->step || step == curriculum_steps(&replay->recorded.curriculum) ||
            (step < newest->step && saved_trained_unbroken(newest, step, step + 1)));
}

StepEvaluation evaluation_choose(const Replay *replay, int64_t step, const json_t *line, bool *left_out)
{
    const Saved *newest = dossier_newest(&replay->dossier);
    const json_t *recorded = dossier_validation(&replay->dossier, step);
    bool is_unsaved = !newest || step > newest->step;
    Evaluation then = {count_at(recorded, "every"), max_i64(0, count_at(recorded, "max_sequences"))};
    then = recorded ? then : replay->recorded.evaluation;
    StepEvaluation evaluation = {
        .is_due = (recorded || is_unsaved) && evaluation_was_due(replay, step, then.every),
        .max_sequences = replay->evaluation_is_asked ? replay->job.recipe.evaluation.max_sequences : then.max_sequences,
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

bool evaluation_step(Replay *replay, Learner *learner, StepEvaluation evaluation, const bool *left_out,
                     StepRecord *record, Error *error)
{
    Recipe *recipe = &replay->job.recipe;
    Evaluation own = recipe->evaluation;
    recipe->evaluation = (Evaluation){.every = evaluation.evaluates, .max_sequences = evaluation.max_sequences};
    learner->left_out_of_validation = left_out;
    bool ok = learner_step(learner, record, error);
    recipe->evaluation = own;
    return ok;
}
