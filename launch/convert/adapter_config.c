/* Writes adapter_config.json. It states what the adapter's config selected, and not the patterns that did, so no
 * release of PEFT can match them otherwise. */
#include <ctype.h>
#include <string.h>

#include "core/config/json.h"
#include "launch/convert/convert.h"
#include "models/families/lora_tokens.h"

/* PEFT names a parameter in full, and a module without its ".weight". */
static const char *target_name(const Model *model, const LoraModule *module)
{
    return module->is_parameter ? model->parameters[module->weight.index].parts[0].name : module->name;
}

/* Returns what follows the layer's number, such as "self_attn.q_proj". */
static const char *name_in_layer(const char *name)
{
    for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.'))
        if (isdigit((unsigned char)dot[1]))
            return strchr(dot + 1, '.') + 1;
    return name;
}

/* What is adapted in every layer is named once for all. */
static json_t *targets_write(Pool *pool, const Model *model, bool are_parameters)
{
    json_t *groups = json_own(pool, json_object());
    LoraModules all = model->lora->modules;
    for (const LoraModule *module = all.items; module < all.items + all.count; module++) {
        const char *name = target_name(model, module);
        if (module->is_parameter != are_parameters)
            continue;
        if (!json_object_get(groups, name_in_layer(name)))
            json_object_set_new(groups, name_in_layer(name), json_array());
        json_array_append_new(json_object_get(groups, name_in_layer(name)), json_string(name));
    }
    json_t *targets = json_array();
    const char *short_name = NULL;
    json_t *names = NULL;
    json_object_foreach (groups, short_name, names) {
        if (json_array_size(names) == (size_t)model->layer_count)
            json_array_append_new(targets, json_string(short_name));
        else
            json_array_extend(targets, names);
    }
    return targets;
}

/* Other programs read lora_alpha as an integer. */
static json_t *alpha_write(double alpha)
{
    return alpha == (double)(json_int_t)alpha ? json_integer((json_int_t)alpha) : json_real(alpha);
}

static void patterns_write(const Model *model, json_t *config)
{
    const Lora *lora = model->lora;
    json_t *ranks = json_object(), *alphas = json_object();
    for (const LoraModule *module = lora->modules.items; module < lora->modules.items + lora->modules.count; module++) {
        if (module->rank != lora->config.rank)
            json_object_set_new(ranks, target_name(model, module), json_integer(module->rank));
        if (module->alpha != lora->config.alpha)
            json_object_set_new(alphas, target_name(model, module), alpha_write(module->alpha));
    }
    json_object_set_new(config, "rank_pattern", ranks);
    json_object_set_new(config, "alpha_pattern", alphas);
}

static const char *parent_name(Pool *pool, const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? pool_strndup(pool, name, (size_t)(dot - name)) : "";
}

/* A module inside another that is saved goes with that one. */
static json_t *saved_modules_write(Pool *pool, HfTensors saved)
{
    json_t *modules = json_own(pool, json_object());
    for (int i = 0; i < saved.count; i++)
        json_object_set_new(modules, parent_name(pool, saved.items[i].name), json_true());
    json_t *outermost = json_array();
    const char *name = NULL;
    json_t *unused = NULL;
    json_object_foreach (modules, name, unused)
        if (!json_object_get(modules, parent_name(pool, name)))
            json_array_append_new(outermost, json_string(name));
    return outermost;
}

/* PEFT's own files have null for a feature that is off. */
static json_t *null_if_empty(json_t *value)
{
    if (json_array_size(value) || json_object_size(value))
        return value;
    json_decref(value);
    return NULL;
}

json_t *peft_config_describe(const Conversion *conversion, const ModelSource *base, HfTensors saved)
{
    Pool *pool = conversion->pool;
    const Model *model = &conversion->model;
    const ModelSource *source = &conversion->source;
    const LoraConfig *lora = &model->lora->config;
    const char *first_weight = model->parameters[model->lora->modules.items[0].weight.index].parts[0].name;
    bool is_transposed = source->schema.tensors[schema_tensors_of_part(&source->schema, first_weight).first].transposed;
    bool saves_tied_table = false;
    for (int i = 0; i < saved.count; i++)
        saves_tied_table |= saved.items[i].tied_names.count > 0;

    json_t *config = json_own(pool, json_pack("{s:s,s:s,s:o,s:s?,s:b}", "peft_type", "LORA", "task_type",
                                              encoder_reads_prompts(&model->encoder) ? "SEQ_2_SEQ_LM" : "CAUSAL_LM",
                                              "base_model_name_or_path", json_string_lossy(base->name), "revision",
                                              base->revision, "inference_mode", true));
    json_object_update_new(config, json_pack("{s:I,s:o,s:f,s:b,s:s,s:b}", "r", (json_int_t)lora->rank, "lora_alpha",
                                             alpha_write(lora->alpha), "lora_dropout", lora->dropout, "use_rslora",
                                             lora->use_rslora, "bias", "none", "fan_in_fan_out", is_transposed));
    json_object_update_new(config,
                           json_pack("{s:o,s:o*,s:o?,s:o*}", "target_modules", targets_write(pool, model, false),
                                     "target_parameters", null_if_empty(targets_write(pool, model, true)),
                                     "modules_to_save", null_if_empty(saved_modules_write(pool, saved)),
                                     "trainable_token_indices", null_if_empty(lora_tokens_write(model, (Tokens){0}))));
    if (saves_tied_table)
        json_object_set_new(config, "ensure_weight_tying", json_true());
    patterns_write(model, config);
    return config;
}
