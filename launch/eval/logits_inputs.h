/* The file of --inputs: tensors with the names that transformers' models take, checked against this model. */
#pragma once

#include "launch/eval/eval.h"

typedef struct {
    int64_t sequences, length;
    Tokens ids; /* [sequences, length]; a classifier has one placeholder token for each image */

    int64_t encoder_length; /* 0 unless the model's encoder reads ids */
    Tokens encoder_ids;     /* [sequences, encoder_length] */
    EncoderInputs *images;  /* [sequences], or NULL for a model that reads none */

    StoredTensor logits_spec;            /* the name, dtype and shape that the logits have */
    const StoredTensor *expected_logits; /* the file's own, or NULL */
} LogitsInputs;

MUST_CHECK bool logits_inputs_read(const Inference *inference, const char *path, LogitsInputs *inputs, Error *error);
