/* Which modules LoRA adapts. Names are transformers', and match as they do in PEFT. */
#pragma once

#include "models/nn/lora.h"

/* Adds adapters to the modules that the config selects, and freezes the rest. The config's nodes must outlive the
 * model. */
MUST_CHECK bool model_add_lora(Model *model, const LoraConfig *config, Error *error);
