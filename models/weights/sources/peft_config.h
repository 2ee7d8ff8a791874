/* PEFT's adapter_config.json. Each of its keys is obeyed, is known to change nothing, or is refused. */
#pragma once

#include "models/nn/lora.h"

typedef struct {
    LoraConfig lora;
    const char *base, *base_revision; /* each may be NULL */
} PeftConfig;

MUST_CHECK bool peft_config_read(Pool *pool, const Node *root, PeftConfig *config, Error *error);

/* Returns PEFT's name for one of the keys of lora_fields. */
const char *peft_config_key(const char *lora_key);
