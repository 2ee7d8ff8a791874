/* LoRA's config, and the parameters that it adds to a model. */
#include "models/nn/lora.h"

#include <math.h>
#include <string.h>

#include "core/config/json.h"

#define LORA_FIELD(key, type) FIELD(#key, type, offsetof(LoraConfig, key))

const Field lora_fields[] = {
    {LORA_FIELD(rank, FIELD_INTEGER), .default_value = "16", .min = 1, .max = LORA_MAX_RANK},
    {LORA_FIELD(alpha, FIELD_REAL), .default_value = "32", .min = 1e-6, .max = 1e6},
    {LORA_FIELD(dropout, FIELD_REAL), .default_value = "0", .max = 0.99},
    {LORA_FIELD(targets, FIELD_NODE)},
    {LORA_FIELD(use_rslora, FIELD_BOOLEAN), .default_value = "false"},
    {LORA_FIELD(target_parameters, FIELD_NODE)},
    {LORA_FIELD(exclude_modules, FIELD_NODE)},
    {LORA_FIELD(layers_to_transform, FIELD_NODE)},
    {LORA_FIELD(rank_pattern, FIELD_NODE)},
    {LORA_FIELD(alpha_pattern, FIELD_NODE)},
    {LORA_FIELD(modules_to_save, FIELD_NODE)},
    {LORA_FIELD(trainable_token_indices, FIELD_NODE)},
    {LORA_FIELD(ensure_weight_tying, FIELD_BOOLEAN), .default_value = "false"},
    {0},
};

bool lora_config_read(const Node *node, LoraConfig *config, Error *error)
{
    *config = (LoraConfig){.node = node};
    return fields_read(node, lora_fields, config, error);
}

json_t *lora_config_write(const LoraConfig *config)
{
    json_t *written = fields_to_json(lora_fields, config);
    for (const Field *field = lora_fields; field->key; field++) {
        if (field->type != FIELD_NODE)
            continue;
        const Node *given = *(const Node *const *)((const char *)config + field->offset);
        if (given)
            json_object_set_new(written, field->key, json_from_node(given));
    }
    if (!config->targets)
        json_object_set_new(written, "targets", json_string("all-linear"));
    return written;
}

const char *weight_module_name(Pool *pool, const char *name)
{
    const char *last_word = strrchr(name, '.');
    return last_word && strcmp(last_word, ".weight") == 0 ? pool_strndup(pool, name, (size_t)(last_word - name)) : name;
}

static const char *matrix_name(Model *model, ParameterPart part, char letter)
{
    return pool_format(model->pool, "%s.lora_%c.weight", weight_module_name(model->pool, part.name), letter);
}

/* Tensor parallelism partitions whichever of A and B has the axis on which it partitions the weight, and replicates the
 * other. A stack is partitioned between its experts, so there it partitions both. */
static ParameterSpec matrix_spec(const ParameterSpec *weight, ParallelStyle own_style, int64_t columns)
{
    bool is_partitioned = weight->experts || weight->parallel_style == own_style;
    return (ParameterSpec){
        .columns = columns,
        .parallel_style = is_partitioned ? weight->parallel_style : REPLICATED,
        .keep_row_major = true,
        .experts = weight->experts,
    };
}

/* A starts with the spread of PEFT's, which is uniform within 1 / sqrt(inputs). B starts at zero. */
static void matrices_add(Model *model, int unit, LoraModule *module, const LoraModule *shares_a_with)
{
    const ParameterSpec weight = model->parameters[module->weight.index];
    const ParameterPart *parts = weight.parts + module->parts.first;
    if (shares_a_with) {
        module->a = shares_a_with->a;
        module->a_part = shares_a_with->a_part + 1;
    } else {
        ParameterSpec a = matrix_spec(&weight, ROW_PARALLEL, weight.columns);
        a.init_std = (float)(1.0 / sqrt(3.0 * (double)weight.columns));
        module->a = model_add_parameter_to(model, unit, a);
    }
    model->parameters[module->a.index].parts[module->a_part] =
        (ParameterPart){matrix_name(model, parts[0], 'A'), max_i64(1, weight.experts) * module->rank};

    ParameterSpec b = matrix_spec(&weight, COLUMN_PARALLEL, module->rank);
    for (int i = 0; i < module->parts.count; i++)
        b.parts[i] = (ParameterPart){matrix_name(model, parts[i], 'B'), parts[i].rows};
    module->b = model_add_parameter_to(model, unit, b);
}

void lora_attach(Model *model, const LoraConfig *config, LoraModules modules, TrainableTokensList tokens,
                 const bool *is_saved)
{
    for (int i = 0; i < model->parameter_count; i++) {
        model->parameters[i].in_base = !is_saved[i];
        model->parameters[i].frozen |= !is_saved[i];
    }
    LoraModule *attached = POOL_NEW(model->pool, LoraModule, modules.count);
    Lora *lora = POOL_NEW(model->pool, Lora, 1);
    *lora = (Lora){
        .config = *config,
        .modules = {attached, modules.count},
        .tokens = tokens,
        .base_parameter_count = model->parameter_count,
        .of_weight = POOL_NEW(model->pool, LoraModules, model->parameter_count),
    };
    for (int i = 0; i < tokens.count; i++)
        trainable_tokens_attach(model, &lora->tokens.items[i]);
    for (int i = 0; i < modules.count; i++) {
        LoraModule *module = &attached[i];
        *module = modules.items[i];
        module->name = pool_format(model->pool, "%s", module->name);
        double rank = (double)module->rank;
        module->scale = (float)(module->alpha / (config->use_rslora ? sqrt(rank) : rank));
        LoraModules *siblings = &lora->of_weight[module->weight.index];
        if (!siblings->count++)
            siblings->items = module;
        /* With dropout each module has a mask of its own, and so another input. */
        bool shares_a = siblings->count > 1 && config->dropout == 0.0 && module[-1].scale == module->scale;
        int unit = model_first_use(model, (Range){0, model->unit_count}, module->weight);
        matrices_add(model, unit, module, shares_a ? module - 1 : NULL);
    }
    model->lora = lora;
    model->frozen_units = model_count_frozen_units(model);
}
