/* Matches a source's weights with a model, by their names, shapes and dtypes, and verifies their digests. */

#include <stdio.h>
#include <string.h>

#include "core/config/json.h"
#include "core/text.h"
#include "models/families/registry.h"
#include "models/weights/container/shard_map.h"
#include "models/weights/sources/adapter.h"
#include "models/weights/sources/added_rows.h"
#include "models/weights/sources/base_record.h"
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
        if (!found && (source->checkpoint.manifest || strcmp(name, HEAD_TENSOR) != 0))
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
    ModelSource recorded = *source;
    recorded.config = node_get(source->checkpoint.manifest, "config");
    Model declared;
    return source_build_model(pool, &recorded, &declared, error) && config_match(pool, source, &declared, model, error);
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

/* Sets the source's model and schema, and makes every type f32. */
static void source_bind(Pool *pool, const Model *model, ModelSource *source)
{
    Model *base = POOL_NEW(pool, Model, 1);
    const Model *stored = added_rows_match(pool, model, source);
    *base = model_without_adapter(stored);
    source->model = source->lora ? stored : base;
    source->schema = schema_bind(pool, base);
    source->stored_types = POOL_NEW(pool, StoredType, source->schema.count);
}

typedef bool WeightsMatch(Pool *pool, Log *log, const Model *model, ModelSource *source, Error *error);

static Model *model_without_head(Pool *pool, const Model *model)
{
    Model *rest = POOL_NEW(pool, Model, 1);
    Model base = model_without_adapter(model);
    *rest = (Model){.schema = model->schema, .vocab_size = model->vocab_size};
    for (int i = 0; i < base.parameter_count; i++)
        if (strcmp(base.parameters[i].parts[0].name, HEAD_TENSOR) != 0)
            POOL_APPEND(pool, rest->parameters, rest->parameter_count, base.parameters[i]);
    return rest;
}

/* The base has its own vocabulary, which the adapter's may exceed or, where it holds all tables, fall short of. */
static bool base_match(Pool *pool, Log *log, ModelSource *adapter, WeightsMatch *match, Error *error)
{
    ModelSource *base = POOL_NEW(pool, ModelSource, 1);
    *base = *adapter->base;
    adapter->base = base;
    Model own, adapted;
    if (model_from_config(pool, base->config, &own, &(Error){0}) &&
        model_from_config(pool, adapter->config, &adapted, &(Error){0}))
        base->added_rows.missing = adapted.vocab_size - own.vocab_size;
    if (match(pool, log, adapter->model, base, error))
        return true;
    /* A base that ties its head has none, and needs none if the adapter has brought its own. */
    return source_holding(adapter, HEAD_TENSOR) == adapter &&
           match(pool, log, model_without_head(pool, adapter->model), base, &(Error){0});
}

static bool adapter_match(Pool *pool, Log *log, const Model *model, ModelSource *source, WeightsMatch *match_base,
                          Error *error)
{
    source_bind(pool, model, source);
    source->adapter_tensors = json_own(pool, json_object());
    NamedTensors tensors = model_named_tensors(pool, source->model);
    for (int i = 0; i < tensors.count; i++)
        if (!tensors.items[i].spec->in_base)
            json_object_set_new(source->adapter_tensors, tensors.items[i].part.name, json_true());
    bool ok = source->peft ? peft_reader_open(pool, source->model, &source->schema, &source->peft->file,
                                              &source->peft_reader, error)
                           : checkpoint_match(pool, source, source->model, error);
    return ok && (!source->base || base_match(pool, log, source, match_base, error));
}

bool source_match_weights(Pool *pool, Log *log, const Model *model, ModelSource *source, Error *error)
{
    if (source->lora)
        return adapter_match(pool, log, model, source, source_match_weights, error);
    TensorFile *file = POOL_NEW(pool, TensorFile, 1);
    source_bind(pool, model, source);
    model = source->model;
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
    Container *container = source_base(source)->container;
    return source_match_weights(pool, log, model, source, error) &&
           (!container || container_verify(log, container, VERIFY_UNLESS_RECORDED, error));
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
    if (source->lora)
        return adapter_match(pool, log, model, source, source_assume_weights, error);
    if (source->container || source->checkpoint.manifest || !path_is_folder(source->path) ||
        weights_are_present(pool, source))
        return source_match_weights(pool, log, model, source, error);
    StoredType type =
        node_get(source->config, "quantization_config") ? STORED_F32 : hf_config_dtype(source->config, STORED_F32);
    source_bind(pool, model, source);
    for (int i = 0; i < source->schema.count; i++)
        source->stored_types[i] = type;
    /* The source's config may be invalid until a recipe's overrides mend it. */
    Model declared;
    Error ignored;
    return !model_from_config(pool, source->config, &declared, &ignored) ||
           config_match(pool, source, &declared, source->model, error);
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

/* A branch of the hub may move while the ranks look it up. */
static bool revisions_agree(const World *world, const ModelSource *base, Error *error)
{
    char of_rank_0[64] = "";
    const char *own = base->revision ? base->revision : "";
    snprintf(of_rank_0, sizeof of_rank_0, "%s", own);
    world_broadcast(world, 0, of_rank_0, sizeof of_rank_0);
    bool ok = strcmp(own, of_rank_0) == 0 ||
              FAIL_INPUT(error, "the ranks have found different commits of %s; name one as NAME@COMMIT", base->name);
    return world_all_ok(world, ok, error);
}

static bool adapter_verify(Pool *pool, Log *log, const World *world, const ModelSource *source, Error *error)
{
    bool ok = false;
    if (source->peft) {
        const TensorFile *file = &source->peft->file;
        ok = world_all_ok(world, stored_file_verify(file->tensors, 0, 1, error), error);
    } else {
        ok = checkpoint_verify(world, &source->checkpoint, error);
    }
    if (!ok || !source->base)
        return ok;
    return revisions_agree(world, source->base, error) && source_verify(pool, log, world, source->base, error) &&
           (source->peft || base_record_check(log, world, &source->checkpoint, source->base, error));
}

bool source_verify(Pool *pool, Log *log, const World *world, const ModelSource *source, Error *error)
{
    if (source->lora)
        return adapter_verify(pool, log, world, source, error);
    if (source->container)
        return container_verify_by_host(log, world, source->container, error);
    if (source->checkpoint.manifest)
        return checkpoint_verify(world, &source->checkpoint, error);
    return files_verify(world, source, error);
}

StoredType source_stored_type(const ModelSource *source, const char *name)
{
    source = source_holding(source, name);
    if (source->lora)
        return STORED_F32;
    Range pieces = schema_tensors_of_part(&source->schema, name);
    for (int64_t i = pieces.first; i < range_end(pieces); i++)
        if (source->stored_types[i] != source->stored_types[pieces.first])
            return STORED_F32;
    return source->stored_types[pieces.first];
}
