/* One of the two things that are compared: a run, a checkpoint, or a model in any other format. */
#pragma once

#include "launch/audit/dossier/dossier.h"

typedef struct {
    const char *path;
    bool is_export;  /* otherwise it has a dossier */
    bool is_trained; /* a run, or a checkpoint of one */
    bool is_bare;    /* a file of weights, which borrows the other side's config */
    Dossier dossier;
    const Saved *saved; /* the whole checkpoint that is compared, or NULL */

    /* Of that checkpoint, or of the export. */
    ModelSource source;
    Model model;
    Companions companions;
} Side;
