#include "launch/audit/replay/replay.h"

#include <stdlib.h>
#include <string.h>

#include "core/config/json.h"
#include "data/sources/legacy_mismatch.h"
#include "launch/audit/run_reader/config_diff.h"
#include "launch/audit/run_reader/recorded_job.h"
#include "models/weights/checkpoint/provenance.h"

/* Where a changed input would first show. */
enum { SHOWS_IN_BATCH = 1, SHOWS_IN_UPDATE = 2, SHOWS_IN_VALIDATION = 4 };

/* An input that is not the recorded one. */
typedef struct {
    ReplayCause cause;
    int shows;
    const char *reason;
} Drift;

typedef struct {
    const Replay *replay;
    Pool *pool;
    int64_t step;
    int stage;
    const RunCheckpoint *witness; /* whole; for a step after every checkpoint, the newest */
    Drift *items;
    int count;
} Drifts;

static void drift_add(Drifts *drifts, ReplayCause cause, int shows, const char *reason)
{
    POOL_APPEND(drifts->pool, drifts->items, drifts->count, ((Drift){cause, shows, reason}));
}

static void recipe_compare(Drifts *drifts)
{
    Pool *pool = drifts->pool;
    const TrainJob *job = &drifts->replay->job;
    TrainJob saved;
    Error unread;
    if (!recorded_job_from_checkpoint(pool, drifts->witness, &saved, &unread))
        return;
    ConfigDiff differences =
        config_diff_find(pool, job_to_comparable_json(pool, job, NULL), job_to_comparable_json(pool, &saved, NULL));
    for (const ConfigDifference *item = differences.items; item < differences.items + differences.count; item++) {
        const char *key = item->key + strlen(RECIPE_KEY ".");
        bool of_stage = strncmp(key, "curriculum[", strlen("curriculum[")) == 0;
        bool lies_ahead = of_stage && strtol(key + strlen("curriculum["), NULL, 10) > drifts->stage;
        bool of_validation = drifts->replay->overrides_validation && strcmp(key, "eval.max_sequences") == 0;
        if ((item->changes_results && !lies_ahead) || of_validation)
            drift_add(drifts, CAUSE_RECIPE, of_validation ? SHOWS_IN_VALIDATION : SHOWS_IN_BATCH | SHOWS_IN_UPDATE,
                      pool_format(pool, "the recipe's %s is %s, and in %s it is %s", key,
                                  json_value_text(pool, item->a), drifts->witness->folder,
                                  json_value_text(pool, item->b)));
    }
}

/* What an earlier MINX had to do with other data, as the end of a sentence. */
static const char *misreading_text(const Drifts *drifts, const DataSource *source, bool held_out)
{
    RecordedData recorded = {&drifts->replay->recorded_recipe.data, drifts->witness->train.data};
    LegacyMismatch misreading =
        legacy_mismatch_find(drifts->pool, &drifts->replay->job.assets.tokenizer, source, held_out, recorded);
    if (!misreading.cause)
        return "";
    return pool_format(drifts->pool, "; %sthe run's MINX %s",
                       misreading.is_certain ? "" : "if its files are the same, ", misreading.cause);
}

static void corpus_compare(Drifts *drifts, const DataSource *source, bool held_out, int shows)
{
    const json_t *sources = json_object_get(json_object_get(drifts->witness->manifest, "data"), "sources");
    const json_t *facts = json_object_get(sources, source->name);
    const Corpus *corpus = held_out ? &source->validation : &source->train;
    const char *recorded = text_at(facts, held_out ? "validation_sha256" : "sha256");
    if (facts && strcmp(recorded, corpus->digest.hex) != 0)
        drift_add(drifts, CAUSE_DATA, shows,
                  pool_format(drifts->pool,
                              "the source '%s' has other %s: %s tokens with the SHA-256 %.16s here, and %s with %.16s "
                              "in the run%s",
                              source->name, held_out ? "held-out data" : "data",
                              number_format_count(corpus->token_count).text, corpus->digest.hex,
                              number_format_count(count_at(facts, held_out ? "validation_tokens" : "tokens")).text,
                              recorded, misreading_text(drifts, source, held_out)));
}

static void data_compare(Drifts *drifts)
{
    const TrainJob *job = &drifts->replay->job;
    const char *tokenizer = manifest_tokenizer(drifts->witness->train.stored.manifest);
    if (tokenizer && strcmp(tokenizer, model_assets_tokenizer_id(&job->assets)) != 0)
        drift_add(drifts, CAUSE_DATA, SHOWS_IN_BATCH, "the tokenizer is not the run's");
    for (int i = 0; i < job->recipe.data.names.count; i++) {
        bool used = job->recipe.curriculum.stages[drifts->stage].mixture[i] > 0.0;
        corpus_compare(drifts, &job->recipe.data.sources[i], false, used ? SHOWS_IN_BATCH : 0);
        corpus_compare(drifts, &job->recipe.data.sources[i], true, SHOWS_IN_VALIDATION);
    }
}

static void operators_compare(Drifts *drifts)
{
    Pool *pool = drifts->pool;
    const json_t *stretch = lineage_span_at_step(&drifts->replay->run, drifts->step);
    const json_t *here = json_own(pool, provenance_operator_versions());
    const char *name = NULL;
    json_t *version = NULL;
    json_object_foreach (json_object_get(stretch ? stretch : drifts->witness->manifest, "operator_versions"), name,
                         version)
        if (!json_values_agree(version, json_object_get(here, name)))
            drift_add(drifts, CAUSE_OPERATOR, strcmp(name, "sampler") == 0 ? SHOWS_IN_BATCH : SHOWS_IN_UPDATE,
                      pool_format(pool, "the operator %s has version %s here, and had %s in the run, whose MINX was %s",
                                  name, json_value_text(pool, json_object_get(here, name)),
                                  json_value_text(pool, version),
                                  text_at(json_object_get(drifts->witness->manifest, "environment"), "minx")));
}

static void start_compare(Drifts *drifts)
{
    const char *here = drifts->replay->first_fingerprint;
    const char *recorded = text_at(json_object_get(drifts->witness->manifest, "started_from"), "fingerprint");
    if (here && strcmp(here, recorded) != 0)
        drift_add(drifts, CAUSE_START, SHOWS_IN_UPDATE,
                  pool_format(drifts->pool, "model.from gives weights with the fingerprint %s, and the run's had %s",
                              here, recorded));
}

static Drifts drifts_find(const Replay *replay, int64_t step)
{
    const RunCheckpoint *witness = run_reader_at_or_after(&replay->run, step);
    witness = witness ? run_checkpoint_load(replay->pool, witness) : NULL;
    Drifts drifts = {.replay = replay,
                     .pool = replay->pool,
                     .step = step,
                     .stage = curriculum_locate(&replay->job.recipe.curriculum, step).stage,
                     .witness = witness && witness->manifest ? witness : run_reader_latest(&replay->run)};
    if (drifts.witness) {
        recipe_compare(&drifts);
        data_compare(&drifts);
        start_compare(&drifts);
        operators_compare(&drifts);
    }
    return drifts;
}

StringList replay_changed_inputs(const Replay *replay)
{
    Drifts drifts = drifts_find(replay, replay->last_step);
    StringList reasons = {0};
    for (int i = 0; i < drifts.count; i++)
        POOL_APPEND(replay->pool, reasons.items, reasons.count, drifts.items[i].reason);
    return reasons;
}

static bool key_differs(const ReplayResult *finding, const char *key)
{
    return !json_values_agree(json_object_get(finding->recorded, key), json_object_get(finding->replayed, key));
}

static void cause_add(Replay *replay, ReplayCause cause, const char *reason)
{
    ReplayResult *finding = &replay->result;
    replay_conclude(replay, OUTCOME_DIFFERS, finding->step, finding->cause ? finding->cause : cause, reason);
}

/* Whether the step did here what it did in the run, whatever its line says. A diverged one does nothing either way. */
static bool state_is_recorded(const Replay *replay)
{
    const ReplayResult *finding = &replay->result;
    const RunCheckpoint *saved = run_reader_at(&replay->run, finding->step);
    if (json_object_get(finding->replayed, "diverged") && key_differs(finding, "batch_digest"))
        return false;
    return !key_differs(finding, "fingerprint") ||
           (saved && strcmp(text_at(saved->manifest, "fingerprint"), text_at(finding->replayed, "fingerprint")) == 0);
}

void replay_find_causes(Replay *replay)
{
    ReplayResult *finding = &replay->result;
    bool same_state = state_is_recorded(replay);
    bool of_validation = strncmp(finding->keys.items[0], "val_loss", strlen("val_loss")) == 0;
    int shows = of_validation                          ? SHOWS_IN_VALIDATION
                : same_state                           ? 0
                : key_differs(finding, "batch_digest") ? SHOWS_IN_BATCH
                                                       : SHOWS_IN_UPDATE;
    Drifts drifts = drifts_find(replay, finding->step);
    for (const Drift *drift = drifts.items; drift < drifts.items + drifts.count; drift++)
        if (drift->shows & shows)
            cause_add(replay, drift->cause, drift->reason);
    if (finding->cause)
        return;
    if (of_validation && finding->has_other_held_out_data)
        cause_add(replay, CAUSE_DATA, "the held-out data is not what the run evaluated at that step");
    else if (same_state)
        cause_add(replay, CAUSE_METRICS,
                  "the step gives the run's weights and moments, so its line of the metrics was changed");
    else if (key_differs(finding, "lr"))
        cause_add(replay, CAUSE_RECIPE,
                  pool_format(replay->pool, "the recipe's curriculum[%d].learning_rate does not give the recorded rate",
                              drifts.stage));
}
