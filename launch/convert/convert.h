/* Converts a model a few rows at a time. The output gets its name only once it is whole. */
#pragma once

#include "launch/common/program.h"
#include "models/weights/companions.h"

typedef enum { TO_HF, TO_TORCH, TO_CHECKPOINT, TO_CONTAINER } Target;

/* The floating ones are one more than their StoredType. */
enum { ASKED_AUTO, ASKED_F32, ASKED_BF16, ASKED_F16, ASKED_INT8, ASKED_FP8 };

typedef struct {
    const char *model, *out, *config, *to;
    int dtype; /* that was asked for; auto keeps each tensor's */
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
    int threads;
    int64_t done, total; /* parameters */
} Conversion;

MUST_CHECK bool convert(const Session *session, const void *untyped, Error *error);

/* Every value of a tensor passes here on its way out. It must be finite, and counts as progress. */
MUST_CHECK bool conversion_accept(Conversion *conversion, const char *name, const float *values, int64_t count,
                                  Error *error);

/* Each creates `path`. */
MUST_CHECK bool export_write(Conversion *conversion, const char *path, bool weights_alone, Error *error);
MUST_CHECK bool checkpoint_write(Conversion *conversion, const char *path, Error *error);
MUST_CHECK bool container_convert(Conversion *conversion, const char *path, Error *error);

/* What an export has beside its weights, the config last, and the names and types of its tensors. */
Assets export_assets(const Conversion *conversion);
json_t *export_types(const Conversion *conversion);
