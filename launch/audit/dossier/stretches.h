/* What a run's lineage says of each step: what trained it, and how it was evaluated. */
#pragma once

#include "launch/audit/dossier/dossier.h"

/* The stretches of a whole checkpoint's lineage that belong to its own run, and not to one that it was forked from. */
Range saved_stretches(const Saved *saved);
json_t *saved_stretch(const Saved *saved, int64_t index);

/* Whether, by a whole checkpoint's lineage, one start of minx-train took all of the steps `first` to `last`. */
bool saved_trained_unbroken(const Saved *saved, int64_t first, int64_t last);

/* Whether the first release wrote this whole checkpoint. */
bool saved_is_first_release(const Saved *saved);

/* What trained a step: an object with `layout`, `hardware`, `numerics` and `operator_versions`. NULL if no checkpoint
 * has been saved since, or the lineage has forgotten the step. */
json_t *dossier_stretch(const Dossier *dossier, int64_t step);

/* How a step that some checkpoint has seen was evaluated, as validation_describe gives it. The first release's lineage
 * does not say, so there it takes a checkpoint from the same start. NULL if that is not known. */
const json_t *dossier_validation(const Dossier *dossier, int64_t step);

/* Its `sources`, which a lineage lists only where they change. NULL if that stretch has been forgotten. */
const json_t *dossier_validated_sources(const Dossier *dossier, const json_t *validation);
