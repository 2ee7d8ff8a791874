/* A LoRA config's trainable_token_indices. As in PEFT it is a list of ids for the embedding, and so for a head that is
 * tied to it, or a map from the tables' modules to such lists. */
#pragma once

#include "models/families/schemas/schema.h"
#include "models/nn/lora.h"

/* Finds the tables and their ids. `schema` is the model's, and `is_saved` marks the parameters of modules_to_save. */
MUST_CHECK bool lora_tokens_select(const Model *model, const Schema *schema, const LoraConfig *config,
                                   const bool *is_saved, TrainableTokensList *tokens, Error *error);

/* Returns the highest id that the config names, plus one. It passes over anything invalid. */
int64_t lora_tokens_id_end(const LoraConfig *config);

/* Returns, as a new object, the indices of a model with an adapter, after `ids` have joined those of each table that is
 * in the base. It is a map, which may be empty. */
json_t *lora_tokens_write(const Model *model, Tokens ids);
