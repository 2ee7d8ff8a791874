/* Loads a model's tokenizer and generation config, and turns them back into files. */
#include "models/weights/assets/model_assets.h"

#include <string.h>

#include "core/config/json.h"
#include "core/text.h"
#include "models/weights/assets/generation_config.h"
#include "models/weights/assets/processor_config.h"
#include "models/weights/checkpoint/run_folder.h"
#include "models/weights/sources/adapter.h"

/* Opens the tokenizer, and starts a generation config with its BOS and EOS tokens. */
static bool tokenizer_load(Pool *pool, const char *name, TokenizerOptions options, ModelAssets *assets, Error *error)
{
    Tokenizer *tokenizer = &assets->tokenizer;
    *assets = (ModelAssets){.generation_config = json_own(pool, json_object())};
    assets->has_tokenizer = tokenizer_open_with(pool, name, options, tokenizer, error);
    if (!assets->has_tokenizer)
        return false;
    if (tokenizer->prefix_token_id >= 0)
        json_object_set_new(assets->generation_config, "bos_token_id", json_integer(tokenizer->prefix_token_id));
    generation_config_add_eos(assets->generation_config, tokenizer->eos_token_id);
    return true;
}

/* The byte tokenizer is built in, so a checkpoint holds only its chat template. */
static bool byte_tokenizer_load(Pool *pool, const char *folder, TokenizerOptions options, ModelAssets *assets,
                                Error *error)
{
    const char *path = path_join(pool, folder, CHAT_TEMPLATE_FILE);
    Text template = {0};
    if (!tokenizer_load(pool, TOKENIZER_BYTES, options, assets, error) ||
        (!path_is_absent(path) && !text_read(pool, path, DOCUMENT_MAX_BYTES, &template, error)))
        return false;
    if (template.bytes)
        tokenizer_set_chat_template(pool, &assets->tokenizer, template.bytes);
    return true;
}

/* Loads the tokenizer in a source's own folder, if there is one. */
static bool own_tokenizer_load(Pool *pool, const ModelSource *source, const char *model_type, ModelAssets *assets,
                               Error *error)
{
    TokenizerOptions options = {.model_type = model_type,
                                .ignore_model_config = source->checkpoint.manifest || source->container};
    const char *folder = source->folder[0] ? source->folder : ".";
    *assets = (ModelAssets){.generation_config = json_own(pool, json_object())};
    if (source_uses_byte_tokenizer(source))
        return byte_tokenizer_load(pool, folder, options, assets, error);
    return !tokenizer_exists_in(folder) || tokenizer_load(pool, folder, options, assets, error);
}

/* Finds the chat template in a folder that has no tokenizer. */
static bool lone_template_read(Pool *pool, const char *folder, const char **template, Error *error)
{
    const char *file = path_join(pool, folder, CHAT_TEMPLATE_FILE);
    const char *config_file = path_join(pool, folder, "tokenizer_config.json");
    Text text = {0};
    Node *config = NULL;
    bool ok = path_is_absent(file) ? path_is_absent(config_file) || json_read(pool, config_file, &config, error)
                                   : text_read(pool, file, DOCUMENT_MAX_BYTES, &text, error);
    const Node *given = node_get(config, "chat_template");
    *template = text.bytes;
    return ok && (!given || field_read(given, &(Field){.type = FIELD_STRING}, (void *)template, error));
}

/* The tokenizer and the chat template in PEFT's folder each win over the base's. */
static bool adapter_tokenizer_load(Pool *pool, const ModelSource *source, const char *model_type, ModelAssets *assets,
                                   Error *error)
{
    if (!own_tokenizer_load(pool, source, model_type, assets, error))
        return false;
    if (assets->tokenizer.chat_template || assets->tokenizer.tool_use_template)
        return true;
    const char *template = NULL;
    ModelAssets base;
    if (!assets->has_tokenizer) {
        if (!own_tokenizer_load(pool, source->base, model_type, assets, error) ||
            !lone_template_read(pool, source->folder, &template, error))
            return false;
    } else if (own_tokenizer_load(pool, source->base, model_type, &base, &(Error){0})) {
        template = base.tokenizer.chat_template;
    }
    if (template && assets->has_tokenizer)
        tokenizer_set_chat_template(pool, &assets->tokenizer, template);
    return true;
}

/* `model_type` is that of the model that will use the assets, or NULL for the source's own. */
static bool assets_load(Pool *pool, const ModelSource *source, const char *model_type, bool needs_tokenizer,
                        ModelAssets *assets, Error *error)
{
    const Node *manifest = source->checkpoint.manifest;
    const Node *own_type = node_get(source->config, "model_type");
    if (!model_type && own_type)
        model_type = own_type->text;
    bool loaded = source->peft && source->base ? adapter_tokenizer_load(pool, source, model_type, assets, error)
                                               : own_tokenizer_load(pool, source, model_type, assets, error);
    if (!loaded && (needs_tokenizer || assets->has_tokenizer))
        return false;
    if (!generation_config_load(pool, source, &assets->generation_config, error))
        return false;
    /* Training ends each document with the tokenizer's EOS token, whatever else the generation config lists. */
    if (assets->has_tokenizer)
        generation_config_add_eos(assets->generation_config, assets->tokenizer.eos_token_id);
    /* A run that trained on conversations records its template's digest, but may not list the tokens that ended their
     * turns. */
    if (assets->has_tokenizer && node_get(node_get(manifest, "data"), "chat_sha256"))
        generation_config_add_chat_eos(pool, assets->generation_config, &assets->tokenizer);
    return true;
}

bool model_assets_open(Pool *pool, const ModelSource *source, bool needs_tokenizer, ModelAssets *assets, Error *error)
{
    return assets_load(pool, source, NULL, needs_tokenizer, assets, error);
}

bool model_assets_from_tokenizer_spec(Pool *pool, Log *log, TokenizerSpec spec, ModelAssets *assets,
                                      const char **pinned, Error *error)
{
    TokenizerOptions options = {spec.model_type};
    ModelSource source;
    *pinned = spec.name;
    if (strcmp(spec.name, TOKENIZER_BYTES) == 0)
        return tokenizer_load(pool, spec.name, options, assets, error);
    if (!source_locate(pool, log, spec.base, spec.name, &source, error)) {
        error_prefix(error, "there is no tokenizer '%s': ", spec.name);
        return false;
    }
    *pinned = source_pinned_name(pool, &source);
    options.ignore_model_config = path_is_container(source.folder);
    if (path_is_container(source.path) && !container_open(pool, source.path, &(Container){0}, error))
        return false;
    bool needs_base = source_is_peft_adapter(&source) && !tokenizer_exists_in(source.folder);
    if (!needs_base && (!path_is_folder(source.path) || !path_is_run_or_checkpoint(source.path)))
        return tokenizer_load(pool, source.path, options, assets, error);
    BaseChoice named_base = {.option = "its name in the place of the adapter's"};
    return source_open(pool, log, spec.base, spec.name, NULL, &source, error) &&
           (!needs_base || source_open_base(pool, log, named_base, &source, error)) &&
           assets_load(pool, &source, spec.model_type, true, assets, error) &&
           (assets->has_tokenizer || FAIL_INPUT(error, "%s holds no tokenizer", source.folder));
}

bool model_assets_from_tokenizer(Pool *pool, Log *log, const char *base, const char *name, ModelAssets *assets,
                                 const char **pinned, Error *error)
{
    return model_assets_from_tokenizer_spec(pool, log, (TokenizerSpec){base, name}, assets, pinned, error);
}

const char *model_assets_tokenizer_id(const ModelAssets *assets)
{
    const Tokenizer *tokenizer = &assets->tokenizer;
    if (!assets->has_tokenizer)
        return NULL;
    return tokenizer_is_bytes(tokenizer) ? TOKENIZER_BYTES : tokenizer->digest.hex;
}

void checkpoint_assets_add_json(Pool *pool, CheckpointAssets *files, const char *name, const json_t *content)
{
    char *text = pool_format(pool, "%s\n", json_format(pool, content, JSON_INDENT(2) | JSON_SORT_KEYS));
    POOL_APPEND(pool, files->items, files->count, ((CheckpointAsset){name, {text, (int64_t)strlen(text)}}));
}

CheckpointAssets model_assets_hf_files(Pool *pool, const ModelAssets *assets)
{
    CheckpointAssets files = {0};
    processor_config_add_files(pool, assets, &files);
    if (vision_is_classifier(assets->vision))
        return files;
    for (int i = 0; assets->has_tokenizer && i < assets->tokenizer.files.count; i++) {
        TokenizerFile file = assets->tokenizer.files.items[i];
        POOL_APPEND(pool, files.items, files.count, ((CheckpointAsset){file.name, file.text}));
    }
    checkpoint_assets_add_json(pool, &files, GENERATION_CONFIG_FILE, assets->generation_config);
    return files;
}

CheckpointAssets model_assets_checkpoint_files(Pool *pool, const ModelAssets *assets)
{
    if (!assets->has_tokenizer || !tokenizer_is_bytes(&assets->tokenizer))
        return model_assets_hf_files(pool, assets);
    CheckpointAssets files = {0};
    processor_config_add_files(pool, assets, &files);
    const char *template = assets->tokenizer.chat_template;
    if (template)
        POOL_APPEND(pool, files.items, files.count, ((CheckpointAsset){CHAT_TEMPLATE_FILE, text_of(template)}));
    const json_t *config = assets->generation_config;
    bool is_default = json_object_size(config) <= 1 && json_is_integer(json_object_get(config, EOS_TOKEN_KEY));
    if (!is_default)
        checkpoint_assets_add_json(pool, &files, GENERATION_CONFIG_FILE, assets->generation_config);
    return files;
}
