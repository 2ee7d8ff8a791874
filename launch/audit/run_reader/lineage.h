/* What a run's lineage says of each step: what trained it, and how it was evaluated. */
#pragma once

#include "launch/audit/run_reader/run_reader.h"

/* The stretches of a whole checkpoint's lineage that belong to its own run, and not to one that it was forked from. */
Range lineage_own_spans(const RunCheckpoint *saved);
json_t *lineage_span(const RunCheckpoint *saved, int64_t index);

/* Whether, by a whole checkpoint's lineage, one start of minx-train took all of the steps `first` to `last`. */
bool lineage_has_no_resume(const RunCheckpoint *saved, int64_t first, int64_t last);

/* Whether the first release wrote this whole checkpoint. */
bool lineage_is_first_release(const RunCheckpoint *saved);

/* What trained a step: an object with `layout`, `hardware`, `numerics` and `operator_versions`. NULL if no checkpoint
 * has been saved since, or the lineage has forgotten the step. */
json_t *lineage_span_at_step(const RunReader *dossier, int64_t step);

/* How a step that some checkpoint has seen was evaluated, as validation_describe gives it. The first release's lineage
 * does not say, so there it takes a checkpoint from the same start. NULL if that is not known. */
const json_t *lineage_validation_at_step(const RunReader *dossier, int64_t step);

/* Its `sources`, which a lineage lists only where they change. NULL if that stretch has been forgotten. */
const json_t *lineage_validation_sources(const RunReader *dossier, const json_t *validation);
