/* Decodes samples, scores them against their records' answers, and writes them as JSON. */
#include "models/training/rewards/samples.h"

#include <ctype.h>

#include "core/config/json.h"
#include "data/records/answer.h"

void samples_decode(Pool *pool, const Tokenizer *tokenizer, Samples *samples)
{
    for (Sample *sample = samples->items; sample < samples->items + samples->count; sample++) {
        /* The EOS token is no part of the reply, even where the tokenizer does not call it special. */
        Tokens reply = {sample->completion.ids, sample->completion.count - !sample->is_truncated};
        sample->text = text_repair_utf8(pool, tokenizer_decode(pool, tokenizer, reply));
    }
}

bool samples_match_answers(Log *log, Samples *samples, Error *error)
{
    Pool pool = {0};
    Answer answer;
    int64_t given_up = 0;
    for (int64_t i = 0; i < samples->count; i++) {
        const Sample *sample = &samples->items[i];
        if (i == 0 || sample->record != sample[-1].record) {
            pool_free(&pool);
            if (!answer_compile(&pool, samples->objective->reward.match, sample->record, &answer, error)) {
                pool_free(&pool);
                return false;
            }
        }
        AnswerResult result = answer_match(&answer, sample->text);
        samples->rewards[i] = result == ANSWER_FOUND ? 1.0 : 0.0;
        given_up += result == ANSWER_GAVE_UP;
    }
    pool_free(&pool);
    /* An error would come back at every resume. */
    if (given_up)
        log_notice(log, "warning: in step %lld an answer's regex backtracks too much on %lld samples, which get 0",
                   (long long)samples->step, (long long)given_up);
    return true;
}

/* Takes the value's reference. */
static void line_append(Buffer *lines, json_t *value, size_t flags)
{
    Pool pool = {0};
    buffer_append(lines,
                  text_of(text_sanitize_json(&pool, text_of(json_format(&pool, json_own(&pool, value), flags)))));
    buffer_append(lines, text_of("\n"));
    pool_free(&pool);
}

/* They are ASCII, so that a script reads them rightly in any locale. */
Text samples_command_lines(Pool *pool, const Samples *samples)
{
    Buffer lines = {0};
    for (const Sample *sample = samples->items; sample < samples->items + samples->count; sample++) {
        json_t *line = json_pack("{s:O?,s:s%,s:O}", "prompt", json_object_get(sample->record, "prompt"), "completion",
                                 sample->text.bytes, (size_t)sample->text.size, "record", sample->record);
        line_append(&lines, line, JSON_ENSURE_ASCII);
    }
    return buffer_finish(pool, &lines);
}

static json_t *log_line_create(const Samples *samples, int64_t index)
{
    const Sample *sample = &samples->items[index];
    json_t *ids = json_array();
    for (int64_t i = 0; i < sample->completion.count; i++)
        json_array_append_new(ids, json_integer(sample->completion.ids[i]));
    json_t *line = json_object();
    json_object_set_new(line, "step", json_integer(samples->step));
    json_object_set_new(line, "split", json_string(samples->split == SAMPLES_VALIDATION ? "validation" : "train"));
    json_object_set_new(line, "index", json_integer(samples->first + index));
    json_object_set_new(line, "reward", json_real(samples->rewards[index]));
    json_object_set(line, "prompt", json_object_get(sample->record, "prompt"));
    json_object_set_new(line, "completion", json_stringn(sample->text.bytes, (size_t)sample->text.size));
    json_object_set_new(line, "truncated", json_boolean(sample->is_truncated));
    json_object_set_new(line, "ids", ids);
    return line;
}

void samples_append_log_lines(const Samples *samples, Buffer *lines)
{
    for (int64_t i = 0; i < samples->count; i++)
        line_append(lines, log_line_create(samples, i), JSON_COMPACT);
}

SampleLineKey sample_line_key(Text line)
{
    static const char start[] = "{\"step\":";
    if (!text_starts_with(line, start) || !isdigit((unsigned char)line.bytes[strlen(start)]))
        return (SampleLineKey){0};
    char *rest = NULL;
    int64_t step = strtoll(line.bytes + strlen(start), &rest, 10);
    bool is_validation = text_starts_with(text_from(line, rest - line.bytes), ",\"split\":\"validation\"");
    return (SampleLineKey){step, is_validation ? SAMPLES_VALIDATION : SAMPLES_TRAIN};
}
