/* Pairs and prompts as a step holds them, with the byte tokenizer. */
#pragma once

#include "tests/data/support/datasets.h"

#define DPO "objective: dpo"
#define GRPO "objective: {name: grpo, max_tokens: 4, reward: {command: [score]}}"
#define GRPO_MATCH(match) "objective: {name: grpo, max_tokens: 4, reward: {match: " match "}}"

/* A stage with these keys, which give at least its length and its batch's shape. */
#define STAGE(keys) "{learning_rate: 1, " keys "}"

/* Writes a file in which ` stands for a quotation mark. */
void records_put(const char *path, const char *records);

RecordBatch records_at(const BatchSampler *sampler, int64_t step);

/* Returns "PROMPT«CHOSEN»«REJECTED»" with | for the end token, or "PROMPT RECORD" with ` for a quotation mark. */
const char *record_text(const RecordBatch *batch, int64_t index);
