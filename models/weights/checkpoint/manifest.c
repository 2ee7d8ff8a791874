/* Checks a checkpoint's manifest for required keys, and its folder for unlisted assets. */
#include "models/weights/checkpoint/manifest.h"

#include <string.h>

#include "core/text.h"

static const char *const common_keys[] = {
    "step",         "fingerprint",       "config", "recipe",   "curriculum_hash", "tokenizer",
    "started_from", "operator_versions", "layout", "hardware", "environment",     NULL,
};

/* A trained checkpoint also needs these, though they may be null. train_checkpoint_read_manifest requires the rest. */
static const char *const training_keys[] = {"forked_from", "parent", NULL};

/* The names under which loading looks for a tokenizer, a generation config, an image processor or a container. */
static const char *const asset_names[] = {
    "config.json",
    "tokenizer.json",
    "tokenizer.model",
    "spiece.model",
    "tekken.json",
    "vocab.json",
    "merges.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates",
    "generation_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "container.json",
};

static bool keys_require(const Node *manifest, const char *const *keys, Error *error)
{
    for (; *keys; keys++)
        if (!node_find(manifest, *keys))
            return FAIL_NODE(manifest, error, "needs the key '%s'", *keys);
    return true;
}

bool manifest_open(Pool *pool, const char *folder, Checkpoint *checkpoint, Error *error)
{
    if (!checkpoint_open(pool, folder, checkpoint, error))
        return false;
    const Node *manifest = checkpoint->manifest;
    bool ok = keys_require(manifest, common_keys, error) &&
              (!manifest_is_trained(manifest) || keys_require(manifest, training_keys, error)) &&
              (node_get(manifest, "config") || FAIL_NODE(manifest, error, "needs the key 'config'"));
    return ok || checkpoint_classify_manifest_error(checkpoint, error);
}

bool manifest_is_trained(const Node *manifest)
{
    return !node_get(manifest, "stored_types");
}

const char *manifest_tokenizer(const Node *manifest)
{
    return node_get_string(manifest, "tokenizer", NULL);
}

bool folder_check_no_unlisted_assets(const char *folder, StringList listed, const char *index, Error *error)
{
    Pool pool = {0};
    bool ok = true;
    for (int i = 0; ok && i < COUNT_OF(asset_names); i++) {
        const char *path = path_join(&pool, folder, asset_names[i]);
        ok = string_list_contains(listed, asset_names[i]) || path_is_absent(path) ||
             FAIL_INPUT(error,
                        "%s is not in the %s, and would change what the model does; move it away, and put it "
                        "in an export from minx-convert",
                        path, index);
    }
    pool_free(&pool);
    return ok;
}

bool manifest_check_no_unlisted_assets(const Checkpoint *checkpoint, Error *error)
{
    Pool pool = {0};
    StringList listed = {0};
    for (int i = 0; i < checkpoint->asset_count; i++)
        POOL_APPEND(&pool, listed.items, listed.count, checkpoint->assets[i].name);
    bool ok = folder_check_no_unlisted_assets(checkpoint->folder, listed, "manifest", error);
    pool_free(&pool);
    return ok;
}

bool manifest_verify_assets(const Checkpoint *checkpoint, Error *error)
{
    return checkpoint_verify_assets(checkpoint, error) && manifest_check_no_unlisted_assets(checkpoint, error);
}
