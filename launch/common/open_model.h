/* Opens what a user names as MODEL, with all that travels beside its weights. */
#pragma once

#include "launch/common/program.h"
#include "models/weights/assets/model_assets.h"

typedef struct {
    const char *name;
    const char *config;   /* in place of its own, or NULL */
    bool needs_tokenizer; /* one that cannot be used is then an error */
} OpenModelOptions;

/* On this rank alone. It reads no weights. */
MUST_CHECK bool model_open(const Session *session, OpenModelOptions opening, ModelSource *source, Model *model,
                           ModelAssets *companions, Error *error);
