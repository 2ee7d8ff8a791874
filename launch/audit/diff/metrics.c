/* Finds the first step at which two runs' metrics part. */
#include "launch/audit/diff/diff.h"

#include <string.h>

#include "core/json.h"
#include "launch/audit/dossier/lines.h"
#include "launch/audit/dossier/stretches.h"

static void parting_note(Diff *diff, const Lines lines[2], Names keys)
{
    diff->parting_step = lines[0].step;
    json_t *a = json_own(diff->pool, json_incref(lines[0].line));
    json_t *b = json_own(diff->pool, json_incref(lines[1].line));
    for (int i = 0; i < keys.count; i++) {
        Difference difference = {keys.items[i], json_object_get(a, keys.items[i]), json_object_get(b, keys.items[i])};
        POOL_APPEND(diff->pool, diff->parting.items, diff->parting.count, difference);
    }
}

/* Losses over other rows say nothing about the weights. */
static ValidationRule validation_rule(Diff *diff, const Lines lines[2])
{
    if (!json_object_get(lines[0].line, "val_loss") || !json_object_get(lines[1].line, "val_loss"))
        return VALIDATION_IGNORED;
    const json_t *a = dossier_validation(&diff->sides[0].dossier, lines[0].step);
    const json_t *b = dossier_validation(&diff->sides[1].dossier, lines[0].step);
    bool are_alike = a && b && count_at(a, "max_sequences") == count_at(b, "max_sequences") &&
                     strcmp(text_at(a, "sha256"), text_at(b, "sha256")) == 0;
    diff->unlike_validations += !are_alike && !values_agree(json_object_get(lines[0].line, "val_loss"),
                                                            json_object_get(lines[1].line, "val_loss"));
    return are_alike ? VALIDATION_WHERE_BOTH : VALIDATION_IGNORED;
}

/* A checkpoint answers for its run's steps up to its own. */
void metrics_compare(Diff *diff)
{
    Lines *lines = POOL_NEW(diff->pool, Lines, 2);
    int64_t last = INT64_MAX;
    for (int side = 0; side < 2; side++) {
        const Dossier *dossier = &diff->sides[side].dossier;
        Error absent;
        if (!dossier->metrics)
            return;
        if (!lines_open(diff->pool, dossier->metrics, &lines[side], &absent)) {
            diff_note(diff, pool_format(diff->pool, "%s", absent.message));
            return;
        }
        last = dossier->is_run ? last : min_i64(last, dossier->saved->step);
    }
    for (int64_t step = 1; !diff->parting_step && lines_reach(&lines[0], step) && lines_reach(&lines[1], step);) {
        step = max_i64(lines[0].step, lines[1].step);
        if (step > last)
            return;
        if (lines[0].step != lines[1].step)
            continue;
        Names keys = lines_disagreement(diff->pool, lines[0].line, lines[1].line, validation_rule(diff, lines), false);
        if (keys.count)
            parting_note(diff, lines, keys);
        diff->common_steps += !keys.count;
        diff->last_common = keys.count ? diff->last_common : step;
        step++;
    }
}
