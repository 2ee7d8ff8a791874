/* Resolves a model's name to a folder, tells what kind of source that is, and reads its config. */
#include "models/weights/sources/source.h"

#include <string.h>

#include "core/config/json.h"
#include "data/tokenizers/tokenizer.h"
#include "models/weights/checkpoint/best_checkpoint.h"
#include "models/weights/checkpoint/run_folder.h"
#include "models/weights/hub/hub.h"
#include "models/weights/sources/adapter.h"

bool source_locate(Pool *pool, Log *log, const char *base, const char *name, ModelSource *source, Error *error)
{
    const char *path = path_expand_user(pool, base, name);
    if (!path_resolve_best(pool, log, &path, error))
        return false;
    *source = (ModelSource){.name = path_resolve(pool, path), .folder = path, .path = path};
    if (!name[0])
        return FAIL_INPUT(error, "the model's name is empty");
    if (!path_is_absent(path)) {
        source->folder = path_is_folder(path) ? path : path_parent(pool, path);
        return true;
    }
    /* What starts with a folder that exists is a mistyped path, and no reason to ask the network. */
    const char *slash = strchr(name, '/');
    if (!hub_is_repo_id(name) || (slash && path_is_folder(path_parent(pool, path))))
        return FAIL_INPUT(error, "%s does not exist; give a model's folder, a checkpoint, a run's folder or a hub name",
                          path);
    HubModel hub;
    if (!hub_fetch(pool, log, name, HUB_CONFIG_FILES, &hub, error)) {
        error_prefix(error, "%s does not exist here, and ", path);
        return false;
    }
    *source = (ModelSource){.name = hub.name, .revision = hub.revision, .folder = hub.folder, .path = hub.folder};
    return true;
}

const char *source_pin_revision(Pool *pool, Log *log, const World *world, const char *base, const char *name)
{
    char pinned[256] = "";
    ModelSource source;
    if (world->size > 1 && world->rank == 0 && source_locate(pool, log, base, name, &source, &(Error){0}) &&
        source.revision)
        snprintf(pinned, sizeof pinned, "%s", source_pinned_name(pool, &source));
    world_broadcast(world, 0, pinned, sizeof pinned);
    return hub_pin_resolves(pinned, name) ? pool_format(pool, "%s", pinned) : name;
}

/* A folder that holds both an export and a run stands for the export. A config.json alone is no export, since the run's
 * recipe may refer to it. */
static bool path_names_checkpoint(Pool *pool, Log *log, const char *path)
{
    const char *latest = path;
    if (!path_is_run_or_checkpoint(path))
        return false;
    if (path_is_absent(path_join(pool, path, CONFIG_FILE)) || !hf_folder_find_weights(pool, path))
        return true;
    if (run_find_checkpoint(pool, path, &latest, &(Error){0}) && latest != path)
        log_notice(log, "%s holds both a model and a run, and the model is used; for the run, name %s", path, latest);
    return false;
}

static bool checkpoint_source_open(Pool *pool, ModelSource *source, Error *error)
{
    if (!run_find_checkpoint(pool, source->path, &source->folder, error) ||
        !manifest_open(pool, source->folder, &source->checkpoint, error) ||
        !checkpoint_verify_manifest(&source->checkpoint, error) || !manifest_verify_assets(&source->checkpoint, error))
        return false;
    source->path = source->folder;
    source->config = node_get(source->checkpoint.manifest, "config");
    return manifest_read_lora(pool, source->checkpoint.manifest, &source->lora, error);
}

bool source_open_hf_weights(Pool *pool, Log *log, const ModelSource *source, TensorFile *file, Error *error)
{
    HubModel hub;
    return (!source->revision ||
            hub_fetch(pool, log, source_pinned_name(pool, source), HUB_WEIGHT_FILES, &hub, error)) &&
           tensor_file_open(pool, source->path, file, error);
}

static bool node_equals(const Node *node, const char *text)
{
    return node && node->kind == NODE_SCALAR && strcmp(node->text, text) == 0;
}

/* transformers 5 saves every T5 as tied. For one that does not scale its outputs, it stores lm_head only if that is a
 * tensor of its own, so the files decide. Any error in them is reported when the weights are opened. */
static void t5_tying_resolve(Pool *pool, Log *log, const ModelSource *source, Node *config)
{
    Node *tied = node_find(config, "tie_word_embeddings");
    TensorFile file;
    if (node_equals(tied, "true") && node_equals(node_get(config, "scale_decoder_outputs"), "false") &&
        source_open_hf_weights(pool, log, source, &file, &(Error){0}) && tensor_file_find(&file, "shared.weight") &&
        tensor_file_find(&file, "lm_head.weight"))
        tied->text = "false";
}

bool hf_config_load(Pool *pool, const char *path, Node **config, Error *error)
{
    return json_read(pool, path_is_folder(path) ? path_join(pool, path, CONFIG_FILE) : path, config, error);
}

bool source_has_digests(const ModelSource *source)
{
    return path_is_container(source->path) || path_is_run_or_checkpoint(source->path);
}

static bool config_check_present(Pool *pool, const ModelSource *source, Error *error)
{
    if (!path_is_absent(path_join(pool, source->folder, CONFIG_FILE)))
        return true;
    if (path_is_folder(source->path))
        return FAIL_INPUT(error,
                          "%s holds no complete checkpoint and no " CONFIG_FILE
                          "; give a model's folder, a run's or a checkpoint",
                          source->path);
    return FAIL_INPUT(error,
                      "%s has no " CONFIG_FILE " beside it; put one there, or give one to minx-convert with --config",
                      source->path);
}

bool source_open(Pool *pool, Log *log, const char *base, const char *name, const char *config, ModelSource *source,
                 Error *error)
{
    if (!source_locate(pool, log, base, name, source, error))
        return false;
    source->digest = POOL_NEW(pool, Digest, 1);
    if (path_is_container(source->path)) {
        source->container = POOL_NEW(pool, Container, 1);
        if (!container_open(pool, source->folder, source->container, error))
            return false;
    }
    bool is_checkpoint = path_names_checkpoint(pool, log, source->path);
    if (is_checkpoint && !checkpoint_source_open(pool, source, error))
        return false;
    if (is_checkpoint && !config)
        return true; /* its manifest has the config */

    bool is_hf = !is_checkpoint && !source->container;
    if (is_hf && source_is_peft_adapter(source)) {
        is_hf = false;
        if (!adapter_open_peft(pool, log, source, error))
            return false;
    }
    if (source->peft && !config)
        return true; /* its base has the config */
    if (!config && !config_check_present(pool, source, error))
        return false;
    Node *root = NULL;
    bool ok = config ? hf_config_load(pool, config, &root, error)
                     : json_read(pool, path_join(pool, source->folder, CONFIG_FILE), &root, error);
    if (ok && is_hf)
        t5_tying_resolve(pool, log, source, root);
    source->config = root;
    return ok;
}

bool source_uses_byte_tokenizer(const ModelSource *source)
{
    const char *tokenizer = source->checkpoint.manifest ? manifest_tokenizer(source->checkpoint.manifest) : NULL;
    return tokenizer && strcmp(tokenizer, TOKENIZER_BYTES) == 0;
}

const char *source_pinned_name(Pool *pool, const ModelSource *source)
{
    return source->revision ? pool_format(pool, "%s@%s", source->name, source->revision) : source->name;
}

StoredType hf_config_dtype(const Node *config, StoredType fallback)
{
    const Node *named = node_get(config, node_get(config, "dtype") ? "dtype" : "torch_dtype");
    if (!named || named->kind != NODE_SCALAR)
        return fallback;
    if (node_equals(named, "bfloat16"))
        return STORED_BF16;
    return node_equals(named, "float16") ? STORED_F16 : STORED_F32;
}
