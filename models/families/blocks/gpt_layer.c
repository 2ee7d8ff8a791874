#include "models/families/blocks/gpt_layer.h"

HiddenStates plain_block_forward(Pass *pass, const void *self, HiddenStates in)
{
    const PlainBlock *block = self;
    Tensor x = in.tensors[0];
    Tensor qkv = nn_project(pass, nn_norm(pass, x, &block->attention_norm), block->qkv);
    Tensor attended = nn_project(pass, nn_self_attention(pass, &block->heads, qkv), block->output);
    NormedSum mid = nn_add_norm(pass, x, nn_dropout(pass, attended, block->dropout), &block->mlp_norm);
    Tensor inner = nn_activation(pass, nn_project(pass, mid.normed, block->up), block->activation);
    Tensor mixed = nn_project(pass, inner, block->down);
    return hidden_states_of(nn_add(pass, mid.sum, nn_dropout(pass, mixed, block->dropout)));
}

PlainBlock plain_block_add(Model *model, const PlainSpec *spec)
{
    int64_t hidden = spec->hidden;
    float deviation = (float)spec->deviation;
    float residual = (float)spec->residual_deviation;
#define PART(group, name, rows) \
    ((ParameterPart){pool_format(model->pool, "%s%s" name, spec->prefix, spec->names.group), rows})
    ParameterSpec qkv = {.parts = {PART(attention, "q_proj", hidden), PART(attention, "k_proj", hidden),
                                   PART(attention, "v_proj", hidden)},
                         .columns = hidden,
                         .parallel_style = COLUMN_PARALLEL,
                         .init_std = deviation};
    ParameterSpec output = {.parts = {PART(attention, "o_proj", hidden)},
                            .columns = hidden,
                            .parallel_style = ROW_PARALLEL,
                            .init_std = residual};
    ParameterSpec up = {.parts = {PART(mlp, "up_proj", spec->inner)},
                        .columns = hidden,
                        .parallel_style = COLUMN_PARALLEL,
                        .init_std = deviation};
    ParameterSpec down = {.parts = {PART(mlp, "down_proj", hidden)},
                          .columns = spec->inner,
                          .parallel_style = ROW_PARALLEL,
                          .init_std = residual};

    PlainBlock block = {.heads = spec->heads, .activation = spec->activation, .dropout = spec->dropout};
    block.attention_norm = family_add_layer_norm(model, PART(attention_norm, "", hidden), spec->norm_epsilon);
    block.qkv = family_add_projection(model, qkv, spec->biases_qkv);
    block.output = family_add_projection(model, output, true);
    block.mlp_norm = family_add_layer_norm(model, PART(mlp_norm, "", hidden), spec->norm_epsilon);
    block.up = family_add_projection(model, up, true);
    block.down = family_add_projection(model, down, true);
#undef PART
    return block;
}
