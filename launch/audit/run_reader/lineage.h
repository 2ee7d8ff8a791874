/* Reads a run's lineage: the list in each manifest of the spans of steps, each with the layout, hardware, numerics and
 * validation settings that it was trained with. A start, a resume or a new curriculum stage begins a span. A long
 * lineage forgets some spans. Every checkpoint here must be a full one. */
#pragma once

#include "launch/audit/run_reader/run_reader.h"

/* Returns the indices of the spans that belong to the checkpoint's own run, and not to one that it was forked from. */
Range lineage_own_spans(const RunCheckpoint *checkpoint);

/* Returns a span by its index, or NULL. */
json_t *lineage_span(const RunCheckpoint *checkpoint, int64_t index);

/* Returns whether one start of minx-train is known to have trained all of the steps from `first` to `last`. */
bool lineage_has_no_resume(const RunCheckpoint *checkpoint, int64_t first, int64_t last);

/* Returns whether the first release of MINX wrote the checkpoint. */
bool lineage_is_first_release(const RunCheckpoint *checkpoint);

/* Returns the span that trained a step: an object with `layout`, `hardware`, `numerics` and `operator_versions`.
 * Returns NULL if no checkpoint has been saved since, or the lineage has forgotten the step. */
json_t *lineage_span_at_step(const RunReader *run, int64_t step);

/* Returns the validation settings of a step, as validation_describe gives them, or NULL if they are not known. The
 * first release's lineage lacks them, so there they come from a checkpoint with no resume in between. */
const json_t *lineage_validation_at_step(const RunReader *run, int64_t step);

/* Returns the `sources` of such settings, which a lineage lists only where they change. Returns NULL if that span has
 * been forgotten. */
const json_t *lineage_validation_sources(const RunReader *run, const json_t *validation);
