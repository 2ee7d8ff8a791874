#include "models/families/families.h"

#include <string.h>

#include "core/json.h"
#include "core/text.h"

static const struct {
    const char *model_type;
    bool (*build)(Model *model, const Node *config, Error *error);
} families[] = {
    {"llama", llama_build},
};

static const char *const descriptive_keys[] = {
    "model_type",  "architectures", "bos_token_id",  "eos_token_id",   "pad_token_id",         "dtype",
    "torch_dtype", "use_cache",     "_name_or_path", "pretraining_tp", "transformers_version",
};

bool model_from_config(Pool *pool, const Node *config, Model *model, Error *error)
{
    static const Field fields[] = {{"model_type", FIELD_TEXT, .required = true}, {0}};
    const char *model_type = "";
    if (!fields_read_known(config, fields, &model_type, error))
        return false;
    *model = (Model){.pool = pool, .config = json_own(pool, json_object())};
    Names known = {0};
    for (int i = 0; i < COUNT_OF(families); i++) {
        if (strcmp(model_type, families[i].model_type) == 0)
            return families[i].build(model, config, error);
        POOL_APPEND(pool, known.items, known.count, families[i].model_type);
    }
    return FAIL_NODE(node_get(config, "model_type"), error, "must be %s, not '%s'", text_list(pool, known), model_type);
}

bool family_read_config(Model *model, const Node *config, const Field *fields, void *settings, Error *error)
{
    Node rest = *config;
    rest.children = POOL_NEW(model->pool, Node *, config->count);
    rest.count = 0;
    for (int i = 0; i < config->count; i++) {
        Node *child = config->children[i];
        bool describes = false;
        for (int j = 0; j < COUNT_OF(descriptive_keys); j++)
            describes |= strcmp(child->key, descriptive_keys[j]) == 0;
        if (describes)
            json_object_set_new(model->config, child->key, json_from_node(child));
        else
            rest.children[rest.count++] = child;
    }
    return (config->line ? fields_read : fields_read_known)(&rest, fields, settings, error);
}

void family_record_config(Model *model, const Field *fields, const void *settings)
{
    model->settings = json_own(model->pool, fields_write(fields, settings));
    json_object_update(model->config, model->settings);
    json_object_set(model->settings, "model_type", json_object_get(model->config, "model_type"));
    json_object_del(model->settings, "max_position_embeddings");
}
