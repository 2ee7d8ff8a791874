/* Matches a source's weights with a model, by their names, shapes and dtypes, and verifies their digests. */

#include <string.h>

#include "core/config/json.h"
#include "core/text.h"
#include "models/families/registry.h"
#include "models/weights/container/shard_map.h"
#include "models/weights/sources/added_rows.h"
#include "models/weights/sources/hf_loader.h"
#include "models/weights/sources/source.h"

/* Returns an object from each tensor's name to its shape as text. */
static json_t *shapes_list(Pool *pool, const Model *model)
{
    json_t *shapes = json_own(pool, json_object());
    NamedTensors tensors = model_named_tensors(pool, model);
    for (const NamedTensor *tensor = tensors.items; tensor < tensors.items + tensors.count; tensor++) {
        long long rows = tensor->part.rows, columns = tensor->spec->columns;
        json_object_set_new(shapes, tensor->part.name,
                            columns ? json_sprintf("[%lld, %lld]", rows, columns) : json_sprintf("[%lld]", rows));
    }
    return shapes;
}

/* Compares `model` with the one that the source's own config declares. Files that have not been downloaded may hold an
 * lm_head although their config ties it. */
static bool config_match(Pool *pool, const ModelSource *source, const Model *declared, const Model *model, Error *error)
{
    const char *where = source->revision ? source->name : source->folder;
    json_t *present = shapes_list(pool, declared), *wanted = shapes_list(pool, model);
    const char *name = NULL;
    json_t *shape = NULL;
    json_object_foreach (wanted, name, shape) {
        const json_t *found = json_object_get(present, name);
        if (!found && (source->checkpoint.manifest || strcmp(name, "lm_head.weight") != 0))
            return FAIL_INPUT(error, TENSOR_MISSING, where, name);
        if (found && !json_equal(found, shape))
            return FAIL_INPUT(error, "%s: %s has the shape %s, but the config asks for %s", where, name,
                              json_string_value(found), json_string_value(shape));
    }
    json_object_foreach (present, name, shape)
        if (!json_object_get(wanted, name) && !schema_ignores(&source->schema, name))
            return FAIL_INPUT(error, TENSOR_UNEXPECTED, where, name);
    return true;
}

static bool checkpoint_match(Pool *pool, const ModelSource *source, const Model *model, Error *error)
{
    Model declared;
    return model_from_config(pool, node_get(source->checkpoint.manifest, "config"), &declared, error) &&
           config_match(pool, source, &declared, model, error);
}

const Node *source_recorded_types(const ModelSource *source)
{
    return node_get(source->container ? source->container->index : source->checkpoint.manifest, "stored_types");
}

/* A tensor that `stored_types` does not list is in f32. */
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

/* Applies the config's quantization_config, which must be block-wise FP8. */
static bool fp8_scales_attach(Pool *pool, const Node *config, TensorFile *file, Error *error)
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
    model = added_rows_match(pool, model, source);
    source->schema = schema_bind(pool, model);
    source->stored_types = POOL_NEW(pool, StoredType, source->schema.count);
    recorded_types_read(source);
    if (source->container)
        return container_match_model(source->container, model, &source->schema, error);
    if (source->checkpoint.manifest)
        return !source->config || checkpoint_match(pool, source, model, error);
    if (!source_open_hf_weights(pool, log, source, file, error) ||
        !fp8_scales_attach(pool, source->config, file, error))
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
static bool weights_are_present(Pool *pool, const ModelSource *source)
{
    TensorFile file;
    return source->revision ? tensor_file_open(pool, source->path, &file, &(Error){0})
                            : hf_folder_find_weights(pool, source->path) != NULL;
}

bool source_assume_weights(Pool *pool, Log *log, const Model *model, ModelSource *source, Error *error)
{
    if (source->container || source->checkpoint.manifest || !path_is_folder(source->path) ||
        weights_are_present(pool, source))
        return source_match_weights(pool, log, model, source, error);
    StoredType type =
        node_get(source->config, "quantization_config") ? STORED_F32 : hf_config_dtype(source->config, STORED_F32);
    model = added_rows_match(pool, model, source);
    source->schema = schema_bind(pool, model);
    source->stored_types = POOL_NEW(pool, StoredType, source->schema.count);
    for (int i = 0; i < source->schema.count; i++)
        source->stored_types[i] = type;
    /* The source's config may be invalid until a recipe's overrides mend it. */
    Model declared;
    Error ignored;
    return !model_from_config(pool, source->config, &declared, &ignored) ||
           config_match(pool, source, &declared, model, error);
}

/* The ranks of each host share the work among themselves, since another host may have other copies of the files. */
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

/* The first rank of each host verifies it all and leaves a record. The others then check only the regions they read. */
static bool container_verify_by_host(Log *log, const World *world, Container *container, Error *error)
{
    bool ok = world->local_rank != 0 || container_verify(log, container, VERIFY_UNLESS_RECORDED, error);
    if (!world_all_ok(world, ok, error))
        return false;
    return world_all_ok(world, container_verify(log, container, VERIFY_UNLESS_RECORDED, error), error);
}

bool source_verify(Pool *pool, Log *log, const World *world, const ModelSource *source, Error *error)
{
    if (source->container)
        return container_verify_by_host(log, world, source->container, error);
    if (source->checkpoint.manifest)
        return checkpoint_verify(world, &source->checkpoint, error);
    return files_verify(world, source, error);
}

StoredType source_stored_type(const ModelSource *source, const char *name)
{
    Range pieces = schema_tensors_of_part(&source->schema, name);
    for (int64_t i = pieces.first; i < range_end(pieces); i++)
        if (source->stored_types[i] != source->stored_types[pieces.first])
            return STORED_F32;
    return source->stored_types[pieces.first];
}
