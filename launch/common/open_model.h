/* Opens what a user names as MODEL: its config, its tokenizer and its image processor. */
#pragma once

#include "launch/common/program.h"
#include "models/weights/assets/model_assets.h"

/* A row of an option table, for a `const char *` in a struct. */
#define BASE_OPTION(Settings, member)                                                                     \
    {                                                                                                     \
        FIELD("--base", FIELD_STRING, offsetof(Settings, member)),                                        \
            .metavar = "MODEL", .help = "for an adapter: its base, if that is not where the adapter says" \
    }

typedef struct {
    const char *name;
    const char *base;     /* the value of --base, or NULL */
    const char *config;   /* a path to use in place of the model's own config, or NULL */
    bool needs_tokenizer; /* a tokenizer that cannot be used is then an error */
} OpenModelOptions;

/* It is not collective, and reads no weights. */
MUST_CHECK bool model_open(const Session *session, OpenModelOptions options, ModelSource *source, Model *model,
                           ModelAssets *assets, Error *error);
