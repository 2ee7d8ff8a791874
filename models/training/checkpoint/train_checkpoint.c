/* Reads and builds the manifest of a training checkpoint, and loads its tensors into a train state. */
#include "models/training/checkpoint/train_checkpoint.h"

#include <string.h>

#include "core/config/json.h"
#include "models/weights/checkpoint/provenance.h"
#include "models/weights/checkpoint/run_folder.h"
#include "models/weights/sources/base_record.h"

static const Field manifest_fields[] = {
    {FIELD("step", FIELD_INTEGER, offsetof(TrainCheckpoint, step)), .required = true, .min = 1, .max = 1e15},
    {FIELD("updates", FIELD_INTEGER, offsetof(TrainCheckpoint, optimizer_steps)), .required = true, .max = 1e18},
    {FIELD("diverged_in_a_row", FIELD_INTEGER, offsetof(TrainCheckpoint, diverged_in_a_row)), .required = true,
     .max = 1e15},
    {FIELD("post_training_tokens", FIELD_INTEGER, offsetof(TrainCheckpoint, post_training_tokens)), .min = 1,
     .max = 4e18},
    {FIELD("fingerprint", FIELD_STRING, offsetof(TrainCheckpoint, fingerprint)), .required = true},
    {FIELD("metrics_sha256", FIELD_STRING, offsetof(TrainCheckpoint, metrics_sha256)), .required = true},
    {FIELD("lineage", FIELD_NODE, offsetof(TrainCheckpoint, lineage)), .required = true},
    {FIELD("numerics", FIELD_CHOICE, offsetof(TrainCheckpoint, numerics)), .required = true, .choices = numerics_names},
    {FIELD("config", FIELD_NODE, offsetof(TrainCheckpoint, config)), .required = true},
    {FIELD("recipe", FIELD_NODE, offsetof(TrainCheckpoint, recipe)), .required = true},
    {FIELD("data", FIELD_NODE, offsetof(TrainCheckpoint, data)), .required = true},
    {FIELD("operator_versions", FIELD_NODE, offsetof(TrainCheckpoint, operator_versions)), .required = true},
    {FIELD("origin", FIELD_NODE, offsetof(TrainCheckpoint, origin)), .required = true},
    {FIELD("positions", FIELD_NODE, offsetof(TrainCheckpoint, positions)), .required = true},
    {FIELD("forked_from", FIELD_NODE, offsetof(TrainCheckpoint, forked_from))},
    {FIELD("started_from", FIELD_NODE, offsetof(TrainCheckpoint, started_from))},
    {0},
};

static const Field position_fields[] = {
    {FIELD("epoch", FIELD_INTEGER, offsetof(SourcePosition, epoch)), .required = true, .max = 4e18},
    {FIELD("tokens", FIELD_INTEGER, offsetof(SourcePosition, tokens)), .required = true, .max = 4e18},
    {0},
};

static const Field stage_length_fields[] = {
    {FIELD("steps", FIELD_INTEGER, 0), .min = 1, .max = 1e12},
    {0},
};

/* Whoever needs more of the recipe reads all of it, and reports one that ends before the checkpoint's step. */
static bool stage_read(TrainCheckpoint *checkpoint, Error *error)
{
    const Node *stages = node_get(checkpoint->recipe, "curriculum");
    checkpoint->steps_in_stage = checkpoint->step;
    for (int i = 0; stages && i < stages->count; i++) {
        int64_t steps = 0;
        if (!fields_read_lenient(stages->children[i], stage_length_fields, &steps, error))
            return false;
        if (checkpoint->steps_in_stage <= steps)
            return objective_read(node_get(stages->children[i], "objective"), &checkpoint->objective, error);
        checkpoint->steps_in_stage -= steps;
    }
    return true;
}

bool train_checkpoint_read_manifest(TrainCheckpoint *checkpoint, Error *error)
{
    bool ok = fields_read_lenient(checkpoint->stored.manifest, manifest_fields, checkpoint, error);
    if (ok && (checkpoint->lineage->kind != NODE_LIST || !checkpoint->lineage->count))
        ok = FAIL_NODE(checkpoint->lineage, error, "must be a list of spans");
    ok = ok && stage_read(checkpoint, error);
    return ok || checkpoint_classify_manifest_error(&checkpoint->stored, error);
}

bool train_checkpoint_open(Pool *pool, const char *path, TrainCheckpoint *checkpoint, Error *error)
{
    const char *folder = NULL;
    *checkpoint = (TrainCheckpoint){0};
    if (!run_find_checkpoint(pool, path, &folder, error) || !manifest_open(pool, folder, &checkpoint->stored, error))
        return false;
    if (!manifest_is_trained(checkpoint->stored.manifest))
        return FAIL_INPUT(error, "%s holds only weights; start from it with model.from", folder);
    return train_checkpoint_read_manifest(checkpoint, error);
}

bool train_checkpoint_data_positions(Pool *pool, const Node *node, const Dataset *dataset, SourcePosition **positions,
                                     Error *error)
{
    *positions = POOL_NEW(pool, SourcePosition, dataset->names.count);
    for (int i = 0; i < dataset->names.count; i++)
        if (!fields_read(node_get(node, dataset->names.items[i]), position_fields, &(*positions)[i], error))
            return false;
    return true;
}

static json_t *positions_write(const Dataset *dataset, const SourcePosition *positions)
{
    json_t *object = json_object();
    for (int i = 0; i < dataset->names.count; i++)
        json_object_set_new(object, dataset->names.items[i], fields_to_json(position_fields, &positions[i]));
    return object;
}

const char *train_checkpoint_changed_operator(const TrainCheckpoint *checkpoint)
{
    const Node *recorded = checkpoint->operator_versions;
    if (recorded->kind != NODE_MAP)
        return NULL;
    Pool pool = {0};
    const json_t *current = json_own(&pool, provenance_operator_versions());
    const char *changed = NULL;
    for (int i = 0; !changed && i < recorded->count; i++) {
        const Node *version = recorded->children[i];
        if (!json_equal(json_object_get(current, version->key), json_own(&pool, json_from_node(version))))
            changed = version->key;
    }
    pool_free(&pool);
    return changed;
}

bool train_checkpoint_load(const TrainCheckpoint *checkpoint, TrainState *state, Error *error)
{
    if (!checkpoint_load(state->world, state->backend, &checkpoint->stored, state->local_slices, error))
        return false;
    state->optimizer_steps = checkpoint->optimizer_steps;
    train_state_publish_weights(state);
    NumberText found = fingerprint_text(train_state_fingerprint(state));
    return strcmp(found.text, checkpoint->fingerprint) == 0 ||
           FAIL_CORRUPT(error, "%s is damaged: its tensors have the fingerprint %s and its manifest says %s",
                        checkpoint->stored.folder, found.text, checkpoint->fingerprint);
}

json_t *train_checkpoint_build_manifest(const TrainJob *job, const TrainPlan *plan, const TrainProgress *progress,
                                        const TrainState *state, const char *fingerprint)
{
    Pool pool = {0};
    const Recipe *recipe = &job->recipe;
    BatchSampler sampler =
        batch_sampler_create(&pool, &recipe->data, &recipe->curriculum, (uint64_t)recipe->seed, progress->origin);
    SourcePosition *positions = POOL_NEW(&pool, SourcePosition, recipe->data.names.count);
    batch_sampler_positions(&sampler, progress->step, positions);
    int stage = curriculum_locate(&recipe->curriculum, progress->step).stage;

    TrainCheckpoint scalars = {.step = progress->step,
                               .optimizer_steps = state->optimizer_steps,
                               .diverged_in_a_row = progress->diverged_in_a_row,
                               .post_training_tokens = progress->post_training_tokens,
                               .fingerprint = fingerprint,
                               .numerics = plan->numerics.choice};
    json_t *manifest = fields_to_json(manifest_fields, &scalars);
    json_object_set_new(manifest, "curriculum_hash", json_string(job->curriculum_hash.hex));

    json_object_set(manifest, "config", job->stage_models[stage]->config);
    json_object_set_new(manifest, "recipe", recipe_write(recipe, job->model.config, progress->forked_from));
    json_object_set_new(manifest, "data", dataset_manifest(&recipe->data));
    json_object_set_new(manifest, "origin", positions_write(&recipe->data, progress->origin));
    json_object_set_new(manifest, "positions", positions_write(&recipe->data, positions));
    json_object_set(manifest, "forked_from", progress->forked_from ? progress->forked_from : json_null());
    json_object_set(manifest, "started_from", progress->started_from ? progress->started_from : json_null());
    if (progress->base) {
        json_object_set_new(manifest, "format_version", json_integer(CHECKPOINT_ADAPTER_FORMAT_VERSION));
        json_object_set(manifest, BASE_KEY, progress->base);
    }
    json_object_set_new(manifest, "tokenizer", json_string(model_assets_tokenizer_id(&job->assets)));
    json_object_set_new(manifest, "operator_versions", provenance_operator_versions());
    json_object_set_new(manifest, "layout", fields_to_json(parallel_fields, &plan->stages[stage].layout.parallel));
    json_object_set_new(manifest, "hardware", provenance_hardware(state->world, state->backend));
    json_object_set_new(manifest, "environment", provenance_environment());
    pool_free(&pool);
    return manifest;
}
