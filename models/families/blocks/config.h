/* What a family's source file is written with, besides the ops. */
#pragma once

#include "core/config/fields.h"
#include "models/families/registry.h"
#include "models/nn/ops.h"

/* Reads a config into `settings`. Keys that no model computes with are kept as they are. Any other unknown key is
 * refused in a recipe, where it is a mistake, and dropped from a config.json, where it is common. */
MUST_CHECK bool family_read_config(Model *model, const Node *config, const Field *fields, void *settings, Error *error);

/* A key that only some variants have, each of which is a bit. */
typedef struct {
    int variants;
    Field field;
} VariantField;

const Field *family_select_fields(Pool *pool, const VariantField *all, int count, int variant);

/* Refuses an `alias` that would overrule the `value` of `key` in transformers. */
MUST_CHECK bool family_check_alias(const Node *config, const char *alias, const char *key, int64_t value, Error *error);

/* Records the settings once the defaults that depend on other keys are filled in. It takes the reference to `more`, an
 * object of those that the fields cannot write. */
void family_record_config(Model *model, const Field *fields, const void *settings, json_t *more);

/* A matrix of parts named "NAME.weight", and if it is biased, the vector of their "NAME.bias". */
Linear family_add_projection(Model *model, ParameterSpec matrix, bool biased);

/* With the vectors "NAME.weight" and "NAME.bias". */
Norm family_add_layer_norm(Model *model, ParameterPart part, double epsilon);

/* The choices of a field that names an activation as transformers does, and what each stands for. */
extern const char *const family_activations[];
Activation family_activation(int choice);

/* Refuses heads that the kernels or the leaves cannot take. */
MUST_CHECK bool family_check_heads(const Node *config, AttentionConfig heads, int64_t narrowest_cut, Error *error);
