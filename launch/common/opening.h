/* Opens what a user names as MODEL, with all that travels beside its weights. */
#pragma once

#include "launch/common/program.h"
#include "models/weights/companions.h"

typedef struct {
    const char *name;
    const char *config;   /* in place of its own, or NULL */
    bool wants_tokenizer; /* one that cannot be used is then an error */
} Opening;

/* On this rank alone. It reads no weights. */
MUST_CHECK bool model_open(const Session *session, Opening opening, ModelSource *source, Model *model,
                           Companions *companions, Error *error);
