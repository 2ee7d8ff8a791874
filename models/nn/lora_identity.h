/* What a model's adapter computes, however its config spells that: a regex and a list of names may select the same
 * modules. */
#pragma once

#include "core/sha256.h"
#include "models/nn/lora.h"

/* Returns the first key of lora_fields whose effect differs between two adapters of one base, or NULL. The last that it
 * compares is "dropout". */
const char *lora_first_difference(const Model *a, const Model *b);

Digest lora_digest(const Model *model);
