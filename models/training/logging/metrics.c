/* Writes the lines of metrics.jsonl, reads them back on a resume, and logs each to TensorBoard. */
#include "models/training/logging/metrics.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "core/config/json.h"
#include "core/text.h"
#include "data/batch_digest.h"
#include "models/training/logging/sample_log.h"
#include "models/weights/checkpoint/metrics_lines.h"
#include "models/weights/checkpoint/run_folder.h"

/* If there are several sources, each gets a curve of its own. */
static bool source_losses_to_tensorboard(const TensorBoardWriter *tensorboard, const json_t *line, double time,
                                         Error *error)
{
    json_t *losses = json_object_get(line, "val_losses");
    const char *name = NULL;
    json_t *loss = NULL;
    if (json_object_size(losses) < 2)
        return true;
    json_object_foreach (losses, name, loss) {
        char tag[256];
        snprintf(tag, sizeof tag, "val_losses/%s", name);
        tag[text_complete_utf8_size((Text){tag, (int64_t)strlen(tag)})] = '\0';
        TensorBoardScalar scalar = {tag, (float)metrics_line_number(losses, name)};
        if (!tensorboard_add_scalars(
                tensorboard,
                (TensorBoardSummary){.step = metrics_line_step(line), .time = time, .scalars = &scalar, .count = 1},
                error))
            return false;
    }
    return true;
}

/* Counts are integers, so these are val_loss, mfu and an objective's scalars. */
static bool is_optional_curve(const char *key, const json_t *value)
{
    enum { MAX_KEY_BYTES = 32 }; /* so that an event holds all, even from an edited file */
    static const char *const in_every_line[] = {"loss", "grad_norm", "lr", "seconds"};
    for (int i = 0; i < COUNT_OF(in_every_line); i++)
        if (strcmp(key, in_every_line[i]) == 0)
            return false;
    return strlen(key) <= MAX_KEY_BYTES && (json_is_real(value) || json_is_null(value));
}

static bool line_to_tensorboard(const TensorBoardWriter *tensorboard, json_t *line, double time, Error *error)
{
    enum { IN_EVERY_LINE = 4, MOST_OPTIONAL = 2 + MAX_SCALARS };
    TensorBoardScalar scalars[IN_EVERY_LINE + MOST_OPTIONAL] = {
        {"loss", (float)metrics_line_number(line, "loss")},
        {"grad_norm", (float)metrics_line_number(line, "grad_norm")},
        {"lr", (float)metrics_line_number(line, "lr")},
        {"tokens_per_second", (float)(metrics_line_number(line, "tokens") / metrics_line_number(line, "seconds"))},
    };
    int count = IN_EVERY_LINE;
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (line, key, value)
        if (count < COUNT_OF(scalars) && is_optional_curve(key, value))
            scalars[count++] = (TensorBoardScalar){key, (float)metrics_line_number(line, key)};
    TensorBoardSummary summary = {.step = metrics_line_step(line), .time = time, .scalars = scalars, .count = count};
    return tensorboard_add_scalars(tensorboard, summary, error) &&
           source_losses_to_tensorboard(tensorboard, line, time, error);
}

static double calendar_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static int saved_step_compare(const void *step, const void *item)
{
    int64_t wanted = *(const int64_t *)step, found = ((const SavedStep *)item)->step;
    return (wanted > found) - (wanted < found);
}

static void saved_losses_fill(const json_t *line, SavedSteps saved)
{
    int64_t step = metrics_line_step(line);
    SavedStep *item =
        saved.count ? bsearch(&step, saved.items, (size_t)saved.count, sizeof *saved.items, saved_step_compare) : NULL;
    if (item) {
        item->loss = metrics_line_number(line, "loss");
        item->validation_loss = metrics_line_number(line, "val_loss");
    }
}

/* Logs the lines up to `step` to TensorBoard, fills in the losses of `saved`, and sets `end` to where those lines end.
 * They hold no dates, so their steps are laid end to end up to now. */
static bool lines_replay(FILE *file, int64_t step, SavedSteps saved, const TensorBoardWriter *tensorboard, off_t *end,
                         Error *error)
{
    double time = calendar_seconds();
    json_t *line = NULL;
    *end = 0;
    while (metrics_line_next(file, step, &line)) {
        time -= fmax(0.0, metrics_line_number(line, "seconds"));
        saved_losses_fill(line, saved);
        *end = ftello(file);
    }
    rewind(file);
    bool ok = true;
    while (ok && metrics_line_next(file, step, &line)) {
        time += fmax(0.0, metrics_line_number(line, "seconds"));
        ok = line_to_tensorboard(tensorboard, line, time, error);
    }
    json_decref(line);
    return ok;
}

static void hash_close(void *hash)
{
    sha256_final(hash);
}

static bool lines_hash(Pool *pool, TrainMetrics *metrics, Error *error)
{
    metrics->hash = sha256_init();
    pool_defer(pool, hash_close, &metrics->hash);
    char chunk[16 * KIB];
    off_t offset = 0;
    for (;;) {
        ssize_t size = pread(metrics->file.backup, chunk, sizeof chunk, offset);
        if (size <= 0)
            return size == 0 || FAIL_RUN(error, "cannot read %s: %s", metrics->file.path, strerror(errno));
        sha256_update(&metrics->hash, chunk, size);
        offset += size;
    }
}

bool train_metrics_open(Pool *pool, const char *run, int64_t step, SavedSteps saved, TrainMetrics *metrics,
                        Error *error)
{
    const char *path = path_join(pool, run, METRICS_FILE);
    FILE *file = fopen(path, "a+e");
    if (!file)
        return FAIL_RUN(error, "cannot write %s: %s", path, strerror(errno));
    off_t end = 0;
    bool ok = tensorboard_open(pool, run, &metrics->tensorboard, error) &&
              lines_replay(file, step, saved, &metrics->tensorboard, &end, error);
    fclose(file);
    return ok && guarded_file_open(pool, path, end, (Permissions){READABLE_BY_ALL}, &metrics->file, error) &&
           lines_hash(pool, metrics, error);
}

/* Returns the run's line for a step, which the pool owns, or NULL. */
static const json_t *line_find(Pool *pool, const char *run, int64_t step)
{
    FILE *file = fopen(path_join(pool, run, METRICS_FILE), "re");
    if (!file)
        return NULL;
    const json_t *found = NULL;
    json_t *line = NULL;
    while (metrics_line_next(file, step, &line))
        found = metrics_line_step(line) == step ? json_own(pool, json_incref(line)) : NULL;
    fclose(file);
    return found;
}

bool train_metrics_validation_diverged(const char *run, int64_t step)
{
    Pool pool = {0};
    bool diverged = json_is_null(json_object_get(line_find(&pool, run, step), "val_loss"));
    pool_free(&pool);
    return diverged;
}

bool train_metrics_has_digest_version_1(const char *run, int64_t step)
{
    Pool pool = {0};
    const json_t *line = line_find(&pool, run, step);
    bool is_version_1 = line && train_metrics_line_has_digest_version_1(line);
    pool_free(&pool);
    return is_version_1;
}

bool train_metrics_line_has_digest_version_1(const json_t *line)
{
    return !json_object_get(line, "batch_digest_version");
}

static json_t *source_losses_write(const StepMetrics *step)
{
    json_t *losses = json_object();
    for (int i = 0; i < step->source_loss_count; i++)
        json_object_set_new(losses, step->source_losses[i].source, json_real_or_null(step->source_losses[i].loss));
    return losses;
}

json_t *train_metrics_line(const StepMetrics *step)
{
    const StepResult *result = &step->result;
    json_t *line = json_object();
    json_object_set_new(line, "step", json_integer(step->step));
    json_object_set_new(line, "stage", json_string_lossy(step->stage_name));
    if (step->objective != OBJECTIVE_SFT)
        json_object_set_new(line, "objective", json_string(objective_names[step->objective]));
    json_object_set_new(line, "loss", json_real_or_null(result->loss));
    json_object_set_new(line, "grad_norm", json_real_or_null(result->grad_norm));
    json_object_set_new(line, "lr", json_real_or_null(step->lr));
    json_object_set_new(line, "tokens", json_integer(step->tokens));
    json_object_set_new(line, "counted_tokens", json_integer(step->trained_tokens));
    json_object_set_new(line, "total_tokens", json_integer(step->total_tokens));
    json_object_set_new(line, "seconds", json_real(step->seconds));
    json_object_set_new(line, "mfu", json_real_or_null(step->mfu));
    json_object_set_new(line, "batch_digest", json_string(step->batch_digest.hex));
    json_object_set_new(line, "batch_digest_version", json_integer(BATCH_DIGEST_VERSION));
    json_object_set_new(line, "fingerprint", json_string(fingerprint_text(result->fingerprint).text));
    for (int i = 0; i < step->scalar_count; i++)
        json_object_set_new(line, step->scalars[i].name, json_real_or_null(step->scalars[i].value));
    if (step->evaluated) {
        json_object_set_new(line, "val_loss", json_real_or_null(step->validation_loss));
        json_object_set_new(line, "val_losses", source_losses_write(step));
    }
    for (int split = 0; split < SAMPLE_SPLITS; split++)
        if (step->sample_lines[split].size)
            json_object_set_new(line, sample_digest_keys[split],
                                json_string(sample_lines_digest(step->sample_lines[split]).hex));
    if (step->replies)
        json_object_set(line, "replies", step->replies);
    if (result->diverged_tensor)
        json_object_set_new(line, "diverged", json_string(result->diverged_tensor));
    return line;
}

bool train_metrics_append(TrainMetrics *metrics, const StepMetrics *step, Error *error)
{
    Pool pool = {0};
    json_t *line = json_own(&pool, train_metrics_line(step));
    Text text = text_of(pool_format(&pool, "%s\n", json_format(&pool, line, 0)));
    sha256_update(&metrics->hash, text.bytes, text.size);
    bool ok = guarded_file_append(&metrics->file, text, error) &&
              line_to_tensorboard(&metrics->tensorboard, line, calendar_seconds(), error);
    pool_free(&pool);
    return ok;
}
