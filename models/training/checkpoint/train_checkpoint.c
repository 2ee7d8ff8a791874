#include "models/training/checkpoint/train_checkpoint.h"

#include <string.h>

#include "core/config/json.h"
#include "models/weights/checkpoint/provenance.h"
#include "models/weights/checkpoint/run_folder.h"

static const Field snapshot_fields[] = {
    {FIELD("step", FIELD_INTEGER, offsetof(TrainCheckpoint, step)), .required = true, .min = 1, .max = 1e15},
    {FIELD("updates", FIELD_INTEGER, offsetof(TrainCheckpoint, optimizer_steps)), .required = true, .max = 1e18},
    {FIELD("diverged_in_a_row", FIELD_INTEGER, offsetof(TrainCheckpoint, diverged_in_a_row)), .required = true,
     .max = 1e15},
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

bool train_checkpoint_read_manifest(TrainCheckpoint *snapshot, Error *error)
{
    bool ok = fields_read_lenient(snapshot->stored.manifest, snapshot_fields, snapshot, error) &&
              ((snapshot->lineage->kind == NODE_LIST && snapshot->lineage->count) ||
               FAIL_NODE(snapshot->lineage, error, "must be a list of stretches"));
    return ok || checkpoint_classify_manifest_error(&snapshot->stored, error);
}

bool train_checkpoint_open(Pool *pool, const char *path, TrainCheckpoint *snapshot, Error *error)
{
    const char *folder = NULL;
    *snapshot = (TrainCheckpoint){0};
    return run_find_checkpoint(pool, path, &folder, error) && manifest_open(pool, folder, &snapshot->stored, error) &&
           (manifest_is_trained(snapshot->stored.manifest) ||
            FAIL_INPUT(error, "%s holds only weights; start from it with model.from", folder)) &&
           train_checkpoint_read_manifest(snapshot, error);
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

const char *train_checkpoint_changed_operator(const TrainCheckpoint *snapshot)
{
    Pool pool = {0};
    const json_t *current = json_own(&pool, provenance_operator_versions());
    const Node *recorded = snapshot->operator_versions;
    const char *changed = NULL;
    for (int i = 0; !changed && recorded->kind == NODE_MAP && i < recorded->count; i++)
        if (!json_equal(json_object_get(current, recorded->children[i]->key),
                        json_own(&pool, json_from_node(recorded->children[i]))))
            changed = recorded->children[i]->key;
    pool_free(&pool);
    return changed;
}

bool train_checkpoint_load(const TrainCheckpoint *snapshot, TrainState *state, Error *error)
{
    if (!checkpoint_load(state->world, state->backend, &snapshot->stored, state->local_slices, error))
        return false;
    state->optimizer_steps = snapshot->optimizer_steps;
    train_state_publish_weights(state);
    NumberText found = fingerprint_text(train_state_fingerprint(state));
    return strcmp(found.text, snapshot->fingerprint) == 0 ||
           FAIL_CORRUPT(error, "%s is damaged: its tensors have the fingerprint %s and its manifest says %s",
                        snapshot->stored.folder, found.text, snapshot->fingerprint);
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

    TrainCheckpoint counts = {.step = progress->step,
                              .optimizer_steps = state->optimizer_steps,
                              .diverged_in_a_row = progress->diverged_in_a_row,
                              .fingerprint = fingerprint,
                              .numerics = plan->numerics.choice};
    json_t *manifest = fields_to_json(snapshot_fields, &counts);
    json_object_set_new(manifest, "curriculum_hash", json_string(job->curriculum_hash.hex));

    json_object_set(manifest, "config", job->stage_models[stage]->config);
    json_object_set_new(manifest, "recipe", recipe_write(recipe, job->model.config, progress->forked_from));
    json_object_set_new(manifest, "data", dataset_manifest(&recipe->data));
    json_object_set_new(manifest, "origin", positions_write(&recipe->data, progress->origin));
    json_object_set_new(manifest, "positions", positions_write(&recipe->data, positions));
    json_object_set(manifest, "forked_from", progress->forked_from ? progress->forked_from : json_null());
    json_object_set(manifest, "started_from", progress->started_from ? progress->started_from : json_null());
    json_object_set_new(manifest, "tokenizer", json_string(model_assets_tokenizer_id(&job->assets)));
    json_object_set_new(manifest, "operator_versions", provenance_operator_versions());
    json_object_set_new(manifest, "layout", fields_to_json(parallel_fields, &plan->stages[stage].layout.parallel));
    json_object_set_new(manifest, "hardware", provenance_hardware(state->world, state->backend));
    json_object_set_new(manifest, "environment", provenance_environment());
    pool_free(&pool);
    return manifest;
}
