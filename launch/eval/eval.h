/* The two things that minx-eval does. */
#pragma once

#include "launch/common/inference/inference.h"

typedef struct {
    InferenceSettings inference;
    const char *text, *inputs, *save;
    StringList overrides;
    int64_t length;
    double tolerance;
} EvalSettings;

/* The loss and the perplexity of a file that a recipe could train on. */
MUST_CHECK bool eval_perplexity(const Session *session, const EvalSettings *settings, Error *error);

/* The logits for stored ids, to be saved or compared. */
MUST_CHECK bool eval_logits(const Session *session, const EvalSettings *settings, Error *error);
