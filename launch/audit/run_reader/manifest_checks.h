/* Checks that a full checkpoint's config and assets are those that the rest of its manifest describes. */
#pragma once

#include "launch/audit/run_reader/config_diff.h"

/* Compares the checkpoint's config with the one that its recipe, given as `job`, has for that step. It fails if the
 * config describes no model. */
MUST_CHECK bool run_checkpoint_diff_config(Pool *pool, const RunCheckpoint *checkpoint, const TrainJob *job,
                                           ConfigDiff *differences, Error *error);

/* Opens the checkpoint as inference would, with its assets. It reads no tensor. */
MUST_CHECK bool run_checkpoint_open_model(Pool *pool, const RunCheckpoint *checkpoint, ModelSource *source,
                                          ModelAssets *assets, Error *error);

/* Checks that the asset files define the manifest's tokenizer and chat template. A tokenizer is slow to open, so
 * `*passed` remembers the digests that passed last. It starts as NULL, and the caller releases it. */
MUST_CHECK bool run_checkpoint_check_assets(const RunCheckpoint *checkpoint, json_t **passed, Error *error);
