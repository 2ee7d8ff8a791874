/* Converts a model a few rows at a time. The output gets its name only once it is whole. */
#pragma once

#include "launch/common/program.h"
#include "models/weights/companions.h"

typedef enum { TO_HF, TO_TORCH, TO_CHECKPOINT } Target;

typedef struct {
    const char *model, *out, *config, *to;
    int dtype; /* one more than a StoredType, or 0 to keep each tensor's */
    int64_t shard_bytes;
} ConvertSettings;

typedef struct {
    Pool *pool;
    const ConvertSettings *settings;
    Target target;
    ModelSource source;
    Model model;
    Companions companions;
    json_t *stored_types; /* by the names that the tensors had in transformers' files, if they came from there */
    Log *log;
    int64_t done; /* parameters */
} Conversion;

MUST_CHECK bool convert(const Session *session, const void *untyped, Error *error);

void conversion_advance(Conversion *conversion, int64_t parameters);

/* Each creates `path`. */
MUST_CHECK bool export_write(Conversion *conversion, const char *path, bool weights_alone, Error *error);
MUST_CHECK bool checkpoint_write(Conversion *conversion, const char *path, Error *error);
