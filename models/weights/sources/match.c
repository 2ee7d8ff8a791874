/* Holds a source's weights against a model: their names, their types and their digests. */
#include <string.h>

#include "core/config/json.h"
#include "core/text.h"
#include "models/families/registry.h"
#include "models/weights/checkpoint/stamp.h"
#include "models/weights/container/shard_map.h"
#include "models/weights/sources/hf_loader.h"
#include "models/weights/sources/source.h"

/* Each tensor's shape as text, by its name. */
static json_t *shapes_list(Pool *pool, const Model *model)
{
    json_t *shapes = json_own(pool, json_object());
    NamedTensors all = model_named_tensors(pool, model);
    for (const NamedTensor *tensor = all.items; tensor < all.items + all.count; tensor++) {
        long long rows = tensor->part.rows, columns = tensor->spec->columns;
        json_object_set_new(shapes, tensor->part.name,
                            columns ? json_sprintf("[%lld, %lld]", rows, columns) : json_sprintf("[%lld]", rows));
    }
    return shapes;
}

/* Holds the model against the one that the source's own config describes. Files that have not been seen may hold a
 * head that their config ties. */
static bool config_match(Pool *pool, const ModelSource *source, const Model *own, const Model *model, Error *error)
{
    const char *place = source->revision ? source->name : source->folder;
    json_t *held = shapes_list(pool, own), *wanted = shapes_list(pool, model);
    const char *name = NULL;
    json_t *shape = NULL;
    json_object_foreach (wanted, name, shape) {
        const json_t *found = json_object_get(held, name);
        if (!found && (source->checkpoint.manifest || strcmp(name, "lm_head.weight") != 0))
            return FAIL_INPUT(error, TENSOR_MISSING, place, name);
        if (found && !json_equal(found, shape))
            return FAIL_INPUT(error, "%s: %s has the shape %s, but the config asks for %s", place, name,
                              json_string_value(found), json_string_value(shape));
    }
    json_object_foreach (held, name, shape)
        if (!json_object_get(wanted, name) && !schema_ignores(&source->schema, name))
            return FAIL_INPUT(error, TENSOR_UNEXPECTED, place, name);
    return true;
}

static bool checkpoint_match(Pool *pool, const ModelSource *source, const Model *model, Error *error)
{
    Model own;
    return model_from_config(pool, node_get(source->checkpoint.manifest, "config"), &own, error) &&
           config_match(pool, source, &own, model, error);
}

const Node *source_recorded_types(const ModelSource *source)
{
    return node_get(source->container ? source->container->index : source->checkpoint.manifest, "stored_types");
}

/* A tensor of which the record says nothing is in floats. */
static void recorded_types_read(ModelSource *source)
{
    const Node *types = source_recorded_types(source);
    for (int i = 0; types && types->kind == NODE_MAP && i < types->count; i++) {
        const Node *type = types->children[i];
        int index = schema_find(&source->schema, type->key);
        for (int j = 0; index >= 0 && type->kind == NODE_SCALAR && stored_type_names[j]; j++)
            if (strcmp(type->text, stored_type_names[j]) == 0)
                source->stored_types[index] = (StoredType)j;
    }
}

static bool scales_open(Pool *pool, const Node *config, TensorFile *file, Error *error)
{
    const Node *quantization = node_get(config, "quantization_config");
    const Node *size = node_get(quantization, "weight_block_size");
    int64_t block[2];
    if (!quantization)
        return true;
    if (!size || size->kind != NODE_LIST || size->count != 2)
        return FAIL_NODE(quantization, error,
                         "needs a weight_block_size such as [128, 128]; other FP8 is not supported");
    for (int i = 0; i < 2; i++)
        if (!field_read(size->children[i], &(Field){.type = FIELD_INTEGER, .min = 1, .max = 0x1p30}, &block[i], error))
            return false;
    return tensor_file_attach_fp8_scales(pool, file, block, error);
}

bool source_match_weights(Pool *pool, Log *log, const Model *model, ModelSource *source, Error *error)
{
    TensorFile *file = POOL_NEW(pool, TensorFile, 1);
    source->schema = schema_bind(pool, model);
    source->stored_types = POOL_NEW(pool, StoredType, source->schema.count);
    recorded_types_read(source);
    if (source->container)
        return container_match_model(source->container, model, &source->schema, error);
    if (source->checkpoint.manifest) {
        source->stamp = POOL_NEW(pool, Digest, 1);
        *source->stamp = checkpoint_stamp(&source->checkpoint);
        return !source->config || checkpoint_match(pool, source, model, error);
    }
    if (!source_open_hf_weights(pool, log, source, file, error) || !scales_open(pool, source->config, file, error))
        return false;
    hf_loader_rename(pool, &source->schema, file);
    bool ok = hf_loader_match(pool, &source->schema, file, &source->hf_tensors, error);
    for (int i = 0; ok && i < source->schema.count; i++)
        source->stored_types[i] = source->hf_tensors[i]->type;
    return ok;
}

bool source_open_weights(Pool *pool, Log *log, const Model *model, ModelSource *source, Error *error)
{
    return source_match_weights(pool, log, model, source, error) &&
           (!source->container || container_verify(log, source->container, VERIFY_UNLESS_RECORDED, error));
}

/* The hub's cache may have only some of the shards. */
static bool weights_are_at_hand(Pool *pool, const ModelSource *source)
{
    TensorFile file;
    return source->revision ? tensor_file_open(pool, source->path, &file, &(Error){0})
                            : hf_folder_find_weights(pool, source->path) != NULL;
}

bool source_assume_weights(Pool *pool, Log *log, const Model *model, ModelSource *source, Error *error)
{
    if (source->container || source->checkpoint.manifest || !path_is_folder(source->path) ||
        weights_are_at_hand(pool, source))
        return source_match_weights(pool, log, model, source, error);
    StoredType type =
        node_get(source->config, "quantization_config") ? STORED_F32 : hf_config_dtype(source->config, STORED_F32);
    source->schema = schema_bind(pool, model);
    source->stored_types = POOL_NEW(pool, StoredType, source->schema.count);
    for (int i = 0; i < source->schema.count; i++)
        source->stored_types[i] = type;
    Model own;
    Error mended_by_overrides;
    return !model_from_config(pool, source->config, &own, &mended_by_overrides) ||
           config_match(pool, source, &own, model, error);
}

/* The ranks of a host share the work, since another host may have other copies. */
static bool files_verify(const World *world, const ModelSource *source, Error *error)
{
    Pool pool = {0};
    StringList seen = {0};
    bool ok = true;
    for (int i = 0; ok && source->hf_tensors && i < source->schema.count; i++) {
        if (string_list_contains(seen, source->hf_tensors[i]->path))
            continue;
        POOL_APPEND(&pool, seen.items, seen.count, source->hf_tensors[i]->path);
        ok = stored_file_verify(source->hf_tensors[i], world->local_rank, (int)max_i64(1, world->local_size), error);
    }
    pool_free(&pool);
    return world_all_ok(world, ok, error);
}

/* The first rank of each host leaves a record, which spares the others all but the regions that they read. */
bool source_verify(Pool *pool, Log *log, const World *world, const ModelSource *source, Error *error)
{
    if (!source->container)
        return source->checkpoint.manifest ? checkpoint_verify(world, &source->checkpoint, error)
                                           : files_verify(world, source, error);
    for (int turn = 0; turn < 2; turn++)
        if (!world_all_ok(world,
                          (!turn && world->local_rank) ||
                              container_verify(log, source->container, VERIFY_UNLESS_RECORDED, error),
                          error))
            return false;
    return true;
}

StoredType source_stored_type(const ModelSource *source, const char *name)
{
    Range holders = schema_tensors_of_part(&source->schema, name);
    for (int64_t i = holders.first; i < range_end(holders); i++)
        if (source->stored_types[i] != source->stored_types[holders.first])
            return STORED_F32;
    return source->stored_types[holders.first];
}
