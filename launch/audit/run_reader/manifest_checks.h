/* Whether a whole checkpoint's config and assets are those that the rest of its manifest describes. */
#pragma once

#include "launch/audit/run_reader/config_diff.h"

/* Between its config and the one that its recipe, as `job`, has for that step. It fails if the config is no model's. */
MUST_CHECK bool run_checkpoint_diff_config(Pool *pool, const RunCheckpoint *saved, const TrainJob *job,
                                           ConfigDiff *differences, Error *error);

/* Opens it as inference would, with its assets. It reads no tensor. */
MUST_CHECK bool run_checkpoint_open_model(Pool *pool, const RunCheckpoint *saved, ModelSource *source,
                                          ModelAssets *companions, Error *error);

/* Whether its assets define the manifest's tokenizer and chat template. Since a tokenizer is slow to open, `*passed`
 * keeps what was last found right; it starts as NULL, and is the caller's to release. */
MUST_CHECK bool run_checkpoint_check_assets(const RunCheckpoint *saved, json_t **passed, Error *error);
