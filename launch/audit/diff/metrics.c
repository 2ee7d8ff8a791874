/* Finds the first step at which two runs' metrics part. */
#include "launch/audit/diff/diff.h"

#include <string.h>

#include "core/config/json.h"
#include "launch/audit/run_reader/lineage.h"
#include "launch/audit/run_reader/metrics_reader.h"

static void parting_note(Diff *diff, const MetricsReader lines[2], StringList keys)
{
    diff->first_differing_step = lines[0].step;
    json_t *a = json_own(diff->pool, json_incref(lines[0].line));
    json_t *b = json_own(diff->pool, json_incref(lines[1].line));
    for (int i = 0; i < keys.count; i++) {
        ConfigDifference difference = {keys.items[i], json_object_get(a, keys.items[i]),
                                       json_object_get(b, keys.items[i])};
        POOL_APPEND(diff->pool, diff->metrics.items, diff->metrics.count, difference);
    }
}

/* Losses over other rows say nothing about the weights. */
static ValidationRule validation_rule(Diff *diff, const MetricsReader lines[2])
{
    if (!json_object_get(lines[0].line, "val_loss") || !json_object_get(lines[1].line, "val_loss"))
        return VALIDATION_IGNORED;
    const json_t *a = lineage_validation_at_step(&diff->sides[0].run, lines[0].step);
    const json_t *b = lineage_validation_at_step(&diff->sides[1].run, lines[0].step);
    bool are_alike = a && b && count_at(a, "max_sequences") == count_at(b, "max_sequences") &&
                     strcmp(text_at(a, "sha256"), text_at(b, "sha256")) == 0;
    diff->incomparable_validations += !are_alike && !json_values_agree(json_object_get(lines[0].line, "val_loss"),
                                                                       json_object_get(lines[1].line, "val_loss"));
    return are_alike ? VALIDATION_IF_IN_BOTH : VALIDATION_IGNORED;
}

/* A checkpoint answers for its run's steps up to its own. */
void diff_compare_metrics(Diff *diff)
{
    MetricsReader *lines = POOL_NEW(diff->pool, MetricsReader, 2);
    int64_t last = INT64_MAX;
    for (int side = 0; side < 2; side++) {
        const RunReader *dossier = &diff->sides[side].run;
        Error absent;
        if (!dossier->metrics_path)
            return;
        if (!metrics_reader_open(diff->pool, dossier->metrics_path, &lines[side], &absent)) {
            diff_note(diff, pool_format(diff->pool, "%s", absent.message));
            return;
        }
        last = dossier->is_run ? last : min_i64(last, dossier->checkpoints->step);
    }
    for (int64_t step = 1;
         !diff->first_differing_step && metrics_reader_seek(&lines[0], step) && metrics_reader_seek(&lines[1], step);) {
        step = max_i64(lines[0].step, lines[1].step);
        if (step > last)
            return;
        if (lines[0].step != lines[1].step)
            continue;
        StringList keys =
            metrics_differing_keys(diff->pool, lines[0].line, lines[1].line, validation_rule(diff, lines), false);
        if (keys.count)
            parting_note(diff, lines, keys);
        diff->agreeing_steps += !keys.count;
        diff->last_agreeing_step = keys.count ? diff->last_agreeing_step : step;
        step++;
    }
}
