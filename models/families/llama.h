/* The building blocks of Llama and its relatives. Each `add` function gives its parameters to the model's newest unit.
 */
#pragma once

#include "models/families/blocks/parameters.h"
#include "models/families/configs/llama_config.h"
#include "models/families/registry.h"

/* llama.c */

typedef struct {
    AttentionConfig config;
    Linear qkv;    /* [(heads + 2 * kv_heads) * head_dim, hidden], column-parallel */
    Linear output; /* [hidden, heads * head_dim], row-parallel */
} LlamaAttention;

typedef struct {
    Linear gate_up; /* [2 * intermediate, hidden], column-parallel */
    Linear down;    /* [hidden, intermediate], row-parallel */
} LlamaMlp;

Tensor llama_attention(Pass *pass, const LlamaAttention *attention, Tensor x);
Tensor llama_mlp(Pass *pass, const LlamaMlp *mlp, Tensor x);

/* Returns "model.layers.INDEX.MODULE". */
const char *llama_module_name(Model *model, int index, const char *module);

/* Describes a decoder layer that hands on [tokens, hidden], for the caller to add. */
Unit llama_layer_unit(const LlamaConfig *config, UnitForward *forward, const void *layer);

Norm llama_add_norm(Model *model, const LlamaConfig *config, int index, const char *module);
Linear llama_add_qkv(Model *model, const LlamaConfig *config, int index);
Linear llama_add_attention_output(Model *model, const LlamaConfig *config, int index);
LlamaAttention llama_add_attention(Model *model, const LlamaConfig *config, int index);
LlamaMlp llama_add_mlp(Model *model, const LlamaConfig *config, int index);

/* Adds the unit of the layer with this index, and its parameters. */
typedef void LayerAdd(Model *model, const LlamaConfig *config, int index);
LayerAdd llama_add_layer;

/* Adds the embedding, every layer and the head. Whatever a unit before them hands on is spliced into the embeddings. */
void llama_add_decoder(Model *model, const LlamaConfig *config, LayerAdd *add_layer);

/* Reads a family's config, and records it in the model. */
typedef bool LlamaConfigRead(Model *model, const Node *node, LlamaConfig *config, Error *error);

/* Builds a relative of Llama from the two things in which it may differ: its config and its layer. */
MUST_CHECK bool llama_build_with(Model *model, const Node *node, LlamaConfigRead *read, LayerAdd *add_layer,
                                 Error *error);

/* qwen3.c */

typedef struct {
    LlamaAttention attention;
    QkNorm norm;
} QkNormAttention;

Tensor qk_norm_attention(Pass *pass, const QkNormAttention *block, Tensor x);

/* Adds the norm of Q or of K, which has so many heads. */
typedef Norm HeadNormAdd(Model *model, const LlamaConfig *config, const char *name, int64_t heads);
QkNormAttention qk_norm_attention_add(Model *model, const LlamaConfig *config, int index, HeadNormAdd *add_norm);

LayerAdd qwen3_add_layer;

/* mixtral.c */

/* Describes a MoE layer, which also hands on the expert counts for the load-balancing loss. */
Unit mixtral_layer_unit(const LlamaConfig *config, int index, UnitForward *forward, const void *layer);

MoeLayer mixtral_add_moe(Model *model, const LlamaConfig *config, int index);

/* The second half of such a layer: h + moe(norm(h)). `in` is the layer's input. */
HiddenStates mixtral_moe_residual(Pass *pass, const MoeLayer *moe, NormedSum h, HiddenStates in);

/* LLaVA takes any of these as its language model. */
LlamaConfigRead llama_config_read, mistral_config_read, qwen2_config_read, qwen3_config_read;
