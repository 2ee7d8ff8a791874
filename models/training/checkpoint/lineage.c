/* Keeps the `parent` and `lineage` keys of the next manifest up to date. */
#include "models/training/checkpoint/lineage.h"

#include <string.h>

#include "core/config/json.h"
#include "models/training/validation.h"
#include "models/weights/checkpoint/provenance.h"

/* `recorded_path` leads to `folder` from the run's own folder. */
static bool parent_record(Lineage *lineage, const char *folder, const char *recorded_path, int64_t step,
                          const char *fingerprint, Error *error)
{
    Pool pool = {0};
    Digest digest;
    bool ok = sha256_of_file(path_join(&pool, folder, CHECKPOINT_MANIFEST), &digest, error);
    pool_free(&pool);
    if (!ok)
        return false;
    json_t *parent = json_object();
    json_object_set_new(parent, "step", json_integer(step));
    json_object_set_new(parent, "fingerprint", json_string_lossy(fingerprint));
    json_object_set_new(parent, "manifest_sha256", json_string(digest.hex));
    json_object_set_new(parent, "path", json_string_lossy(recorded_path));
    json_object_set_new(lineage->keys, "parent", parent);
    return true;
}

bool lineage_set_parent(Lineage *lineage, const char *run, int64_t step, const char *fingerprint, Error *error)
{
    Pool pool = {0};
    const char *folder = run_checkpoint_path(&pool, run, step);
    bool ok = parent_record(lineage, folder, run_checkpoint_path(&pool, "", step), step, fingerprint, error);
    pool_free(&pool);
    return ok;
}

bool lineage_open(Pool *pool, const StartPoint *start, Digest metrics_digest, Lineage *lineage, Error *error)
{
    const TrainCheckpoint *checkpoint = start->checkpoint;
    json_t *spans = checkpoint ? json_from_node(checkpoint->lineage) : json_array();
    *lineage = (Lineage){.keys = json_own(pool, json_pack("{s:n,s:o}", "parent", "lineage", spans))};
    if (!checkpoint)
        return true;
    lineage->resumed = start->resumes;
    lineage->forked = !start->resumes;
    lineage->metrics_changed = start->resumes && strcmp(checkpoint->metrics_sha256, metrics_digest.hex) != 0;
    const char *path = start->resumes ? run_checkpoint_path(pool, "", checkpoint->step)
                                      : json_string_value(json_object_get(start->progress.forked_from, "checkpoint"));
    return parent_record(lineage, checkpoint->stored.folder, path, checkpoint->step, checkpoint->fingerprint, error);
}

/* The span before a gap says from which step on the spans were dropped. The first and the last always stay. */
static void spans_limit(json_t *spans)
{
    size_t i = 1;
    while (json_array_size(spans) > LINEAGE_MAX_SPANS && i + 1 < json_array_size(spans)) {
        const json_t *span = json_array_get(spans, i);
        if (json_object_get(span, "forked") || json_object_get(span, "metrics_changed")) {
            i++;
            continue;
        }
        json_t *previous = json_array_get(spans, i - 1);
        if (!json_object_get(previous, "forgotten_from"))
            json_object_set(previous, "forgotten_from", json_object_get(span, "first_step"));
        json_array_remove(spans, i);
    }
}

/* The sources are listed only where they change, since there may be a thousand. */
static json_t *span_validation(const Recipe *recipe, const json_t *spans)
{
    json_t *data = dataset_identity(&recipe->data);
    json_t *validation = validation_describe(recipe->validation, data);
    const json_t *last_span = json_array_get(spans, json_array_size(spans) - 1);
    const json_t *last_digest = json_object_get(json_object_get(last_span, "validation"), "sha256");
    if (json_equal(last_digest, json_object_get(validation, "sha256")))
        json_object_del(validation, "sources");
    const Node *prompts = recipe->validation.prompts;
    if (prompts && prompts->count)
        json_object_set_new(validation, "prompts", json_integer(prompts->count));
    json_decref(data);
    return validation;
}

/* These affect the bits only in fast numerics. */
static bool same_batching(const TrainLayout *a, const TrainLayout *b)
{
    return a->executor.chunk_logits == b->executor.chunk_logits &&
           a->rollouts.max_sequences == b->rollouts.max_sequences;
}

void lineage_begin_span(Lineage *lineage, const TrainContext *context, int64_t step)
{
    int stage = curriculum_locate(&context->job->recipe.curriculum, step).stage;
    const TrainLayout *layout = &context->plan->stages[stage].layout;
    bool is_fast = context->plan->numerics.choice == NUMERICS_FAST;
    if (lineage->layout && !fields_first_difference(parallel_fields, &layout->parallel, &lineage->layout->parallel) &&
        (!is_fast || same_batching(layout, lineage->layout)))
        return;
    json_t *spans = json_object_get(lineage->keys, "lineage");
    json_t *span = json_object();
    json_object_set_new(span, "first_step", json_integer(step));
    json_object_set_new(span, "resumed", json_boolean(lineage->resumed));
    json_object_set_new(span, "layout", fields_to_json(parallel_fields, &layout->parallel));
    if (is_fast)
        json_object_set_new(span, "chunk_logits", json_integer(layout->executor.chunk_logits));
    if (is_fast && layout->rollouts.max_sequences)
        json_object_set_new(span, "samples_at_once", json_integer(layout->rollouts.max_sequences));
    json_object_set_new(span, "hardware", provenance_hardware(context->world, context->backend));
    json_object_set_new(span, "numerics", json_string(numerics_names[context->plan->numerics.choice]));
    json_object_set_new(span, "operator_versions", provenance_operator_versions());
    json_object_set_new(span, "validation", span_validation(&context->job->recipe, spans));
    if (lineage->forked)
        json_object_set_new(span, "forked", json_true());
    if (lineage->metrics_changed)
        json_object_set_new(span, "metrics_changed", json_true());
    json_array_append_new(spans, span);
    spans_limit(spans);
    *lineage = (Lineage){.keys = lineage->keys, .layout = layout};
}
