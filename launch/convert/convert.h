/* minx-convert reads a model a few rows at a time, and writes it in another format. The output gets its name only once
 * it is complete. */
#pragma once

#include "core/io/permissions.h"
#include "launch/common/program.h"
#include "models/weights/assets/model_assets.h"

typedef enum { TO_HF, TO_TORCH, TO_CHECKPOINT, TO_CONTAINER, TO_PEFT } ConvertTarget;

/* The values of --dtype. */
enum { CONVERT_AUTO, CONVERT_F32, CONVERT_BF16, CONVERT_F16, CONVERT_INT8, CONVERT_FP8 };

/* Returns f32, bf16 or f16 for that value of --dtype. Any other value gives none of the three. */
static inline StoredType convert_stored_type(int dtype)
{
    return (StoredType)(dtype - CONVERT_F32);
}

typedef struct {
    const char *model, *base, *out, *config, *to;
    int dtype; /* CONVERT_AUTO keeps each tensor's */
    int64_t shard_bytes;
} ConvertSettings;

typedef struct {
    Pool *pool;
    const ConvertSettings *settings;
    ConvertTarget target;
    ModelSource source;
    Model model;
    ModelAssets assets;
    json_t *stored_types; /* each tensor's dtype, by its name in transformers' files, if it came from there */
    Log *log;
    int threads;
    Permissions permissions; /* that the output inherits from its sources */
    int tensor_count;
    int64_t done, total; /* counts of parameters, for the progress */
} Conversion;

MUST_CHECK bool convert_run(const Session *session, const void *raw_settings, Error *error);

/* Every value passes here on its way out. This refuses any that is not finite, and shows the progress. */
MUST_CHECK bool conversion_check_values(Conversion *conversion, const char *name, const float *values, int64_t count,
                                        Error *error);

/* Each creates `path`. convert_to_hf writes safetensors or PyTorch files, and with `single_file` only the weights. */
MUST_CHECK bool convert_to_hf(Conversion *conversion, const char *path, bool single_file, Error *error);
MUST_CHECK bool convert_to_checkpoint(Conversion *conversion, const char *path, Error *error);
MUST_CHECK bool convert_to_container(Conversion *conversion, const char *path, Error *error);
MUST_CHECK bool convert_to_peft(Conversion *conversion, const char *path, Error *error);

/* Fails unless PEFT's files can hold the model. */
MUST_CHECK bool peft_export_check(const Conversion *conversion, Error *error);

typedef struct {
    HfTensor *items;
    int count;
} HfTensors;

/* Returns adapter_config.json. `saved` are the tensors of the modules that the adapter holds in full. */
json_t *peft_config_describe(const Conversion *conversion, const ModelSource *base, HfTensors saved);

/* Fills some rows of a tensor, as transformers' files have them. */
MUST_CHECK bool hf_export_rows(Conversion *conversion, const HfTensor *hf, Range rows, float *values, Error *error);

/* Returns the tokenizer's and the other assets' files, as transformers needs them. */
CheckpointAssets hf_export_assets(const Conversion *conversion);

/* Returns the files that an export has beside its weights, with config.json last. */
CheckpointAssets hf_export_files(const Conversion *conversion);

/* Returns an object from the names of an export's tensors to their dtypes. */
json_t *hf_export_stored_types(const Conversion *conversion);
