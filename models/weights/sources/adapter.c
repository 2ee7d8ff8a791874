/* Opens adapters, and finds their bases. */
#include "models/weights/sources/adapter.h"

#include <string.h>

#include "core/config/json.h"
#include "models/families/lora_targets.h"
#include "models/families/lora_tokens.h"
#include "models/families/registry.h"
#include "models/weights/hub/hub.h"
#include "models/weights/sources/base_record.h"

bool source_is_peft_adapter(const ModelSource *source)
{
    Pool pool = {0};
    bool is_adapter = !path_is_absent(path_join(&pool, source->folder, ADAPTER_CONFIG_FILE)) &&
                      (path_is_folder(source->path) || strstr(basename(source->path), "adapter_model."));
    pool_free(&pool);
    return is_adapter;
}

bool adapter_open_peft(Pool *pool, Log *log, ModelSource *source, Error *error)
{
    PeftAdapter *peft = POOL_NEW(pool, PeftAdapter, 1);
    source->peft = peft;
    source->lora = &peft->config.lora;
    Node *root = NULL;
    HubModel hub;
    return json_read(pool, path_join(pool, source->folder, ADAPTER_CONFIG_FILE), &root, error) &&
           peft_config_read(pool, root, &peft->config, error) &&
           (!source->revision ||
            hub_fetch(pool, log, source_pinned_name(pool, source), HUB_ADAPTER_FILES, &hub, error)) &&
           peft_file_open(pool, source->path, &peft->file, error);
}

bool manifest_read_lora(Pool *pool, const Node *manifest, const LoraConfig **lora, Error *error)
{
    const Node *node = node_get(node_get(node_get(manifest, "recipe"), "model"), "lora");
    *lora = NULL;
    if (!node)
        return true;
    LoraConfig *config = POOL_NEW(pool, LoraConfig, 1);
    *lora = config;
    bool ok = lora_config_read(node, config, error);
    config->ignores_unmatched = true; /* the run may have begun with PEFT's config */
    return ok;
}

/* PEFT takes a relative path from the working folder, which was the training script's. That is usually one above the
 * adapter, so those are tried next; but not for what may be a hub name, which a folder there could share by chance. */
static const char *peft_base_name(Pool *pool, Log *log, const ModelSource *source)
{
    const PeftConfig *config = &source->peft->config;
    /* Like transformers, prefer a whole model in the adapter's own folder. */
    const char *embedded = source->revision ? NULL : hf_folder_find_weights(pool, source->folder);
    if (embedded && path_exists(path_join(pool, source->folder, CONFIG_FILE))) {
        log_notice(log, "%s holds both a model and an adapter, which is applied to it; for the model alone, name %s",
                   source->folder, embedded);
        return embedded;
    }
    const char *name = config->base;
    if (!name || !path_is_absent(path_expand_user(pool, "", name)))
        return name;
    if (hub_is_repo_id(name))
        return config->base_revision ? pool_format(pool, "%s@%s", name, config->base_revision) : name;
    for (const char *folder = path_resolve(pool, source->folder); !source->revision && strlen(folder) > 1;
         folder = path_parent(pool, folder))
        if (path_exists(path_join(pool, folder, name)))
            return path_join(pool, folder, name);
    return name;
}

/* The user did not choose this base, and nothing says which weights it should have, so it is announced. */
static bool peft_base_open(Pool *pool, Log *log, const ModelSource *adapter, ModelSource *base, Error *error)
{
    const char *name = peft_base_name(pool, log, adapter);
    if (!name)
        return FAIL_INPUT(error, "its " ADAPTER_CONFIG_FILE " has no base_model_name_or_path");
    if (!source_open(pool, log, "", name, NULL, base, error))
        return false;
    if (adapter->revision && !base->revision)
        return FAIL_INPUT(error, "it names %s, and an adapter from the hub may not choose among your files",
                          base->name);
    log_notice(log, "the base of %s is %s", adapter->name, base->name);
    return true;
}

static bool base_open(Pool *pool, Log *log, BaseChoice choice, const ModelSource *adapter, ModelSource *base,
                      Error *error)
{
    if (!choice.name && (choice.recorded_in || !adapter->peft))
        return base_record_open(pool, log, choice.recorded_in ? choice.recorded_in : &adapter->checkpoint, base, error);
    bool ok = choice.name ? source_open(pool, log, choice.folder, choice.name, NULL, base, error)
                          : peft_base_open(pool, log, adapter, base, error);
    if (ok)
        base_pin_name(pool, base);
    return ok;
}

/* A table that PEFT has saved but not trained is read as if it were one of modules_to_save. */
static void frozen_table_adopt(Pool *pool, PeftAdapter *peft, const char *name)
{
    LoraConfig *lora = &peft->config.lora;
    Node *list = lora->modules_to_save ? (Node *)lora->modules_to_save : node_create(pool, NODE_LIST, lora->node);
    Node *item = node_create(pool, NODE_SCALAR, list);
    item->text = weight_module_name(pool, name);
    node_append(pool, list, NULL, item);
    lora->modules_to_save = list;
    lora->ensure_weight_tying = true;
    peft->frozen_table = name;
}

static void vocabulary_resize(Pool *pool, ModelSource *source, const Model *model, int64_t size)
{
    json_object_set_new(model->config, "vocab_size", json_integer(size));
    source->config = json_to_node(pool, model->config, source->config);
}

/* Unless it is told to keep them tied, PEFT gives a head in modules_to_save a copy of the embedding to train. */
static void saved_head_untie(Pool *pool, ModelSource *source)
{
    const Node *saved = source->lora->modules_to_save;
    bool is_saved = false;
    for (int i = 0; saved && i < saved->count; i++)
        is_saved |= saved->children[i]->text && strcmp(saved->children[i]->text, "lm_head") == 0;
    Model model;
    if (!is_saved || source->lora->ensure_weight_tying ||
        !model_from_config(pool, source->config, &model, &(Error){0}) || model.encoder.mode != ENCODER_NONE)
        return;
    json_object_set_new(model.config, "tie_word_embeddings", json_false());
    source->config = json_to_node(pool, model.config, source->config);
}

/* Where the vocabulary was resized, PEFT saves the embedding and the head, and their rows then decide its size.
 * Whatever is wrong with the configs is reported when the model is built. */
static void saved_tables_adopt(Pool *pool, ModelSource *source)
{
    Model model;
    if (!source_build_model(pool, source, &model, &(Error){0}))
        return;
    Model base = model_without_adapter(&model);
    Schema schema = schema_bind(pool, &base);
    int64_t rows = INT64_MAX;
    for (const ParameterSpec *spec = base.parameters; spec < base.parameters + base.parameter_count; spec++) {
        if (!spec->is_vocab_table)
            continue;
        const char *name = schema.tensors[schema_tensors_of_part(&schema, spec->parts[0].name).first].name;
        const StoredTensor *table = tensor_file_find(&source->peft->file, name);
        rows = min_i64(rows, table ? stored_rows(table) : 0);
        if (table && spec->in_base)
            frozen_table_adopt(pool, source->peft, name);
    }
    if (rows && rows != model.vocab_size)
        vocabulary_resize(pool, source, &model, rows);
}

/* Trainable tokens may lie beyond the base's vocabulary too, if the adapter has every row that the base lacks. */
static bool vocabulary_adopt(Pool *pool, ModelSource *source, Error *error)
{
    Model base, model;
    int64_t id_end = lora_tokens_id_end(source->lora);
    bool grows = model_from_config(pool, source->config, &base, &(Error){0}) && id_end > base.vocab_size;
    if (grows)
        vocabulary_resize(pool, source, &base, id_end);
    saved_tables_adopt(pool, source);
    if (!grows)
        return true;
    if (!source_build_model(pool, source, &model, error))
        return false;
    Range lacking = {base.vocab_size, model.vocab_size - base.vocab_size};
    for (Parameter table = {0}; table.index < model.parameter_count; table.index++) {
        const ParameterSpec *spec = &model.parameters[table.index];
        const TrainableTokens *tokens = trainable_tokens_of(&model, table);
        if (spec->is_vocab_table && spec->in_base && !(tokens && token_ids_cover(tokens->ids, lacking)))
            return FAIL_NODE(source->lora->trainable_token_indices, error,
                             "goes beyond the base's %lld rows, but does not give %s every row up to %lld; save the "
                             "adapter with save_embedding_layers=True",
                             (long long)base.vocab_size, spec->parts[0].name, (long long)model.vocab_size - 1);
    }
    return true;
}

bool source_open_base(Pool *pool, Log *log, BaseChoice choice, ModelSource *source, Error *error)
{
    if (!source->lora)
        return !choice.name ||
               FAIL_INPUT(error, "%s is no adapter, and so has no base; drop %s", source->name, choice.option);
    ModelSource *base = POOL_NEW(pool, ModelSource, 1);
    if (!base_open(pool, log, choice, source, base, error)) {
        error_prefix(error, "the adapter %s needs its base, but ", source->name);
        if (!choice.name)
            error_append(error, pool_format(pool, ". Say where the base is with %s", choice.option));
        error->is_corrupt = false; /* the adapter is whole */
        return false;
    }
    if (base->lora)
        return FAIL_INPUT(error,
                          "the base of %s is itself an adapter, %s; merge that with minx-convert, and give the "
                          "result as %s",
                          source->name, base->name, choice.option);
    source->base = base;
    if (!source->config)
        source->config = base->config;
    if (!source->peft)
        return true;
    saved_head_untie(pool, source);
    return vocabulary_adopt(pool, source, error);
}

bool source_build_model(Pool *pool, const ModelSource *source, Model *model, Error *error)
{
    return model_from_config(pool, source->config, model, error) &&
           (!source->lora || model_add_lora(model, source->lora, error));
}
