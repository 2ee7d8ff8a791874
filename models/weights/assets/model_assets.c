#include "models/weights/assets/model_assets.h"

#include <string.h>

#include "core/config/json.h"
#include "core/text.h"
#include "models/weights/assets/generation_config.h"
#include "models/weights/assets/processor_config.h"
#include "models/weights/checkpoint/run_folder.h"

static bool tokenizer_adopt(Pool *pool, const char *name, TokenizerOptions use, ModelAssets *companions, Error *error)
{
    Tokenizer *tokenizer = &companions->tokenizer;
    *companions = (ModelAssets){.generation_config = json_own(pool, json_object())};
    companions->has_tokenizer = tokenizer_open_with(pool, name, use, tokenizer, error);
    if (!companions->has_tokenizer)
        return false;
    if (tokenizer->prefix_token_id >= 0)
        json_object_set_new(companions->generation_config, "bos_token_id", json_integer(tokenizer->prefix_token_id));
    generation_config_add_eos(companions->generation_config, tokenizer->eos_token_id);
    return true;
}

/* Of the byte tokenizer's files, a checkpoint holds only the template. */
static bool bytes_adopt(Pool *pool, const char *folder, TokenizerOptions use, ModelAssets *companions, Error *error)
{
    const char *path = path_join(pool, folder, CHAT_TEMPLATE_FILE);
    Text template = {0};
    if (!tokenizer_adopt(pool, TOKENIZER_BYTES, use, companions, error) ||
        (!path_is_absent(path) && !text_read(pool, path, DOCUMENT_MAX_BYTES, &template, error)))
        return false;
    if (template.bytes)
        tokenizer_set_chat_template(pool, &companions->tokenizer, template.bytes);
    return true;
}

/* `model_type` is that of the model that they will serve, or NULL for the source's own. */
static bool companions_read(Pool *pool, const ModelSource *source, const char *model_type, bool wanted,
                            ModelAssets *companions, Error *error)
{
    const Node *manifest = source->checkpoint.manifest;
    const Node *own_type = node_get(source->config, "model_type");
    TokenizerOptions use = {model_type || !own_type ? model_type : own_type->text, manifest || source->container};
    const char *folder = source->folder[0] ? source->folder : ".";
    *companions = (ModelAssets){.generation_config = json_own(pool, json_object())};
    if (source_uses_byte_tokenizer(source) && !bytes_adopt(pool, folder, use, companions, error))
        return false;
    if (!companions->has_tokenizer && tokenizer_exists_in(folder) &&
        !tokenizer_adopt(pool, folder, use, companions, error) && wanted)
        return false;
    if (!generation_config_load(pool, source, &companions->generation_config, error))
        return false;
    /* Training ends each document with it, whatever else the model's settings list. */
    if (companions->has_tokenizer)
        generation_config_add_eos(companions->generation_config, companions->tokenizer.eos_token_id);
    /* A run that trained on conversations records its template's digest, but may not list what ended their turns. */
    if (companions->has_tokenizer && node_get(node_get(manifest, "data"), "chat_sha256"))
        generation_config_add_chat_eos(pool, companions->generation_config, &companions->tokenizer);
    return true;
}

bool model_assets_open(Pool *pool, const ModelSource *source, bool wanted, ModelAssets *companions, Error *error)
{
    return companions_read(pool, source, NULL, wanted, companions, error);
}

bool model_assets_from_tokenizer_spec(Pool *pool, Log *log, TokenizerSpec wanted, ModelAssets *companions,
                                      const char **pinned, Error *error)
{
    TokenizerOptions use = {wanted.model_type};
    ModelSource source;
    *pinned = wanted.name;
    if (strcmp(wanted.name, TOKENIZER_BYTES) == 0)
        return tokenizer_adopt(pool, wanted.name, use, companions, error);
    if (!source_locate(pool, log, wanted.base, wanted.name, &source, error)) {
        error_prefix(error, "there is no tokenizer '%s': ", wanted.name);
        return false;
    }
    *pinned = source_pinned_name(pool, &source);
    use.ignore_model_config = path_is_container(source.folder);
    if (path_is_container(source.path) && !container_open(pool, source.path, &(Container){0}, error))
        return false;
    if (!path_is_folder(source.path) || !path_is_run_or_checkpoint(source.path))
        return tokenizer_adopt(pool, source.path, use, companions, error);
    return source_open(pool, log, wanted.base, wanted.name, NULL, &source, error) &&
           companions_read(pool, &source, wanted.model_type, true, companions, error) &&
           (companions->has_tokenizer || FAIL_INPUT(error, "%s holds no tokenizer", source.folder));
}

bool model_assets_from_tokenizer(Pool *pool, Log *log, const char *base, const char *name, ModelAssets *companions,
                                 const char **pinned, Error *error)
{
    return model_assets_from_tokenizer_spec(pool, log, (TokenizerSpec){base, name}, companions, pinned, error);
}

const char *model_assets_tokenizer_id(const ModelAssets *companions)
{
    const Tokenizer *tokenizer = &companions->tokenizer;
    return !companions->has_tokenizer ? NULL : tokenizer_is_bytes(tokenizer) ? TOKENIZER_BYTES : tokenizer->digest.hex;
}

void checkpoint_assets_add_json(Pool *pool, CheckpointAssets *files, const char *name, const json_t *content)
{
    char *text = pool_format(pool, "%s\n", json_format(pool, content, JSON_INDENT(2) | JSON_SORT_KEYS));
    POOL_APPEND(pool, files->items, files->count, ((CheckpointAsset){name, {text, (int64_t)strlen(text)}}));
}

CheckpointAssets model_assets_hf_files(Pool *pool, const ModelAssets *companions)
{
    CheckpointAssets files = {0};
    processor_config_add_files(pool, companions, &files);
    if (vision_is_classifier(companions->vision))
        return files;
    for (int i = 0; companions->has_tokenizer && i < companions->tokenizer.files.count; i++) {
        TokenizerFile file = companions->tokenizer.files.items[i];
        POOL_APPEND(pool, files.items, files.count, ((CheckpointAsset){file.name, file.text}));
    }
    checkpoint_assets_add_json(pool, &files, GENERATION_CONFIG_FILE, companions->generation_config);
    return files;
}

CheckpointAssets model_assets_checkpoint_files(Pool *pool, const ModelAssets *companions)
{
    if (!companions->has_tokenizer || !tokenizer_is_bytes(&companions->tokenizer))
        return model_assets_hf_files(pool, companions);
    CheckpointAssets files = {0};
    processor_config_add_files(pool, companions, &files);
    const char *template = companions->tokenizer.chat_template;
    if (template)
        POOL_APPEND(pool, files.items, files.count, ((CheckpointAsset){CHAT_TEMPLATE_FILE, text_of(template)}));
    if (json_object_size(companions->generation_config) > 1 ||
        !json_is_integer(json_object_get(companions->generation_config, EOS_TOKEN_KEY)))
        checkpoint_assets_add_json(pool, &files, GENERATION_CONFIG_FILE, companions->generation_config);
    return files;
}
