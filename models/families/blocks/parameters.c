#include "models/families/blocks/parameters.h"

Linear linear_add(Model *model, ParameterSpec weight, bool has_bias)
{
    /* A row-parallel layer adds its bias after the all-reduce, so each rank has all of it. */
    ParameterSpec bias = {.parallel_style = weight.parallel_style == COLUMN_PARALLEL ? COLUMN_PARALLEL : REPLICATED};
    for (int i = 0; i < parameter_part_count(weight.parts); i++) {
        ParameterPart module = weight.parts[i];
        weight.parts[i].name = pool_format(model->pool, "%s.weight", module.name);
        bias.parts[i] = (ParameterPart){pool_format(model->pool, "%s.bias", module.name), module.rows};
    }
    Linear linear = {.weight = model_add_parameter(model, weight), .has_bias = has_bias};
    if (has_bias)
        linear.bias = model_add_parameter(model, bias);
    return linear;
}

Norm rms_norm_add(Model *model, const char *module, int64_t width, double eps)
{
    Linear scale = linear_add(model, (ParameterSpec){.parts = {{module, width}}, .init_mean = 1.0f}, false);
    return (Norm){.weight = scale.weight, .eps = (float)eps};
}

Norm layer_norm_add(Model *model, const char *module, int64_t width, double eps)
{
    Linear affine = linear_add(model, (ParameterSpec){.parts = {{module, width}}, .init_mean = 1.0f}, true);
    return (Norm){.weight = affine.weight, .eps = (float)eps, .is_layer_norm = true, .bias = affine.bias};
}

Parameter vocab_table_add(Model *model, const char *name, int64_t rows, int64_t columns, double init_std)
{
    return model_add_parameter(model, (ParameterSpec){
                                          .parts = {{name, rows}},
                                          .columns = columns,
                                          .parallel_style = COLUMN_PARALLEL,
                                          .init_std = (float)init_std,
                                          .is_vocab_table = true,
                                      });
}
