/* Holds a source's weights against a model: their names, their types and their digests. */
#include <string.h>

#include "models/families/families.h"
#include "models/weights/holding.h"
#include "models/weights/source.h"
#include "models/weights/upstream.h"

static Names parts_list(Pool *pool, const Model *model)
{
    Names names = {0};
    Logicals all = model_logicals(pool, model);
    for (int i = 0; i < all.count; i++)
        POOL_APPEND(pool, names.items, names.count, all.items[i].part.name);
    names_sort(names);
    return names;
}

/* Under a config other than its own, it may hold more or fewer tensors than the model. Reading checks their shapes. */
static bool checkpoint_match(Pool *pool, const ModelSource *source, const Model *model, Error *error)
{
    const Checkpoint *checkpoint = &source->checkpoint;
    Model own;
    if (!model_from_config(pool, node_get(checkpoint->manifest, "config"), &own, error))
        return false;
    Names held = parts_list(pool, &own), wanted = parts_list(pool, model);
    for (int i = 0; i < wanted.count; i++)
        if (!names_search(held, wanted.items[i]))
            return FAIL_INPUT(error, TENSOR_MISSING, checkpoint->folder, wanted.items[i]);
    for (int i = 0; i < held.count; i++)
        if (!names_search(wanted, held.items[i]) && !schema_ignores(&source->schema, held.items[i]))
            return FAIL_INPUT(error, TENSOR_LEFT_OVER, checkpoint->folder, held.items[i]);
    return true;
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
                source->types[index] = (StoredType)j;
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
        if (!field_read(size->children[i], &(Field){.type = FIELD_INTEGER, .least = 1, .most = 0x1p30}, &block[i],
                        error))
            return false;
    return tensor_file_join_scales(pool, file, block, error);
}

bool source_match_weights(Pool *pool, Log *log, const Model *model, ModelSource *source, Error *error)
{
    TensorFile *file = POOL_NEW(pool, TensorFile, 1);
    source->schema = schema_bind(pool, model);
    source->types = POOL_NEW(pool, StoredType, source->schema.count);
    recorded_types_read(source);
    if (source->container)
        return holding_match(source->container, model, &source->schema, error);
    if (source->checkpoint.manifest)
        return !source->config || checkpoint_match(pool, source, model, error);
    if (!source_open_file(pool, log, source, file, error) || !scales_open(pool, source->config, file, error))
        return false;
    upstream_rename(pool, &source->schema, file);
    bool ok = upstream_match(pool, &source->schema, file, &source->stored, error);
    for (int i = 0; ok && i < source->schema.count; i++)
        source->types[i] = source->stored[i]->type;
    return ok;
}

bool source_open_weights(Pool *pool, Log *log, const Model *model, ModelSource *source, Error *error)
{
    return source_match_weights(pool, log, model, source, error) &&
           (!source->container || container_verify(pool, log, source->container, VERIFY_UNLESS_RECORDED, error));
}

bool source_assume_weights(Pool *pool, Log *log, const Model *model, ModelSource *source, Error *error)
{
    if (source->container || source->checkpoint.manifest || !path_is_folder(source->path) ||
        (!source->revision && tensor_folder_find(pool, source->path)))
        return source_match_weights(pool, log, model, source, error);
    StoredType type =
        node_get(source->config, "quantization_config") ? STORED_F32 : config_named_type(source->config, STORED_F32);
    source->schema = schema_bind(pool, model);
    source->types = POOL_NEW(pool, StoredType, source->schema.count);
    for (int i = 0; i < source->schema.count; i++)
        source->types[i] = type;
    return true;
}

/* The first rank of each host leaves a record, which spares the others the reading. */
bool source_verify(Pool *pool, Log *log, const World *world, const ModelSource *source, Error *error)
{
    if (!source->container)
        return !source->checkpoint.manifest || checkpoint_verify(world, &source->checkpoint, error);
    for (int turn = 0; turn < 2; turn++)
        if (!world_agree(world,
                         (!turn && world->local_rank) ||
                             container_verify(pool, log, source->container, VERIFY_UNLESS_RECORDED, error),
                         error))
            return false;
    return true;
}

StoredType source_stored_type(const ModelSource *source, const char *name)
{
    Range holders = schema_holders(&source->schema, name);
    for (int64_t i = holders.first; i < range_end(holders); i++)
        if (source->types[i] != source->types[holders.first])
            return STORED_F32;
    return source->types[holders.first];
}
