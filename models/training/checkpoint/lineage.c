#include "models/training/checkpoint/lineage.h"

#include <string.h>

#include "core/config/json.h"
#include "models/training/validation.h"
#include "models/weights/checkpoint/provenance.h"

/* `path` leads to `folder` from the run's own. */
static bool parent_set(Lineage *lineage, const char *folder, const char *path, int64_t step, const char *fingerprint,
                       Error *error)
{
    Pool pool = {0};
    Digest digest;
    bool ok = sha256_of_file(path_join(&pool, folder, CHECKPOINT_MANIFEST), &digest, error);
    if (ok)
        json_object_set_new(lineage->keys, "parent",
                            json_pack("{s:I,s:o,s:s,s:o}", "step", (json_int_t)step, "fingerprint",
                                      json_string_lossy(fingerprint), "manifest_sha256", digest.hex, "path",
                                      json_string_lossy(path)));
    pool_free(&pool);
    return ok;
}

bool lineage_set_parent(Lineage *lineage, const char *run, int64_t step, const char *fingerprint, Error *error)
{
    Pool pool = {0};
    bool ok = parent_set(lineage, run_checkpoint_path(&pool, run, step), run_checkpoint_path(&pool, "", step), step,
                         fingerprint, error);
    pool_free(&pool);
    return ok;
}

bool lineage_open(Pool *pool, const StartPoint *start, Digest metrics, Lineage *lineage, Error *error)
{
    const TrainCheckpoint *snapshot = start->checkpoint;
    *lineage = (Lineage){
        .keys = json_own(pool, json_pack("{s:n,s:o}", "parent", "lineage",
                                         snapshot ? json_from_node(snapshot->lineage) : json_array())),
        .resumed = start->resumes,
        .forked = snapshot && !start->resumes,
        .metrics_changed = snapshot && start->resumes && strcmp(snapshot->metrics_sha256, metrics.hex) != 0,
    };
    if (!snapshot)
        return true;
    const char *folder = snapshot->stored.folder;
    const char *path = start->resumes ? run_checkpoint_path(pool, "", snapshot->step)
                                      : json_string_value(json_object_get(start->progress.forked_from, "checkpoint"));
    return parent_set(lineage, folder, path, snapshot->step, snapshot->fingerprint, error);
}

static void stretches_thin(json_t *stretches)
{
    for (size_t i = 1; json_array_size(stretches) > LINEAGE_MAX_SPANS && i + 1 < json_array_size(stretches);) {
        const json_t *stretch = json_array_get(stretches, i);
        if (json_object_get(stretch, "forked") || json_object_get(stretch, "metrics_changed")) {
            i++;
            continue;
        }
        json_t *before = json_array_get(stretches, i - 1);
        if (!json_object_get(before, "forgotten_from"))
            json_object_set(before, "forgotten_from", json_object_get(stretch, "first_step"));
        json_array_remove(stretches, i);
    }
}

/* The sources are listed only where they change, since there may be a thousand. */
static json_t *validation_record(const Recipe *recipe, const json_t *stretches)
{
    json_t *data = dataset_identity(&recipe->data);
    json_t *validation = validation_describe(recipe->validation, data);
    const json_t *before = json_object_get(json_array_get(stretches, json_array_size(stretches) - 1), "validation");
    if (json_equal(json_object_get(before, "sha256"), json_object_get(validation, "sha256")))
        json_object_del(validation, "sources");
    json_decref(data);
    return validation;
}

void lineage_begin_span(Lineage *lineage, const TrainContext *lesson, int64_t step)
{
    int stage = curriculum_locate(&lesson->job->recipe.curriculum, step).stage;
    const ParallelConfig *layout = &lesson->plan->stages[stage].layout.parallel;
    if (lineage->parallel && !fields_first_difference(parallel_fields, layout, lineage->parallel))
        return;
    json_t *stretch = json_pack(
        "{s:I,s:b,s:o,s:o,s:s,s:o}", "first_step", (json_int_t)step, "resumed", lineage->resumed, "layout",
        fields_to_json(parallel_fields, layout), "hardware", provenance_hardware(lesson->world, lesson->backend),
        "numerics", numerics_names[lesson->plan->numerics.choice], "operator_versions", provenance_operator_versions());
    json_t *stretches = json_object_get(lineage->keys, "lineage");
    json_object_set_new(stretch, "validation", validation_record(&lesson->job->recipe, stretches));
    if (lineage->forked)
        json_object_set_new(stretch, "forked", json_true());
    if (lineage->metrics_changed)
        json_object_set_new(stretch, "metrics_changed", json_true());
    json_array_append_new(stretches, stretch);
    stretches_thin(stretches);
    *lineage = (Lineage){.keys = lineage->keys, .parallel = layout};
}
