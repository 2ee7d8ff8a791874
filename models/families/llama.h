/* Llama's decoder, for a family that builds on it. */
#pragma once

#include "models/families/llama_config.h"

/* From the embedding to the head. What a unit before them hands on is spliced into the embeddings. */
MUST_CHECK bool llama_add_units(Model *model, const LlamaConfig *config, Error *error);
