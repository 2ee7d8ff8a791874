#include "launch/audit/common/model_shapes.h"

const ModelShape gpt2_shape = {.name = "GPT-2 124M",
                               .hidden_size = 768,
                               .heads = 12,
                               .kv_heads = 12,
                               .head_dim = 64,
                               .intermediate_size = 3072,
                               .vocab_size = 50257};
const ModelShape llama_1b_shape = {.name = "Llama 1B",
                                   .hidden_size = 2048,
                                   .heads = 32,
                                   .kv_heads = 8,
                                   .head_dim = 64,
                                   .intermediate_size = 8192,
                                   .vocab_size = 128256,
                                   .gated = true};
const ModelShape llama_8b_shape = {.name = "Llama 8B",
                                   .hidden_size = 4096,
                                   .heads = 32,
                                   .kv_heads = 8,
                                   .head_dim = 128,
                                   .intermediate_size = 14336,
                                   .vocab_size = 128256,
                                   .gated = true};
const ModelShape llama_8b_tensor_8_shape = {.name = "Llama 8B tensor 8",
                                            .hidden_size = 4096,
                                            .heads = 4,
                                            .kv_heads = 1,
                                            .head_dim = 128,
                                            .intermediate_size = 1792,
                                            .vocab_size = 16032,
                                            .gated = true};
const ModelShape llama_70b_tensor_8_shape = {.name = "Llama 70B tensor 8",
                                             .hidden_size = 8192,
                                             .heads = 8,
                                             .kv_heads = 1,
                                             .head_dim = 128,
                                             .intermediate_size = 3584,
                                             .vocab_size = 16032,
                                             .gated = true};
const ModelShape moe_shape = {.name = "Qwen3 30B-A3B",
                              .hidden_size = 2048,
                              .heads = 32,
                              .kv_heads = 4,
                              .head_dim = 128,
                              .intermediate_size = 768,
                              .vocab_size = 151936,
                              .gated = true,
                              .experts = 128,
                              .top_k = 8};
const ModelShape tiny_shape = {.name = "tiny",
                               .hidden_size = 48,
                               .heads = 2,
                               .kv_heads = 1,
                               .head_dim = 32,
                               .intermediate_size = 40,
                               .vocab_size = 67,
                               .gated = true};
const ModelShape tiny_moe_shape = {.name = "tiny MoE",
                                   .hidden_size = 48,
                                   .heads = 2,
                                   .kv_heads = 1,
                                   .head_dim = 32,
                                   .intermediate_size = 40,
                                   .vocab_size = 67,
                                   .gated = true,
                                   .experts = 4,
                                   .top_k = 2};

const char *const matrix_names[] = {"qkv", "out", "up", "down", "head"};

MatrixShape matrix_shape(const ModelShape *model, Matrix matrix)
{
    const MatrixShape shapes[] = {
        [MATRIX_QKV] = {(model->heads + 2 * model->kv_heads) * model->head_dim, model->hidden_size},
        [MATRIX_OUT] = {model->hidden_size, model->heads * model->head_dim},
        [MATRIX_UP] = {(model->gated ? 2 : 1) * model->intermediate_size, model->hidden_size},
        [MATRIX_DOWN] = {model->hidden_size, model->intermediate_size},
        [MATRIX_HEAD] = {model->vocab_size, model->hidden_size},
    };
    return shapes[matrix];
}
