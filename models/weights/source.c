#include "models/weights/source.h"

#include <string.h>

#include "core/json.h"
#include "kernels/reference/reference.h"
#include "models/families/families.h"
#include "models/nn/weights.h"
#include "models/weights/holding.h"
#include "models/weights/hub/hub.h"
#include "models/weights/run_folder.h"
#include "models/weights/upstream.h"

bool source_locate(Pool *pool, Log *log, const char *base, const char *name, ModelSource *source, Error *error)
{
    const char *path = path_from_user(pool, base, name);
    *source = (ModelSource){path_resolve(pool, path), .folder = path, .path = path};
    if (!name[0])
        return FAIL_INPUT(error, "the model's name is empty");
    if (!path_is_absent(path)) {
        source->folder = path_is_folder(path) ? path : path_parent(pool, path);
        return true;
    }
    /* What starts with a folder that exists is a mistyped path, and no reason to ask the network. */
    const char *slash = strchr(name, '/');
    if (!hub_is_name(name) || (slash && path_is_folder(path_parent(pool, path))))
        return FAIL_INPUT(error, "%s does not exist; give a model's folder, a checkpoint, a run's folder or a hub name",
                          path);
    HubModel hub;
    if (!hub_fetch(pool, log, name, HUB_SETTINGS, &hub, error)) {
        error_prefix(error, "%s does not exist here, and ", path);
        return false;
    }
    *source = (ModelSource){hub.name, hub.revision, hub.folder, hub.folder};
    return true;
}

/* A config.json alone does not make a run's folder a model's, since its recipe may have been given one. */
static bool source_is_ours(Pool *pool, Log *log, const char *path)
{
    const char *newest = path;
    if (!run_holds_checkpoints(path))
        return false;
    if (path_is_absent(path_join(pool, path, CONFIG_FILE)) || !tensor_folder_find(pool, path))
        return true;
    if (run_find_checkpoint(pool, path, &newest, &(Error){0}) && newest != path)
        log_notice(log, "%s holds both a model and a run, and the model is used; for the run, name %s", path, newest);
    return false;
}

static bool checkpoint_source_open(Pool *pool, ModelSource *source, Error *error)
{
    if (!run_find_checkpoint(pool, source->path, &source->folder, error) ||
        !checkpoint_open(pool, source->folder, &source->checkpoint, error))
        return false;
    source->path = source->folder;
    source->config = node_get(source->checkpoint.manifest, "config");
    return source->config || FAIL_NODE(source->checkpoint.manifest, error, "needs the key 'config'");
}

static bool weights_file_open(Pool *pool, Log *log, const ModelSource *source, TensorFile *file, Error *error)
{
    HubModel hub;
    return (!source->revision || hub_fetch(pool, log, source_pinned_name(pool, source), HUB_WEIGHTS, &hub, error)) &&
           tensor_file_open(pool, source->path, file, error);
}

static bool node_says(const Node *node, const char *text)
{
    return node && node->kind == NODE_SCALAR && strcmp(node->text, text) == 0;
}

/* transformers 5 saves every T5 as tied. Of those that do not scale their outputs, it stores a head only if that is a
 * tensor of its own, so the files decide. Any fault in them shows when the weights are opened. */
static void tie_settle(Pool *pool, Log *log, const ModelSource *source, Node *config)
{
    Node *tied = node_find(config, "tie_word_embeddings");
    TensorFile file;
    if (node_says(tied, "true") && node_says(node_get(config, "scale_decoder_outputs"), "false") &&
        weights_file_open(pool, log, source, &file, &(Error){0}) && tensor_file_find(&file, "shared.weight") &&
        tensor_file_find(&file, "lm_head.weight"))
        tied->text = "false";
}

bool config_load(Pool *pool, const char *path, Node **config, Error *error)
{
    return json_read(pool, path_is_folder(path) ? path_join(pool, path, CONFIG_FILE) : path, config, error);
}

bool source_open(Pool *pool, Log *log, const char *base, const char *name, const char *config, ModelSource *source,
                 Error *error)
{
    if (!source_locate(pool, log, base, name, source, error))
        return false;
    const char *own = path_join(pool, source->folder, CONFIG_FILE);
    if (container_lies_in(source->path)) {
        source->container = POOL_NEW(pool, Container, 1);
        if (!container_open(pool, source->folder, source->container, error))
            return false;
    }
    bool is_ours = source_is_ours(pool, log, source->path);
    if (is_ours && !checkpoint_source_open(pool, source, error))
        return false;
    if (is_ours && !config)
        return true;
    if (!config && path_is_absent(own))
        return FAIL_INPUT(error,
                          path_is_folder(source->path)
                              ? "%s holds no complete checkpoint and no " CONFIG_FILE
                                "; give a model's folder, a run's or a checkpoint"
                              : "%s has no " CONFIG_FILE
                                " beside it; put one there, or give one to minx-convert with --config",
                          source->path);
    Node *root = NULL;
    bool ok = config ? config_load(pool, config, &root, error) : json_read(pool, own, &root, error);
    if (ok && !is_ours && !source->container)
        tie_settle(pool, log, source, root);
    source->config = root;
    return ok;
}

const char *source_pinned_name(Pool *pool, const ModelSource *source)
{
    return source->revision ? pool_format(pool, "%s@%s", source->name, source->revision) : source->name;
}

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
    if (!weights_file_open(pool, log, source, file, error) || !scales_open(pool, source->config, file, error))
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

StoredType config_named_type(const Node *config, StoredType unnamed)
{
    const Node *named = node_get(config, node_get(config, "dtype") ? "dtype" : "torch_dtype");
    if (!named || named->kind != NODE_SCALAR)
        return unnamed;
    return node_says(named, "bfloat16") ? STORED_BF16 : node_says(named, "float16") ? STORED_F16 : STORED_F32;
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

bool source_read(const ModelSource *source, Backend *backend, SliceList slices, Error *error)
{
    if (source->checkpoint.manifest)
        return checkpoint_read(backend, &source->checkpoint, slices, error);
    for (int i = 0; i < slices.count; i++)
        if (source->container ? !holding_read_slice(source->container, backend, &slices.items[i], error)
                              : !upstream_read(&source->schema, source->stored, backend, &slices.items[i], error))
            return false;
    return true;
}

bool source_load(Pool *pool, Log *log, const World *world, const Model *model, ModelSource *source, Backend *backend,
                 SliceList slices, Error *error)
{
    return world_agree(world, source_match_weights(pool, log, model, source, error), error) &&
           source_verify(pool, log, world, source, error) &&
           world_agree(world, source_read(source, backend, slices, error), error);
}

bool source_read_on_host(const ModelSource *source, Slice *slice, Error *error)
{
    Backend *host = backend_on_host("reference", &reference_kernels, 1);
    bool ok = source_read(source, host, (SliceList){slice, 1}, error);
    backend_close(host);
    return ok;
}

bool source_read_part(const ModelSource *source, Part part, int64_t part_columns, Range rows, Range columns,
                      float *values, Error *error)
{
    Pool pool = {0};
    Slice slice = {pool_format(&pool, WEIGHTS_GROUP "/%s", part.name),
                   tensor_shape(DTYPE_F32, rows.count, columns.count),
                   rows.first,
                   columns.first,
                   part.rows,
                   max_i64(1, part_columns),
                   .is_vector = !part_columns};
    slice.values.data = values;
    bool ok = source_read_on_host(source, &slice, error);
    pool_free(&pool);
    return ok;
}

bool source_sample(const ModelSource *source, const Model *model, Digest *digest, Error *error)
{
    Pool pool = {0};
    Sha256 hash = sha256_begin();
    bool ok = true;
    for (const ParameterSpec *spec = model->parameters; ok && spec < model->parameters + model->parameter_count;
         spec++) {
        Range columns = {0, max_i64(1, spec->columns)};
        float *row = POOL_NEW(&pool, float, columns.count);
        ok = source_read_part(source, spec->parts[0], spec->columns, (Range){0, 1}, columns, row, error);
        sha256_add(&hash, row, columns.count * (int64_t)sizeof *row);
    }
    *digest = sha256_end(&hash);
    pool_free(&pool);
    return ok;
}
