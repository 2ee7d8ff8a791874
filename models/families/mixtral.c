/* Mixtral (Jiang and others): Mistral with a sparse mixture of experts (MoE) in place of each MLP. */
#include "models/families/llama.h"

typedef struct {
    Norm attention_norm;
    LlamaAttention attention;
    Norm moe_norm;
    MoeLayer moe;
} MixtralLayer;

HiddenStates mixtral_moe_residual(Pass *pass, const MoeLayer *moe, NormedSum h, HiddenStates in)
{
    /* With a load-balancing loss, the expert counts travel from layer to layer beside the residual stream. */
    Tensor expert_counts = in.count > 1 ? in.tensors[1] : (Tensor){0}; /* [sequences, experts] */
    MoeOutput mixed = nn_moe(pass, moe, h.normed, expert_counts);
    HiddenStates out = hidden_states_of(nn_add(pass, h.sum, mixed.out));
    if (mixed.expert_counts.data)
        out.tensors[out.count++] = mixed.expert_counts;
    return out;
}

/* h = x + attention(norm(x)); out = h + moe(norm(h)) */
static HiddenStates layer_forward(Pass *pass, const void *self, HiddenStates in)
{
    const MixtralLayer *layer = self;
    Tensor x = in.tensors[0]; /* [tokens, hidden] */
    Tensor attended = llama_attention(pass, &layer->attention, nn_norm(pass, x, &layer->attention_norm));
    NormedSum h = nn_add_norm(pass, x, attended, &layer->moe_norm);
    return mixtral_moe_residual(pass, &layer->moe, h, in);
}

static MoeLayer moe_of_layer(const LlamaConfig *config, int index)
{
    MoeLayer moe = config->moe;
    moe.is_last_layer = index == config->layer_count - 1;
    return moe;
}

/* [experts * rows, columns], stacked as transformers holds the experts in memory. */
static Parameter stack_add(Model *model, const LlamaConfig *config, const char *name, int64_t rows, int64_t columns)
{
    return model_add_parameter(model, (ParameterSpec){
                                          .parts = {{name, config->moe.expert_count * rows}},
                                          .columns = columns,
                                          .parallel_style = COLUMN_PARALLEL,
                                          .init_std = (float)config->init_std,
                                          .experts = config->moe.expert_count,
                                      });
}

MoeLayer mixtral_add_moe(Model *model, const LlamaConfig *config, int index)
{
    MoeLayer moe = moe_of_layer(config, index);
    int64_t hidden = config->hidden_size;
    int64_t intermediate = config->intermediate_size;
    ParameterSpec router = {
        .parts = {{llama_module_name(model, index, "mlp.gate.weight"), moe.expert_count}},
        .columns = hidden,
        .init_std = (float)config->init_std,
    };
    ParameterSpec correction_bias = {
        .parts = {{llama_module_name(model, index, "mlp.e_score_correction_bias"), moe.expert_count}},
        .frozen = true,
        .keep_f32 = true,
    };
    const char *gate_up_name = llama_module_name(model, index, "mlp.experts.gate_up_proj");
    const char *down_name = llama_module_name(model, index, "mlp.experts.down_proj");

    moe.router = model_add_parameter(model, router);
    if (moe.has_correction_bias)
        moe.correction_bias = model_add_parameter(model, correction_bias);
    moe.gate_up = stack_add(model, config, gate_up_name, 2 * intermediate, hidden);
    moe.down = stack_add(model, config, down_name, hidden, intermediate);
    return moe;
}

Unit mixtral_layer_unit(const LlamaConfig *config, int index, UnitForward *forward, const void *layer)
{
    Unit unit = llama_layer_unit(config, forward, layer);
    MoeLayer moe = moe_of_layer(config, index);
    if (moe_outputs_expert_counts(&moe))
        unit.outputs[1] = (UnitOutput){OUTPUT_EXPERT_COUNTS, moe.expert_count};
    return unit;
}

static void mixtral_add_layer(Model *model, const LlamaConfig *config, int index)
{
    MixtralLayer *layer = POOL_NEW(model->pool, MixtralLayer, 1);
    model_add_unit(model, mixtral_layer_unit(config, index, layer_forward, layer));
    layer->attention_norm = llama_add_norm(model, config, index, "input_layernorm");
    layer->attention = llama_add_attention(model, config, index);
    layer->moe_norm = llama_add_norm(model, config, index, "post_attention_layernorm");
    layer->moe = mixtral_add_moe(model, config, index);
}

static bool mixtral_config_read(Model *model, const Node *node, LlamaConfig *config, Error *error)
{
    *config = llama_config_defaults();
    config->context_length = 131072;
    config->default_kv_heads = 8;
    config->norm_eps = 1e-5;
    config->rope.theta = 1e6;
    config->moe = (MoeLayer){.expert_count = 8, .top_k = 2, .scoring = SCORING_SOFTMAX};
    const Field *fields = config_fields_join(model->pool, sliding_window_fields, moe_fields);
    return llama_config_parse(model, node, fields, config, error);
}

bool mixtral_build(Model *model, const Node *node, Error *error)
{
    return llama_build_with(model, node, mixtral_config_read, mixtral_add_layer, error);
}
