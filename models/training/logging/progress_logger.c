#include "models/training/logging/progress_logger.h"

#include "core/number.h"

ProgressLogger progress_logger_create(Pool *pool, Log *log, const BatchSampler *sampler, int64_t step)
{
    int sources = sampler->dataset->names.count;
    ProgressLogger reporter = {.log = log,
                               .sampler = sampler,
                               .positions = POOL_NEW(pool, SourcePosition, sources),
                               .next_notice = POOL_NEW(pool, int64_t, sources)};
    batch_sampler_positions(sampler, step, reporter.positions);
    for (int i = 0; i < sources; i++)
        reporter.next_notice[i] = reporter.positions[i].epoch + 1;
    return reporter;
}

/* A small source may run out at every step, so the notices thin out. */
static void epochs_report(ProgressLogger *reporter, int64_t step)
{
    const StringList *names = &reporter->sampler->dataset->names;
    batch_sampler_positions(reporter->sampler, step, reporter->positions);
    for (int i = 0; i < names->count; i++) {
        int64_t epoch = reporter->positions[i].epoch;
        if (epoch < reporter->next_notice[i] || step == curriculum_steps(reporter->sampler->curriculum))
            continue;
        log_notice(reporter->log, "the source '%s' is used up and starts epoch %lld", names->items[i],
                   (long long)epoch + 1);
        reporter->next_notice[i] = 2 * epoch + 1;
    }
}

void progress_logger_step(ProgressLogger *reporter, const StepMetrics *record, bool milestone)
{
    const Curriculum *curriculum = reporter->sampler->curriculum;
    int64_t steps = curriculum_steps(curriculum);
    double pace = record->seconds / (double)record->tokens;
    reporter->seconds_per_token +=
        (reporter->seconds_per_token > 0.0 ? 0.2 : 1.0) * (pace - reporter->seconds_per_token);
    double seconds_left =
        (double)(curriculum_tokens(curriculum, steps) - record->total_tokens) * reporter->seconds_per_token;

    char validation[32] = "";
    if (record->evaluated)
        snprintf(validation, sizeof validation, "  val_loss %.4f", record->validation_loss);
    log_progress(reporter->log, milestone || record->evaluated, "step %lld/%lld  loss %.4f%s  %s %s/s  %s left",
                 (long long)record->step, (long long)steps, record->result.loss, validation,
                 number_format_count((int64_t)(1.0 / reporter->seconds_per_token)).text,
                 throughput_unit(reporter->sampler->dataset->vision), number_format_duration(seconds_left).text);
    if (record->result.diverged_tensor)
        log_notice(reporter->log, "step %lld diverged at %s and changed nothing", (long long)record->step,
                   record->result.diverged_tensor);
    epochs_report(reporter, record->step);
}
