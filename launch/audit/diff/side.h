/* One of the two things that are compared: a run, a checkpoint, or a model in any other format. */
#pragma once

#include "launch/audit/run_reader/run_reader.h"

typedef struct {
    const char *path;
    bool is_export;       /* otherwise it is a run or a checkpoint, and `run` is open */
    bool is_trained;      /* a run, or a checkpoint of one */
    bool is_weights_only; /* a file with no config.json, which borrows the other side's */
    RunReader run;
    const RunCheckpoint *checkpoint; /* the full checkpoint that is compared, or NULL */

    /* The model in that checkpoint, or in the export. */
    ModelSource source;
    Model model;
    ModelAssets assets;
} DiffSide;
