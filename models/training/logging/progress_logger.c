/* Logs the loss, the throughput, the MFU and the time left, and announces new epochs and diverged steps. */
#include "models/training/logging/progress_logger.h"

#include <string.h>

#include "core/config/json.h"
#include "core/number.h"
#include "core/text.h"
#include "models/training/rollout/replies.h"

ProgressLogger progress_logger_create(Pool *pool, Log *log, const BatchSampler *sampler, int64_t step)
{
    int sources = sampler->dataset->names.count;
    ProgressLogger logger = {.log = log,
                             .sampler = sampler,
                             .positions = POOL_NEW(pool, SourcePosition, sources),
                             .next_notice_epoch = POOL_NEW(pool, int64_t, sources)};
    batch_sampler_positions(sampler, step, logger.positions);
    for (int i = 0; i < sources; i++)
        logger.next_notice_epoch[i] = logger.positions[i].epoch + 1;
    return logger;
}

/* A small source may run out at every step, so the notices thin out. */
static void epochs_report(ProgressLogger *logger, int64_t step)
{
    const StringList *names = &logger->sampler->dataset->names;
    batch_sampler_positions(logger->sampler, step, logger->positions);
    for (int i = 0; i < names->count; i++) {
        int64_t epoch = logger->positions[i].epoch;
        if (epoch < logger->next_notice_epoch[i] || step == curriculum_steps(logger->sampler->curriculum))
            continue;
        log_notice(logger->log, "the source '%s' is used up and starts epoch %lld", names->items[i],
                   (long long)epoch + 1);
        logger->next_notice_epoch[i] = 2 * epoch + 1;
    }
}

/* It assumes that the steps of this DPO or GRPO stage stay as long as the last one, and that those of later ones fill
 * their batches. */
static double tokens_left(const Curriculum *curriculum, const StepMetrics *metrics)
{
    CurriculumPosition position = curriculum_locate(curriculum, metrics->step);
    const CurriculumStage *stage = &curriculum->stages[position.stage];
    double tokens = (double)((stage->steps - position.step) * metrics->tokens);
    for (stage++; stage < curriculum->stages + curriculum->count; stage++)
        tokens += (double)(stage->steps * stage_max_tokens(stage));
    return tokens;
}

/* Returns what follows the loss in a line of progress. */
static const char *figures_text(Pool *pool, const StepMetrics *metrics)
{
    static const char *const shown[] = {"reward", "margin", "accuracy", "val_reward", "val_accuracy"};
    const char *text = "";
    for (const Scalar *scalar = metrics->scalars; scalar < metrics->scalars + metrics->scalar_count; scalar++)
        for (int i = 0; i < COUNT_OF(shown); i++)
            if (strcmp(scalar->name, shown[i]) == 0)
                text = pool_format(pool, "%s  %s %.3f", text, scalar->name, scalar->value);
    return metrics->evaluated ? pool_format(pool, "%s  val_loss %.4f", text, metrics->validation_loss) : text;
}

/* Returns the start of a text, on one line. The log makes any other control character harmless. */
static const char *text_brief(Pool *pool, const char *text, int64_t max_bytes)
{
    Text start = text_of(pool_format(pool, "%.*s", (int)max_bytes, text));
    for (char *at = strpbrk(start.bytes, "\n\t"); at; at = strpbrk(at, "\n\t"))
        *at = ' ';
    return pool_format(pool, "%.*s%s", (int)text_complete_utf8_size(start), start.bytes, text[start.size] ? "..." : "");
}

static void replies_report(Log *log, const json_t *replies)
{
    enum { MAX_SHOWN = 4, PROMPT_BYTES = 40, REPLY_BYTES = 120 };
    Pool pool = {0};
    for (size_t i = 0; i < json_array_size(replies) && i < MAX_SHOWN; i++) {
        const json_t *reply = json_array_get(replies, i);
        log_notice(log, "\"%s\" -> \"%s\"", text_brief(&pool, reply_prompt_text(&pool, reply), PROMPT_BYTES),
                   text_brief(&pool, json_string_value(json_object_get(reply, "reply")), REPLY_BYTES));
    }
    pool_free(&pool);
}

void progress_logger_step(ProgressLogger *logger, const StepMetrics *metrics, bool is_milestone)
{
    const Curriculum *curriculum = logger->sampler->curriculum;
    int64_t steps = curriculum_steps(curriculum);
    double latest = metrics->seconds / (double)metrics->tokens;
    double weight = logger->seconds_per_token > 0.0 ? 0.2 : 1.0;
    logger->seconds_per_token += weight * (latest - logger->seconds_per_token);
    logger->mfu += weight * (metrics->mfu - logger->mfu);
    double seconds_left = tokens_left(curriculum, metrics) * logger->seconds_per_token;

    Pool pool = {0};
    log_progress(logger->log, is_milestone || metrics->evaluated || metrics->replies,
                 "step %lld/%lld  loss %.4f%s  %s %s/s  mfu %.1f%%  %s left", (long long)metrics->step,
                 (long long)steps, metrics->result.loss, figures_text(&pool, metrics),
                 number_format_count((int64_t)(1.0 / logger->seconds_per_token)).text,
                 throughput_unit(logger->sampler->dataset->vision), 100.0 * logger->mfu,
                 number_format_duration(seconds_left).text);
    pool_free(&pool);
    replies_report(logger->log, metrics->replies);
    if (metrics->result.diverged_tensor)
        log_notice(logger->log, "step %lld diverged at %s and changed nothing", (long long)metrics->step,
                   metrics->result.diverged_tensor);
    epochs_report(logger, metrics->step);
}
