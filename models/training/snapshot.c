#include "models/training/snapshot.h"

#include <string.h>

#include "core/json.h"
#include "models/training/provenance.h"
#include "models/weights/run_folder.h"

static const Field snapshot_fields[] = {
    {"step", FIELD_INTEGER, offsetof(Snapshot, step), .required = true, .least = 1, .most = 1e15},
    {"updates", FIELD_INTEGER, offsetof(Snapshot, updates), .required = true, .most = 1e18},
    {"diverged_in_a_row", FIELD_INTEGER, offsetof(Snapshot, diverged_in_a_row), .required = true, .most = 1e15},
    {"fingerprint", FIELD_TEXT, offsetof(Snapshot, fingerprint), .required = true},
    {"metrics_sha256", FIELD_TEXT, offsetof(Snapshot, metrics_sha256), .required = true},
    {"lineage", FIELD_NODE, offsetof(Snapshot, lineage), .required = true},
    {"numerics", FIELD_CHOICE, offsetof(Snapshot, numerics), .required = true, .choices = numerics_names},
    {"config", FIELD_NODE, offsetof(Snapshot, config), .required = true},
    {"recipe", FIELD_NODE, offsetof(Snapshot, recipe), .required = true},
    {"data", FIELD_NODE, offsetof(Snapshot, data), .required = true},
    {"operator_versions", FIELD_NODE, offsetof(Snapshot, operator_versions), .required = true},
    {"origin", FIELD_NODE, offsetof(Snapshot, origin), .required = true},
    {"positions", FIELD_NODE, offsetof(Snapshot, positions), .required = true},
    {"forked_from", FIELD_NODE, offsetof(Snapshot, forked_from)},
    {"started_from", FIELD_NODE, offsetof(Snapshot, started_from)},
    {0},
};

static const Field position_fields[] = {
    {"epoch", FIELD_INTEGER, offsetof(Position, epoch), .required = true, .most = 4e18},
    {"tokens", FIELD_INTEGER, offsetof(Position, tokens), .required = true, .most = 4e18},
    {0},
};

bool snapshot_read(Snapshot *snapshot, Error *error)
{
    bool ok = fields_read_known(snapshot->checkpoint.manifest, snapshot_fields, snapshot, error) &&
              ((snapshot->lineage->kind == NODE_LIST && snapshot->lineage->count) ||
               FAIL_NODE(snapshot->lineage, error, "must be a list of stretches"));
    return ok || checkpoint_blame_manifest(&snapshot->checkpoint, error);
}

bool snapshot_open(Pool *pool, const char *path, Snapshot *snapshot, Error *error)
{
    const char *folder = NULL;
    *snapshot = (Snapshot){0};
    return run_find_checkpoint(pool, path, &folder, error) &&
           manifest_open(pool, folder, &snapshot->checkpoint, error) &&
           (manifest_is_trained(snapshot->checkpoint.manifest) ||
            FAIL_INPUT(error, "%s holds only weights; start from it with model.from", folder)) &&
           snapshot_read(snapshot, error);
}

bool snapshot_positions(Pool *pool, const Node *node, const Dataset *dataset, Position **positions, Error *error)
{
    *positions = POOL_NEW(pool, Position, dataset->names.count);
    for (int i = 0; i < dataset->names.count; i++)
        if (!fields_read(node_get(node, dataset->names.items[i]), position_fields, &(*positions)[i], error))
            return false;
    return true;
}

static json_t *positions_write(const Dataset *dataset, const Position *positions)
{
    json_t *object = json_object();
    for (int i = 0; i < dataset->names.count; i++)
        json_object_set_new(object, dataset->names.items[i], fields_write(position_fields, &positions[i]));
    return object;
}

const char *snapshot_changed_operator(const Snapshot *snapshot)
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

bool snapshot_load(const Snapshot *snapshot, TrainState *state, Error *error)
{
    if (!checkpoint_load(state->world, state->backend, &snapshot->checkpoint, state->held, error))
        return false;
    state->updates = snapshot->updates;
    state_publish(state);
    Label found = fingerprint_text(state_fingerprint(state));
    return strcmp(found.text, snapshot->fingerprint) == 0 ||
           FAIL_DAMAGED(error, "%s is damaged: its tensors have the fingerprint %s and its manifest says %s",
                        snapshot->checkpoint.folder, found.text, snapshot->fingerprint);
}

json_t *snapshot_describe(const Job *job, const Plan *plan, const Progress *progress, const TrainState *state,
                          const char *fingerprint)
{
    Pool pool = {0};
    const Recipe *recipe = &job->recipe;
    Sampler sampler =
        sampler_create(&pool, &recipe->data, &recipe->curriculum, (uint64_t)recipe->seed, progress->origin);
    Position *positions = POOL_NEW(&pool, Position, recipe->data.names.count);
    sampler_positions(&sampler, progress->step, positions);
    int stage = curriculum_locate(&recipe->curriculum, progress->step).stage;

    Snapshot counts = {.step = progress->step,
                       .updates = state->updates,
                       .diverged_in_a_row = progress->diverged_in_a_row,
                       .fingerprint = fingerprint,
                       .numerics = plan->numerics.choice};
    json_t *manifest = fields_write(snapshot_fields, &counts);
    json_object_set_new(manifest, "curriculum_hash", json_string(job->curriculum_hash.hex));

    json_object_set(manifest, "config", job->stage_models[stage]->config);
    json_object_set_new(manifest, "recipe", recipe_write(recipe, job->model.config, progress->forked_from));
    json_object_set_new(manifest, "data", dataset_manifest(&recipe->data));
    json_object_set_new(manifest, "origin", positions_write(&recipe->data, progress->origin));
    json_object_set_new(manifest, "positions", positions_write(&recipe->data, positions));
    json_object_set(manifest, "forked_from", progress->forked_from ? progress->forked_from : json_null());
    json_object_set(manifest, "started_from", progress->started_from ? progress->started_from : json_null());
    json_object_set_new(manifest, "tokenizer", json_string(companions_identity(&job->companions)));
    json_object_set_new(manifest, "operator_versions", provenance_operator_versions());
    json_object_set_new(manifest, "layout", fields_write(parallel_fields, &plan->stages[stage].arrangement.parallel));
    json_object_set_new(manifest, "hardware", provenance_hardware(state->world, state->backend));
    json_object_set_new(manifest, "environment", provenance_environment());
    pool_free(&pool);
    return manifest;
}
