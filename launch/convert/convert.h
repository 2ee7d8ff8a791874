/* Converts a model a few rows at a time. The output gets its name only once it is whole. */
#pragma once

#include "launch/common/program.h"
#include "models/weights/assets/model_assets.h"

typedef enum { TO_HF, TO_TORCH, TO_CHECKPOINT, TO_CONTAINER } ConvertTarget;

/* The floating ones are one more than their StoredType. */
enum { CONVERT_AUTO, CONVERT_F32, CONVERT_BF16, CONVERT_F16, CONVERT_INT8, CONVERT_FP8 };

typedef struct {
    const char *model, *out, *config, *to;
    int dtype; /* that was asked for; auto keeps each tensor's */
    int64_t shard_bytes;
} ConvertSettings;

typedef struct {
    Pool *pool;
    const ConvertSettings *settings;
    ConvertTarget target;
    ModelSource source;
    Model model;
    ModelAssets assets;
    json_t *stored_types; /* by the names that the tensors had in transformers' files, if they came from there */
    Log *log;
    int threads;
    int64_t done, total; /* parameters */
} Conversion;

MUST_CHECK bool convert_run(const Session *session, const void *untyped, Error *error);

/* Every value of a tensor passes here on its way out. It must be finite, and counts as progress. */
MUST_CHECK bool conversion_check_values(Conversion *conversion, const char *name, const float *values, int64_t count,
                                        Error *error);

/* Each creates `path`. */
MUST_CHECK bool convert_to_hf(Conversion *conversion, const char *path, bool weights_alone, Error *error);
MUST_CHECK bool convert_to_checkpoint(Conversion *conversion, const char *path, Error *error);
MUST_CHECK bool convert_to_container(Conversion *conversion, const char *path, Error *error);

/* What an export has beside its weights, the config last, and the names and types of its tensors. */
CheckpointAssets hf_export_files(const Conversion *conversion);
json_t *hf_export_stored_types(const Conversion *conversion);
