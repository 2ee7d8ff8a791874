#include "models/families/blocks/gpt_layer.h"

static Tensor attention(Pass *pass, const GptLayer *layer, Tensor x)
{
    Tensor qkv = nn_linear(pass, x, layer->qkv);                       /* [tokens, 3 * hidden] */
    Tensor attended = nn_self_attention(pass, &layer->attention, qkv); /* [tokens, hidden] */
    return nn_dropout(pass, nn_linear(pass, attended, layer->output), layer->dropout);
}

static Tensor mlp(Pass *pass, const GptLayer *layer, Tensor x)
{
    Tensor up = nn_linear(pass, x, layer->up); /* [tokens, intermediate] */
    Tensor activated = nn_activation(pass, up, layer->activation);
    return nn_dropout(pass, nn_linear(pass, activated, layer->down), layer->dropout);
}

/* h = x + attention(norm(x)); out = h + mlp(norm(h)) */
HiddenStates gpt_layer_forward(Pass *pass, const void *self, HiddenStates in)
{
    const GptLayer *layer = self;
    Tensor x = in.tensors[0]; /* [tokens, hidden] */
    Tensor attended = attention(pass, layer, nn_norm(pass, x, &layer->attention_norm));
    NormedSum h = nn_add_norm(pass, x, attended, &layer->mlp_norm);
    return hidden_states_of(nn_add(pass, h.sum, mlp(pass, layer, h.normed)));
}

static const char *module_name(Model *model, const GptLayerConfig *config, const char *prefix, const char *name)
{
    return pool_format(model->pool, "%s%s%s", config->layer_prefix, prefix, name);
}

static Norm norm_add(Model *model, const GptLayerConfig *config, const char *name)
{
    return layer_norm_add(model, module_name(model, config, "", name), config->hidden_size, config->norm_eps);
}

/* A row-parallel layer that writes to the residual stream. */
static Linear residual_linear_add(Model *model, const GptLayerConfig *config, const char *module, int64_t inputs)
{
    ParameterSpec weight = {
        .parts = {{module, config->hidden_size}},
        .columns = inputs,
        .parallel_style = ROW_PARALLEL,
        .init_std = (float)config->residual_init_std,
    };
    return linear_add(model, weight, true);
}

GptLayer gpt_layer_add(Model *model, const GptLayerConfig *config)
{
    int64_t hidden = config->hidden_size;
    ParameterSpec qkv = {
        .parts = {{module_name(model, config, config->attention_prefix, "q_proj"), hidden},
                  {module_name(model, config, config->attention_prefix, "k_proj"), hidden},
                  {module_name(model, config, config->attention_prefix, "v_proj"), hidden}},
        .columns = hidden,
        .parallel_style = COLUMN_PARALLEL,
        .init_std = (float)config->init_std,
    };
    ParameterSpec up = {
        .parts = {{module_name(model, config, config->mlp_prefix, "up_proj"), config->intermediate_size}},
        .columns = hidden,
        .parallel_style = COLUMN_PARALLEL,
        .init_std = (float)config->init_std,
    };
    const char *output_name = module_name(model, config, config->attention_prefix, "o_proj");
    const char *down_name = module_name(model, config, config->mlp_prefix, "down_proj");

    GptLayer layer = {.attention = config->attention, .activation = config->activation, .dropout = config->dropout};
    layer.attention_norm = norm_add(model, config, config->attention_norm_name);
    layer.qkv = linear_add(model, qkv, config->qkv_bias);
    layer.output = residual_linear_add(model, config, output_name, hidden);
    layer.mlp_norm = norm_add(model, config, config->mlp_norm_name);
    layer.up = linear_add(model, up, true);
    layer.down = residual_linear_add(model, config, down_name, config->intermediate_size);
    return layer;
}
