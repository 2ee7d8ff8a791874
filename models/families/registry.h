/* From a Hugging Face config to a model. A family has a source file here, a reader for its config in configs/, a schema
 * in schemas/ and a row of this table. Related families may share a reader or a schema. */
#pragma once

#include "models/nn/model.h"

/* A row has the config's model_type, transformers' class, the function that builds the model, and its schema:
 * schemas/NAME.yaml is NAME_schema. */
#define FAMILY_LIST(X)                                                        \
    X("llama", "LlamaForCausalLM", llama_build, llama_schema)                 \
    X("mistral", "MistralForCausalLM", mistral_build, llama_schema)           \
    X("qwen2", "Qwen2ForCausalLM", qwen2_build, llama_schema)                 \
    X("qwen3", "Qwen3ForCausalLM", qwen3_build, llama_schema)                 \
    X("mixtral", "MixtralForCausalLM", mixtral_build, mixtral_schema)         \
    X("minimax_m2", "MiniMaxM2ForCausalLM", minimax_m2_build, mixtral_schema) \
    X("gpt2", "GPT2LMHeadModel", gpt2_build, gpt2_schema)                     \
    X("t5", "T5ForConditionalGeneration", t5_build, t5_schema)                \
    X("vit", "ViTForImageClassification", vit_build, vit_schema)              \
    X("llava", "LlavaForConditionalGeneration", llava_build, llava_schema)

/* Reads and records the config, adds the units and their parameters, and sets at least the model's `leaves`,
 * `vocab_size`, `hidden_size` and `context_length`. */
typedef bool FamilyBuild(Model *model, const Node *config, Error *error);

#define FAMILY_DECLARE(model_type, architecture, build, schema) FamilyBuild build;
FAMILY_LIST(FAMILY_DECLARE)

MUST_CHECK bool model_from_config(Pool *pool, const Node *config, Model *model, Error *error);
