#include "models/nn/model.h"

void model_add_unit(Model *model, Unit unit)
{
    unit.decoder_layer = model->decoder_layer_count;
    if (unit.is_layer && !unit.in_encoder)
        model->decoder_layer_count++;
    if (unit.is_layer)
        POOL_APPEND(model->pool, model->layers, model->layer_count, model->unit_count);
    POOL_APPEND(model->pool, model->units, model->unit_count, unit);
}

static Parameter parameter_use(Model *model, int index, Parameter parameter)
{
    Unit *unit = &model->units[index];
    if (model_first_use(model, (Range){index, 1}, parameter) < 0)
        POOL_APPEND(model->pool, unit->parameters, unit->parameter_count, parameter);
    model->parameters[parameter.index].use_count++;
    return parameter;
}

Parameter model_add_parameter_to(Model *model, int unit, ParameterSpec spec)
{
    POOL_APPEND(model->pool, model->parameters, model->parameter_count, spec);
    return parameter_use(model, unit, (Parameter){model->parameter_count - 1});
}

Parameter model_add_parameter(Model *model, ParameterSpec spec)
{
    return model_add_parameter_to(model, model->unit_count - 1, spec);
}

Parameter model_share_parameter(Model *model, Parameter parameter)
{
    return parameter_use(model, model->unit_count - 1, parameter);
}

/* An MoE layer adds its load-balancing loss in the backward pass, so that must reach it even if it is frozen. */
int model_count_frozen_units(const Model *model)
{
    for (int unit = 0; unit < model->unit_count; unit++) {
        for (int i = 0; i < model->units[unit].parameter_count; i++) {
            const ParameterSpec *spec = &model->parameters[model->units[unit].parameters[i].index];
            if (!spec->frozen || spec->experts)
                return unit;
        }
    }
    return model->unit_count;
}

int64_t model_element_count(const Model *model)
{
    int64_t size = 0;
    for (int i = 0; i < model->parameter_count; i++)
        size += parameter_element_count(&model->parameters[i]);
    return size;
}

NamedTensors model_named_tensors(Pool *pool, const Model *model)
{
    NamedTensors all = {POOL_NEW(pool, NamedTensor, (int64_t)model->parameter_count * MAX_FUSED_PARTS)};
    for (const ParameterSpec *spec = model->parameters; spec < model->parameters + model->parameter_count; spec++)
        for (int i = 0; i < parameter_part_count(spec->parts); i++)
            all.items[all.count++] = (NamedTensor){spec, spec->parts[i]};
    return all;
}

int model_first_use(const Model *model, Range units, Parameter parameter)
{
    for (int unit = (int)units.first; unit < range_end(units); unit++)
        for (int i = 0; i < model->units[unit].parameter_count; i++)
            if (model->units[unit].parameters[i].index == parameter.index)
                return unit;
    return -1;
}

int64_t model_trainable_element_count(const Model *model)
{
    int64_t count = 0;
    for (int i = 0; i < model->parameter_count; i++)
        if (!model->parameters[i].frozen)
            count += parameter_element_count(&model->parameters[i]);
    return count;
}

uint32_t model_base_dtypes(const Model *model)
{
    uint32_t dtypes = 0;
    for (const ParameterSpec *spec = model->parameters; spec < model->parameters + model->parameter_count; spec++)
        if (spec->in_base && spec->columns && !spec->keep_row_major)
            dtypes |= 1u << spec->base_dtype;
    return dtypes;
}

int64_t model_expert_count(const Model *model)
{
    int64_t experts = 0;
    for (int i = 0; i < model->parameter_count; i++)
        experts = max_i64(experts, model->parameters[i].experts);
    return experts;
}
