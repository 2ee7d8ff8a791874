/* A file of inputs, read and checked against the model. */
#pragma once

#include "launch/eval/eval.h"

typedef struct {
    const EvalSettings *settings;
    Inference inference;
    StoredTensor shape; /* of the logits */
    const StoredTensor *expected;
    int64_t length;
    Tokens ids;
    Tokens prompts;   /* for an encoder, as many rows as the ids have */
    Exhibits *images; /* of each row, for a model that reads them */
    float *logits;
} Probe;

/* For a probe that has its settings and an open model. */
MUST_CHECK bool probe_read(Probe *probe, Error *error);

static inline int64_t probe_prompt_length(const Probe *probe)
{
    return probe->prompts.count / (probe->ids.count / probe->length);
}
