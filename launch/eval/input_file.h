/* A file of inputs, read and checked against the model. */
#pragma once

#include "launch/eval/eval.h"

typedef struct {
    const EvalSettings *settings;
    Inference inference;
    StoredTensor logits_spec; /* of the logits */
    const StoredTensor *expected_logits;
    int64_t length;
    Tokens ids;
    Tokens encoder_ids;    /* for an encoder, as many rows as the ids have */
    EncoderInputs *images; /* of each row, for a model that reads them */
    float *logits;
} InputFile;

/* For a probe that has its settings and an open model. */
MUST_CHECK bool input_file_read(InputFile *probe, Error *error);

static inline int64_t input_file_encoder_length(const InputFile *probe)
{
    return probe->encoder_ids.count / (probe->ids.count / probe->length);
}
