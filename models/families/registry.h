/* From a Hugging Face config to a model. Each family is one source file, one schema and one row of this table. */
#pragma once

#include "models/nn/model.h"

/* The config's model_type, transformers' class, the function that builds it, a variant for a function that serves
 * several rows, and the schema: NAME.yaml is NAME_schema. */
#define FAMILY_LIST(X)                                                            \
    X("llama", "LlamaForCausalLM", llama_build, LLAMA, llama_schema)              \
    X("mistral", "MistralForCausalLM", llama_build, MISTRAL, llama_schema)        \
    X("qwen2", "Qwen2ForCausalLM", llama_build, QWEN2, llama_schema)              \
    X("qwen3", "Qwen3ForCausalLM", llama_build, QWEN3, llama_schema)              \
    X("mixtral", "MixtralForCausalLM", llama_build, MIXTRAL, mixtral_schema)      \
    X("minimax_m2", "MiniMaxM2ForCausalLM", llama_build, MINIMAX, mixtral_schema) \
    X("gpt2", "GPT2LMHeadModel", gpt2_build, 0, gpt2_schema)                      \
    X("t5", "T5ForConditionalGeneration", t5_build, 0, t5_schema)                 \
    X("vit", "ViTForImageClassification", vit_build, 0, vit_schema)               \
    X("llava", "LlavaForConditionalGeneration", llava_build, 0, llava_schema)

/* Reads and records the config, adds the units and their parameters, and sets at least the model's `leaves`,
 * `vocabulary` and `context_length`. */
typedef bool FamilyBuild(Model *model, const Node *config, int variant, Error *error);

#define FAMILY_DECLARE(model_type, architecture, build, variant, schema) FamilyBuild build;
FAMILY_LIST(FAMILY_DECLARE)

MUST_CHECK bool model_from_config(Pool *pool, const Node *config, Model *model, Error *error);
