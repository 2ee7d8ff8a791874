/* One of the two things that are compared: a run, a checkpoint, or a model in any other format. */
#pragma once

#include "launch/audit/run_reader/run_reader.h"

typedef struct {
    const char *path;
    bool is_export;       /* otherwise it has a dossier */
    bool is_trained;      /* a run, or a checkpoint of one */
    bool is_weights_only; /* a file of weights, which borrows the other side's config */
    RunReader run;
    const RunCheckpoint *checkpoint; /* the whole checkpoint that is compared, or NULL */

    /* Of that checkpoint, or of the export. */
    ModelSource source;
    Model model;
    ModelAssets assets;
} DiffSide;
