/* Looks up steps in the lineage of a run's latest checkpoint. */
#include "launch/audit/run_reader/lineage.h"

json_t *lineage_span(const RunCheckpoint *checkpoint, int64_t index)
{
    return json_array_get(json_object_get(checkpoint->manifest, "lineage"), (size_t)index);
}

Range lineage_own_spans(const RunCheckpoint *checkpoint)
{
    int64_t count = checkpoint ? (int64_t)json_array_size(json_object_get(checkpoint->manifest, "lineage")) : 0;
    int64_t first = max_i64(0, count - 1);
    while (first > 0 && !json_object_get(lineage_span(checkpoint, first), "forked"))
        first--;
    return (Range){first, count - first};
}

bool lineage_has_no_resume(const RunCheckpoint *checkpoint, int64_t first, int64_t last)
{
    Range own = lineage_own_spans(checkpoint);
    for (int64_t i = own.first; i < range_end(own); i++) {
        const json_t *span = lineage_span(checkpoint, i);
        int64_t begins = count_at(span, "first_step");
        int64_t forgotten = count_at(span, "forgotten_from");
        if (json_is_true(json_object_get(span, "resumed")) && begins > first && begins <= last)
            return false;
        if (forgotten > 0 && forgotten <= last && first < count_at(lineage_span(checkpoint, i + 1), "first_step"))
            return false;
    }
    return true;
}

bool lineage_is_first_release(const RunCheckpoint *checkpoint)
{
    return !json_object_get(lineage_span(checkpoint, range_end(lineage_own_spans(checkpoint)) - 1), "validation");
}

json_t *lineage_span_at_step(const RunReader *run, int64_t step)
{
    const RunCheckpoint *latest = run_reader_latest(run);
    Range own = lineage_own_spans(latest && step <= latest->step ? latest : NULL);
    for (int64_t i = range_end(own) - 1; i >= own.first; i--) {
        json_t *span = lineage_span(latest, i);
        int64_t forgotten = count_at(span, "forgotten_from");
        if (count_at(span, "first_step") <= step)
            return forgotten > 0 && forgotten <= step ? NULL : span;
    }
    return NULL;
}

const json_t *lineage_validation_at_step(const RunReader *run, int64_t step)
{
    const json_t *recorded = json_object_get(lineage_span_at_step(run, step), "validation");
    const RunCheckpoint *after = run_reader_at_or_after(run, step);
    if (recorded || !after)
        return recorded;
    const RunCheckpoint *latest = run_reader_latest(run);
    if (lineage_has_no_resume(latest, step, after->step))
        return after->validation;
    const RunCheckpoint *before = after > run->checkpoints ? after - 1 : NULL;
    return before && lineage_has_no_resume(latest, before->step, step) ? before->validation : NULL;
}

const json_t *lineage_validation_sources(const RunReader *run, const json_t *validation)
{
    const RunCheckpoint *latest = run_reader_latest(run);
    const json_t *sources = json_object_get(validation, "sources");
    for (int64_t i = 0; !sources && lineage_span(latest, i); i++) {
        const json_t *other = json_object_get(lineage_span(latest, i), "validation");
        if (json_equal(json_object_get(other, "sha256"), json_object_get(validation, "sha256")))
            sources = json_object_get(other, "sources");
    }
    return sources;
}
