/* The options of minx-eval, and its two modes. */
#pragma once

#include "launch/common/inference/inference.h"

typedef struct {
    InferenceSettings inference;
    const char *text, *inputs, *save;
    StringList overrides; /* of --set */
    int64_t length;
    double tolerance;
} EvalSettings;

/* --text: prints the loss and the perplexity on a file that a recipe could train on. */
MUST_CHECK bool eval_perplexity(const Session *session, const EvalSettings *settings, Error *error);

/* --inputs: computes the logits for a file's token ids, and saves them or compares them with the file's own. */
MUST_CHECK bool eval_logits(const Session *session, const EvalSettings *settings, Error *error);
