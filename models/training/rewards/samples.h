/* GRPO's samples, with their rewards, and the lines of samples.jsonl that record them. */
#pragma once

#include "core/buffer.h"
#include "core/log.h"
#include "data/tokenizers/tokenizer.h"
#include "optim/objective.h"

typedef struct {
    json_t *record; /* the prompt's */
    Tokens prompt, completion;
    const float *logprobs; /* [completion]: the engine's; NULL if the completion was taken from a log */
    bool is_truncated;     /* it reached max_tokens without an EOS token */
    Text text;             /* samples_decode sets it: the completion in UTF-8, without special tokens */
} Sample;

typedef enum { SAMPLES_TRAIN, SAMPLES_VALIDATION, SAMPLE_SPLITS } SampleSplit;

/* The samples of one step, or some of the validation after it. A prompt's samples lie together. */
typedef struct {
    const Objective *objective;
    int64_t step;
    SampleSplit split;
    int64_t first; /* the index of the first of them; a validation has several batches */
    int64_t count;
    Sample *items;
    double *rewards; /* [count] */
} Samples;

/* What the train engine asks of its caller. So only the trainer can run a reward command, and a replay cannot. */
typedef struct {
    /* Collective. Sets the rewards of a stage that has a command, on rank 0 at least. */
    bool (*score)(void *context, Samples *samples, Error *error);
    /* If it is set and returns true on every rank, it has set the completions, and they are not drawn. */
    bool (*recall)(void *context, Samples *samples);
    void *context;
} SampleHooks;

void samples_decode(Pool *pool, const Tokenizer *tokenizer, Samples *samples);

/* Sets each reward to 1 if the completion matches its record's answer, and otherwise to 0. */
MUST_CHECK bool samples_match_answers(Log *log, Samples *samples, Error *error);

/* Returns the lines that a reward command reads. */
Text samples_command_lines(Pool *pool, const Samples *samples);

/* Appends their lines of samples.jsonl. */
void samples_append_log_lines(const Samples *samples, Buffer *lines);

/* Where a line of samples.jsonl belongs. */
typedef struct {
    int64_t step; /* 0 if the line is damaged */
    SampleSplit split;
} SampleLineKey;

/* Reads it from the line's first bytes, so that a long log is quick to search. It ends with a line feed. */
SampleLineKey sample_line_key(Text line);
