/* The model's greedy replies to `eval.prompts`, in the form that metrics.jsonl holds. */
#pragma once

#include "models/training/config/eval_prompts.h"
#include "models/training/rollout/generator.h"

/* It depends on the prompts alone, so that a replay batches them as the run did. */
GeneratorConfig replies_generator_config(const EvalPrompts *prompts);

/* Collective. Gives every rank an array, which the pool owns, with an object for each prompt: `prompt`, `reply`,
 * `tokens` and `finish_reason`. It borrows the workspace as generator_open does, and changes nothing of the state. */
MUST_CHECK bool replies_generate(Pool *pool, TrainState *state, Arena workspace, const ModelAssets *assets,
                                 const EvalPrompts *prompts, json_t **replies, Error *error);

/* Returns the `max_tokens` with which the prompts of such an array give it again. */
int64_t replies_max_tokens(const json_t *replies);

/* Returns a reply's prompt for reading: the string, or the content of the last message. */
const char *reply_prompt_text(Pool *pool, const json_t *reply);
