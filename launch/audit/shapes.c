#include "launch/audit/shapes.h"

const ModelShape gpt2_shape = {"GPT-2 124M",    .hidden = 768,        .heads = 12,        .kv_heads = 12,
                               .head_size = 64, .intermediate = 3072, .vocabulary = 50257};
const ModelShape llama_1b_shape = {"Llama 1B",      .hidden = 2048,       .heads = 32,          .kv_heads = 8,
                                   .head_size = 64, .intermediate = 8192, .vocabulary = 128256, .gated = true};
const ModelShape llama_8b_shape = {"Llama 8B",       .hidden = 4096,        .heads = 32,          .kv_heads = 8,
                                   .head_size = 128, .intermediate = 14336, .vocabulary = 128256, .gated = true};
const ModelShape llama_8b_tensor_8_shape = {"Llama 8B tensor 8", .hidden = 4096,   .heads = 4,
                                            .kv_heads = 1,       .head_size = 128, .intermediate = 1792,
                                            .vocabulary = 16032, .gated = true};
const ModelShape llama_70b_tensor_8_shape = {"Llama 70B tensor 8", .hidden = 8192,   .heads = 8,
                                             .kv_heads = 1,        .head_size = 128, .intermediate = 3584,
                                             .vocabulary = 16032,  .gated = true};
const ModelShape moe_shape = {"Qwen3 30B-A3B",  .hidden = 2048,        .heads = 32,          .kv_heads = 4,
                              .head_size = 128, .intermediate = 768,   .vocabulary = 151936, .gated = true,
                              .experts = 128,   .experts_per_token = 8};
const ModelShape tiny_shape = {"tiny",          .hidden = 48,       .heads = 2,       .kv_heads = 1,
                               .head_size = 32, .intermediate = 40, .vocabulary = 67, .gated = true};
const ModelShape tiny_moe_shape = {"tiny MoE",      .hidden = 48,          .heads = 2,       .kv_heads = 1,
                                   .head_size = 32, .intermediate = 40,    .vocabulary = 67, .gated = true,
                                   .experts = 4,    .experts_per_token = 2};

const char *const matrix_names[] = {"qkv", "out", "up", "down", "head"};

MatrixShape matrix_shape(const ModelShape *model, Matrix matrix)
{
    const MatrixShape shapes[] = {
        [MATRIX_QKV] = {(model->heads + 2 * model->kv_heads) * model->head_size, model->hidden},
        [MATRIX_OUT] = {model->hidden, model->heads * model->head_size},
        [MATRIX_UP] = {(1 + model->gated) * model->intermediate, model->hidden},
        [MATRIX_DOWN] = {model->hidden, model->intermediate},
        [MATRIX_HEAD] = {model->vocabulary, model->hidden},
    };
    return shapes[matrix];
}
