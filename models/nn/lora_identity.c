/* Lists each key's effect on the modules, as JSON. */
#include "models/nn/lora_identity.h"

#include <string.h>

#include "core/config/json.h"

static json_t *tokens_write(TrainableTokensList all)
{
    json_t *tables = json_object();
    for (const TrainableTokens *tokens = all.items; tokens < all.items + all.count; tokens++) {
        json_t *ids = json_array();
        for (int64_t i = 0; i < tokens->ids.count; i++)
            json_array_append_new(ids, json_integer(tokens->ids.ids[i]));
        json_object_set_new(tables, tokens->module, ids);
    }
    return tables;
}

static json_t *identity_write(Pool *pool, const Model *model)
{
    const Lora *lora = model->lora;
    json_t *names = json_array(), *ranks = json_array(), *alphas = json_array(), *saved = json_array();
    for (const LoraModule *module = lora->modules.items; module < lora->modules.items + lora->modules.count; module++) {
        json_array_append_new(names, json_string(module->name));
        json_array_append_new(ranks, json_integer(module->rank));
        json_array_append_new(alphas, json_real(module->alpha));
    }
    for (int i = 0; i < lora->base_parameter_count; i++)
        if (!model->parameters[i].in_base)
            json_array_append_new(saved, json_string(model->parameters[i].parts[0].name));
    return json_own(pool, json_pack("{s:o,s:o,s:o,s:o,s:b,s:f,s:o}", "modules_to_save", saved, "targets", names, "rank",
                                    ranks, "alpha", alphas, "use_rslora", lora->config.use_rslora, "dropout",
                                    lora->config.dropout, "trainable_token_indices", tokens_write(lora->tokens)));
}

const char *lora_first_difference(const Model *a, const Model *b)
{
    static const char *const keys[] = {"modules_to_save",         "targets", "rank", "alpha", "use_rslora", "dropout",
                                       "trainable_token_indices", NULL};
    Pool pool = {0};
    const json_t *of_a = identity_write(&pool, a);
    const json_t *of_b = identity_write(&pool, b);
    const char *const *key = keys;
    while (*key && json_equal(json_object_get(of_a, *key), json_object_get(of_b, *key)))
        key++;
    pool_free(&pool);
    return *key;
}

Digest lora_digest(const Model *model)
{
    Pool pool = {0};
    const char *text = json_format(&pool, identity_write(&pool, model), JSON_COMPACT | JSON_SORT_KEYS);
    Digest digest = sha256_of(text, (int64_t)strlen(text));
    pool_free(&pool);
    return digest;
}
