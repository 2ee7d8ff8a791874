/* Explains a step that differs: it finds the inputs that are not the recorded ones, and keeps those that fit the
 * symptom. */
#include "launch/audit/replay/replay.h"

#include <stdlib.h>
#include <string.h>

#include "core/config/json.h"
#include "data/sources/legacy_mismatch.h"
#include "launch/audit/run_reader/config_diff.h"
#include "launch/audit/run_reader/recorded_job.h"
#include "models/weights/checkpoint/provenance.h"

/* The symptoms of a changed input: where in a step it would first show. */
enum { SHOWS_IN_BATCH = 1, SHOWS_IN_UPDATE = 2, SHOWS_IN_VALIDATION = 4 };

/* An input that is not the recorded one. */
typedef struct {
    ReplayCause cause;
    int symptoms;
    const char *reason;
} ChangedInput;

typedef struct {
    const Replay *replay;
    Pool *pool;
    int64_t step;
    int stage;                      /* the step's curriculum stage */
    const RunCheckpoint *reference; /* the first full checkpoint at or after the step, or else the latest */
    ChangedInput *items;
    int count;
} ChangedInputs;

static void change_add(ChangedInputs *changes, ReplayCause cause, int symptoms, const char *reason)
{
    POOL_APPEND(changes->pool, changes->items, changes->count, ((ChangedInput){cause, symptoms, reason}));
}

static void recipe_compare(ChangedInputs *changes)
{
    Pool *pool = changes->pool;
    const TrainJob *job = &changes->replay->job;
    TrainJob recorded;
    Error ignored;
    if (!recorded_job_from_checkpoint(pool, changes->reference, &recorded, &ignored))
        return;
    ConfigDiff differences =
        config_diff_find(pool, job_to_comparable_json(pool, job, NULL), job_to_comparable_json(pool, &recorded, NULL));
    for (const ConfigDifference *item = differences.items; item < differences.items + differences.count; item++) {
        const char *key = item->key + strlen(RECIPE_KEY ".");
        bool is_of_stage = strncmp(key, "curriculum[", strlen("curriculum[")) == 0;
        bool lies_ahead = is_of_stage && strtol(key + strlen("curriculum["), NULL, 10) > changes->stage;
        bool is_validation = changes->replay->overrides_validation && strcmp(key, "eval.max_sequences") == 0;
        if ((item->changes_results && !lies_ahead) || is_validation)
            change_add(changes, CAUSE_RECIPE, is_validation ? SHOWS_IN_VALIDATION : SHOWS_IN_BATCH | SHOWS_IN_UPDATE,
                       pool_format(pool, "the recipe's %s is %s, and in %s it is %s", key,
                                   json_value_text(pool, item->a), changes->reference->folder,
                                   json_value_text(pool, item->b)));
    }
}

/* If an earlier MINX read this source differently, returns the end of a sentence that says so. */
static const char *legacy_mismatch_text(const ChangedInputs *changes, const DataSource *source, bool held_out)
{
    RecordedData recorded = {&changes->replay->recorded_recipe.data, changes->reference->train.data};
    LegacyMismatch mismatch =
        legacy_mismatch_find(changes->pool, &changes->replay->job.assets.tokenizer, source, held_out, recorded);
    if (!mismatch.cause)
        return "";
    return pool_format(changes->pool, "; %sthe run's MINX %s", mismatch.is_certain ? "" : "if its files are the same, ",
                       mismatch.cause);
}

static void corpus_compare(ChangedInputs *changes, const DataSource *source, bool held_out, int symptoms)
{
    const json_t *sources = json_object_get(json_object_get(changes->reference->manifest, "data"), "sources");
    const json_t *recorded_source = json_object_get(sources, source->name);
    const Corpus *corpus = held_out ? &source->validation : &source->train;
    const char *recorded = text_at(recorded_source, held_out ? "validation_sha256" : "sha256");
    if (recorded_source && strcmp(recorded, corpus->digest.hex) != 0)
        change_add(
            changes, CAUSE_DATA, symptoms,
            pool_format(changes->pool,
                        "the source '%s' has other %s: %s tokens with the SHA-256 %.16s here, and %s with %.16s "
                        "in the run%s",
                        source->name, held_out ? "held-out data" : "data",
                        number_format_count(corpus->token_count).text, corpus->digest.hex,
                        number_format_count(count_at(recorded_source, held_out ? "validation_tokens" : "tokens")).text,
                        recorded, legacy_mismatch_text(changes, source, held_out)));
}

static void data_compare(ChangedInputs *changes)
{
    const TrainJob *job = &changes->replay->job;
    const char *tokenizer = manifest_tokenizer(changes->reference->train.stored.manifest);
    if (tokenizer && strcmp(tokenizer, model_assets_tokenizer_id(&job->assets)) != 0)
        change_add(changes, CAUSE_DATA, SHOWS_IN_BATCH, "the tokenizer is not the run's");
    for (int i = 0; i < job->recipe.data.names.count; i++) {
        bool used = job->recipe.curriculum.stages[changes->stage].mixture[i] > 0.0;
        corpus_compare(changes, &job->recipe.data.sources[i], false, used ? SHOWS_IN_BATCH : 0);
        corpus_compare(changes, &job->recipe.data.sources[i], true, SHOWS_IN_VALIDATION);
    }
}

static void operators_compare(ChangedInputs *changes)
{
    Pool *pool = changes->pool;
    const json_t *span = lineage_span_at_step(&changes->replay->run, changes->step);
    const json_t *here = json_own(pool, provenance_operator_versions());
    const char *name = NULL;
    json_t *version = NULL;
    json_object_foreach (json_object_get(span ? span : changes->reference->manifest, "operator_versions"), name,
                         version)
        if (!json_values_agree(version, json_object_get(here, name)))
            change_add(
                changes, CAUSE_OPERATOR, strcmp(name, "sampler") == 0 ? SHOWS_IN_BATCH : SHOWS_IN_UPDATE,
                pool_format(pool, "the operator %s has version %s here, and had %s in the run, whose MINX was %s", name,
                            json_value_text(pool, json_object_get(here, name)), json_value_text(pool, version),
                            text_at(json_object_get(changes->reference->manifest, "environment"), "minx")));
}

static void start_compare(ChangedInputs *changes)
{
    const char *here = changes->replay->first_fingerprint;
    const char *recorded = text_at(json_object_get(changes->reference->manifest, "started_from"), "fingerprint");
    if (here && strcmp(here, recorded) != 0)
        change_add(changes, CAUSE_START, SHOWS_IN_UPDATE,
                   pool_format(changes->pool, "model.from gives weights with the fingerprint %s, and the run's had %s",
                               here, recorded));
}

static ChangedInputs changes_find(const Replay *replay, int64_t step)
{
    const RunCheckpoint *reference = run_reader_at_or_after(&replay->run, step);
    reference = reference ? run_checkpoint_load(replay->pool, reference) : NULL;
    ChangedInputs changes = {.replay = replay,
                             .pool = replay->pool,
                             .step = step,
                             .stage = curriculum_locate(&replay->job.recipe.curriculum, step).stage,
                             .reference =
                                 reference && reference->manifest ? reference : run_reader_latest(&replay->run)};
    if (changes.reference) {
        recipe_compare(&changes);
        data_compare(&changes);
        start_compare(&changes);
        operators_compare(&changes);
    }
    return changes;
}

StringList replay_changed_inputs(const Replay *replay)
{
    ChangedInputs changes = changes_find(replay, replay->last_step);
    StringList reasons = {0};
    for (int i = 0; i < changes.count; i++)
        POOL_APPEND(replay->pool, reasons.items, reasons.count, changes.items[i].reason);
    return reasons;
}

static bool key_differs(const ReplayResult *result, const char *key)
{
    return !json_values_agree(json_object_get(result->recorded, key), json_object_get(result->replayed, key));
}

static void cause_add(Replay *replay, ReplayCause cause, const char *reason)
{
    ReplayResult *result = &replay->result;
    replay_conclude(replay, OUTCOME_DIFFERS, result->step, result->cause ? result->cause : cause, reason);
}

/* Returns whether the step gave the run's weights and moments, whatever its line says. A diverged step changes nothing
 * in either case, so it shows this only if it had the same batch. */
static bool state_is_recorded(const Replay *replay)
{
    const ReplayResult *result = &replay->result;
    const RunCheckpoint *checkpoint = run_reader_at(&replay->run, result->step);
    if (json_object_get(result->replayed, "diverged") && key_differs(result, "batch_digest"))
        return false;
    return !key_differs(result, "fingerprint") || (checkpoint && strcmp(text_at(checkpoint->manifest, "fingerprint"),
                                                                        text_at(result->replayed, "fingerprint")) == 0);
}

static int symptom_find(const ReplayResult *result, bool is_validation, bool same_state)
{
    if (is_validation)
        return SHOWS_IN_VALIDATION;
    if (same_state)
        return 0;
    return key_differs(result, "batch_digest") ? SHOWS_IN_BATCH : SHOWS_IN_UPDATE;
}

void replay_find_causes(Replay *replay)
{
    ReplayResult *result = &replay->result;
    bool same_state = state_is_recorded(replay);
    bool is_validation = text_starts_with(text_of(result->keys.items[0]), "val_");
    int symptoms = symptom_find(result, is_validation, same_state);
    ChangedInputs changes = changes_find(replay, result->step);
    for (const ChangedInput *change = changes.items; change < changes.items + changes.count; change++)
        if (change->symptoms & symptoms)
            cause_add(replay, change->cause, change->reason);
    if (result->cause)
        return;
    if (is_validation && result->has_other_held_out_data)
        cause_add(replay, CAUSE_DATA, "the held-out data is not what the run evaluated at that step");
    else if (same_state)
        cause_add(replay, CAUSE_METRICS,
                  "the step gives the run's weights and moments, so its line of the metrics was changed");
    else if (key_differs(result, "lr"))
        cause_add(replay, CAUSE_RECIPE,
                  pool_format(replay->pool, "the recipe's curriculum[%d].learning_rate does not give the recorded rate",
                              changes.stage));
}
