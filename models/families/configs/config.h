/* What every family needs to read its Hugging Face config. */
#pragma once

#include "core/config/fields.h"
#include "models/nn/ops.h"

/* Reads a config into `target`. Keys that only describe a model, such as `architectures`, are kept as they are. Any
 * other unknown key is refused in a recipe, where it is a mistake, and dropped from a config.json, where it is common.
 */
MUST_CHECK bool config_read(Model *model, const Node *node, const Field *fields, void *target, Error *error);

/* Sets the model's `config` and `settings`, once every default is filled in. `more` is a JSON object of the keys that
 * the fields cannot write, and this takes the reference to it. */
void config_record(Model *model, const Field *fields, const void *source, json_t *more);

/* Returns a table with the rows of both. */
const Field *config_fields_join(Pool *pool, const Field *first, const Field *second);

/* Refuses an `alias` that differs from `value`, since in transformers it would overrule `key`. */
MUST_CHECK bool config_check_alias(const Node *node, const char *alias, const char *key, int64_t value, Error *error);

/* Refuses heads that the kernels cannot take, and more KV heads than tensor parallelism could divide the model by.
 * `min_partitioned_size` is the shortest other axis that it partitions. */
MUST_CHECK bool config_check_heads(const Node *node, AttentionConfig attention, int64_t min_partitioned_size,
                                   Error *error);

/* transformers' names for activation functions, as the choices of a field, and the function that each stands for. */
extern const char *const activation_names[];
Activation activation_from_choice(int choice);
