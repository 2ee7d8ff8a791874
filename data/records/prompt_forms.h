/* Reads the records of GRPO and DPO, in TRL's and LLaMA-Factory's forms: a prompt alone, or a prompt with a chosen and
 * a rejected completion. docs/reference/records.md lists the forms. */
#pragma once

#include "data/records/forms.h"

enum { PAIR_SIDES = 2 }; /* chosen, then rejected */

typedef struct {
    Example prompt;               /* as prompt_example_read gives one */
    Text texts[PAIR_SIDES];       /* if the prompt is a string */
    json_t *messages[PAIR_SIDES]; /* if it is a chat; each list starts with the assistant's turn */
} PairExample;

/* Sets the example's `chat`, or if the prompt is a string its `prompt`. The arguments are as for example_read. */
MUST_CHECK bool prompt_example_read(Pool *pool, FormSettings settings, json_t *record, Example *example, Error *error);

MUST_CHECK bool pair_example_read(Pool *pool, FormSettings settings, json_t *record, PairExample *pair, Error *error);
