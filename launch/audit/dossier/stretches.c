#include "launch/audit/dossier/stretches.h"

json_t *saved_stretch(const Saved *saved, int64_t index)
{
    return json_array_get(json_object_get(saved->manifest, "lineage"), (size_t)index);
}

Range saved_stretches(const Saved *saved)
{
    int64_t count = saved ? (int64_t)json_array_size(json_object_get(saved->manifest, "lineage")) : 0;
    int64_t first = max_i64(0, count - 1);
    while (first > 0 && !json_object_get(saved_stretch(saved, first), "forked"))
        first--;
    return (Range){first, count - first};
}

bool saved_trained_unbroken(const Saved *saved, int64_t first, int64_t last)
{
    Range own = saved_stretches(saved);
    for (int64_t i = own.first; i < range_end(own); i++) {
        const json_t *stretch = saved_stretch(saved, i);
        int64_t begins = count_at(stretch, "first_step");
        int64_t forgotten = count_at(stretch, "forgotten_from");
        if (json_is_true(json_object_get(stretch, "resumed")) && begins > first && begins <= last)
            return false;
        if (forgotten > 0 && forgotten <= last && first < count_at(saved_stretch(saved, i + 1), "first_step"))
            return false;
    }
    return true;
}

bool saved_is_first_release(const Saved *saved)
{
    return !json_object_get(saved_stretch(saved, range_end(saved_stretches(saved)) - 1), "validation");
}

json_t *dossier_stretch(const Dossier *dossier, int64_t step)
{
    const Saved *newest = dossier_newest(dossier);
    Range own = saved_stretches(newest && step <= newest->step ? newest : NULL);
    for (int64_t i = range_end(own) - 1; i >= own.first; i--) {
        json_t *stretch = saved_stretch(newest, i);
        int64_t forgotten = count_at(stretch, "forgotten_from");
        if (count_at(stretch, "first_step") <= step)
            return forgotten > 0 && forgotten <= step ? NULL : stretch;
    }
    return NULL;
}

const json_t *dossier_validation(const Dossier *dossier, int64_t step)
{
    const json_t *recorded = json_object_get(dossier_stretch(dossier, step), "validation");
    const Saved *after = dossier_witness(dossier, step);
    if (recorded || !after)
        return recorded;
    const Saved *newest = dossier_newest(dossier);
    if (saved_trained_unbroken(newest, step, after->step))
        return after->validation;
    const Saved *before = after > dossier->saved ? after - 1 : NULL;
    return before && saved_trained_unbroken(newest, before->step, step) ? before->validation : NULL;
}

const json_t *dossier_validated_sources(const Dossier *dossier, const json_t *validation)
{
    const Saved *newest = dossier_newest(dossier);
    const json_t *sources = json_object_get(validation, "sources");
    for (int64_t i = 0; !sources && saved_stretch(newest, i); i++) {
        const json_t *other = json_object_get(saved_stretch(newest, i), "validation");
        if (json_equal(json_object_get(other, "sha256"), json_object_get(validation, "sha256")))
            sources = json_object_get(other, "sources");
    }
    return sources;
}
