#include "launch/audit/run_reader/lineage.h"

json_t *lineage_span(const RunCheckpoint *saved, int64_t index)
{
    return json_array_get(json_object_get(saved->manifest, "lineage"), (size_t)index);
}

Range lineage_own_spans(const RunCheckpoint *saved)
{
    int64_t count = saved ? (int64_t)json_array_size(json_object_get(saved->manifest, "lineage")) : 0;
    int64_t first = max_i64(0, count - 1);
    while (first > 0 && !json_object_get(lineage_span(saved, first), "forked"))
        first--;
    return (Range){first, count - first};
}

bool lineage_has_no_resume(const RunCheckpoint *saved, int64_t first, int64_t last)
{
    Range own = lineage_own_spans(saved);
    for (int64_t i = own.first; i < range_end(own); i++) {
        const json_t *stretch = lineage_span(saved, i);
        int64_t begins = count_at(stretch, "first_step");
        int64_t forgotten = count_at(stretch, "forgotten_from");
        if (json_is_true(json_object_get(stretch, "resumed")) && begins > first && begins <= last)
            return false;
        if (forgotten > 0 && forgotten <= last && first < count_at(lineage_span(saved, i + 1), "first_step"))
            return false;
    }
    return true;
}

bool lineage_is_first_release(const RunCheckpoint *saved)
{
    return !json_object_get(lineage_span(saved, range_end(lineage_own_spans(saved)) - 1), "validation");
}

json_t *lineage_span_at_step(const RunReader *dossier, int64_t step)
{
    const RunCheckpoint *newest = run_reader_latest(dossier);
    Range own = lineage_own_spans(newest && step <= newest->step ? newest : NULL);
    for (int64_t i = range_end(own) - 1; i >= own.first; i--) {
        json_t *stretch = lineage_span(newest, i);
        int64_t forgotten = count_at(stretch, "forgotten_from");
        if (count_at(stretch, "first_step") <= step)
            return forgotten > 0 && forgotten <= step ? NULL : stretch;
    }
    return NULL;
}

const json_t *lineage_validation_at_step(const RunReader *dossier, int64_t step)
{
    const json_t *recorded = json_object_get(lineage_span_at_step(dossier, step), "validation");
    const RunCheckpoint *after = run_reader_at_or_after(dossier, step);
    if (recorded || !after)
        return recorded;
    const RunCheckpoint *newest = run_reader_latest(dossier);
    if (lineage_has_no_resume(newest, step, after->step))
        return after->validation;
    const RunCheckpoint *before = after > dossier->checkpoints ? after - 1 : NULL;
    return before && lineage_has_no_resume(newest, before->step, step) ? before->validation : NULL;
}

const json_t *lineage_validation_sources(const RunReader *dossier, const json_t *validation)
{
    const RunCheckpoint *newest = run_reader_latest(dossier);
    const json_t *sources = json_object_get(validation, "sources");
    for (int64_t i = 0; !sources && lineage_span(newest, i); i++) {
        const json_t *other = json_object_get(lineage_span(newest, i), "validation");
        if (json_equal(json_object_get(other, "sha256"), json_object_get(validation, "sha256")))
            sources = json_object_get(other, "sources");
    }
    return sources;
}
