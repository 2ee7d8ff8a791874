/* From a Hugging Face config to a model. Each family is one source file, one schema and one row of the table in
 * families.c. */
#pragma once

#include "core/fields.h"
#include "models/nn/ops.h"

MUST_CHECK bool model_from_config(Pool *pool, const Node *config, Model *model, Error *error);

/* For families: reads a config into `settings`. Keys that no model computes with are kept as they are. Any other
 * unknown key is refused in a recipe, where it is a mistake, and dropped from a config.json, where it is common. */
MUST_CHECK bool family_read_config(Model *model, const Node *config, const Field *fields, void *settings, Error *error);

/* For families: refuses an `alias` that would overrule the `value` of `key` in transformers. */
MUST_CHECK bool family_check_alias(const Node *config, const char *alias, const char *key, int64_t value, Error *error);

/* For families: records the settings once the defaults that depend on other keys are filled in. It takes the
 * reference to `more`, an object of those that the fields cannot write. */
void family_record_config(Model *model, const Field *fields, const void *settings, json_t *more);

/* For families: a matrix of parts named "NAME.weight", and if it is biased, the vector of their "NAME.bias". */
Projection family_add_projection(Model *model, ParameterSpec matrix, bool biased);

/* For families: the choices of a field that names an activation as transformers does, and what each stands for. */
extern const char *const family_activations[];
Activation family_activation(int choice);

/* For families: refuses heads that the kernels or the leaves cannot take. */
MUST_CHECK bool family_check_heads(const Node *config, Heads heads, int64_t narrowest_cut, Error *error);

/* `variant` is the row's own, for a source file that serves several. */
typedef bool FamilyBuild(Model *model, const Node *config, int variant, Error *error);
FamilyBuild llama_build, gpt2_build, t5_build, vit_build, llava_build;

enum { LLAMA = 1, MISTRAL = 2, QWEN2 = 4, QWEN3 = 8, MIXTRAL = 16, MINIMAX = 32 };
