/* Gives the train engine the logged rewards and samples, and compares what it makes of them with the log. */
#include "launch/audit/replay/samples.h"

#include "core/config/json.h"
#include "launch/audit/run_reader/config_diff.h"

static void step_pool_free(void *samples)
{
    pool_free(&((ReplaySamples *)samples)->pool);
}

ReplaySamples *replay_samples_open(Replay *replay)
{
    ReplaySamples *samples = POOL_NEW(replay->pool, ReplaySamples, 1);
    *samples = (ReplaySamples){replay, path_join(replay->pool, replay->run.path, SAMPLES_FILE)};
    pool_defer(replay->pool, step_pool_free, samples);
    if (replay->session->world->rank == 0)
        samples->reader = sample_log_reader_open(replay->pool, samples->path);
    return samples;
}

static const Objective *step_objective(const ReplaySamples *samples, int64_t step)
{
    const Curriculum *curriculum = &samples->replay->job.recipe.curriculum;
    return &curriculum_stage_at(curriculum, step)->objective;
}

/* Every line ends with a line feed. One that is not JSON becomes null. */
static json_t *lines_parse(Pool *pool, Text lines)
{
    json_t *array = json_own(pool, json_array());
    while (lines.size) {
        int64_t size = (const char *)memchr(lines.bytes, '\n', (size_t)lines.size) - lines.bytes + 1;
        json_t *line = json_loadb(lines.bytes, (size_t)size, JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, NULL);
        json_array_append_new(array, line ? line : json_null());
        lines = text_from(lines, size);
    }
    return array;
}

void replay_samples_read(ReplaySamples *samples, int64_t step)
{
    const Replay *replay = samples->replay;
    const World *world = replay->session->world;
    pool_free(&samples->pool);
    if (samples->reader)
        sample_log_reader_read(samples->reader, step);
    bool is_bitwise = replay->result.outcome == OUTCOME_IDENTICAL && replay_layout_is_bitwise(replay, step);
    samples->recalls = world_max(world, samples->reader && !is_bitwise && samples->reader->lines[SAMPLES_TRAIN].size);
    for (int split = 0; split < SAMPLE_SPLITS; split++) {
        Text lines = samples->reader ? buffer_text(&samples->reader->lines[split]) : (Text){0};
        if (samples->recalls)
            lines = world_all_gather_bytes(&samples->pool, world, lines, NULL);
        samples->logged[split] = lines_parse(&samples->pool, lines);
    }
}

bool replay_samples_check(ReplaySamples *samples, int64_t step, const json_t *recorded)
{
    Replay *replay = samples->replay;
    const char *key = samples->reader ? sample_log_reader_mismatch(samples->reader, recorded) : NULL;
    if (key && !samples->reader->file)
        replay_conclude(replay, OUTCOME_UNVERIFIABLE, step, CAUSE_SAMPLES,
                        pool_format(&samples->pool, "%s is missing, or cannot be read", samples->path));
    else if (key)
        replay_conclude(replay, OUTCOME_DIFFERS, step, CAUSE_SAMPLES,
                        pool_format(&samples->pool, "that step's lines in %s do not have the %s that its metrics hold",
                                    samples->path, key));
    return !world_max(replay->session->world, key != NULL);
}

/* A reward that the log lacks is 0. The step's digest then differs. */
static bool rewards_recall(void *context, Samples *samples, Error *error)
{
    const json_t *logged = ((const ReplaySamples *)context)->logged[samples->split];
    for (int64_t i = 0; i < samples->count; i++) {
        const json_t *line = json_array_get(logged, (size_t)(samples->first + i));
        samples->rewards[i] = json_number_value(json_object_get(line, "reward"));
    }
    return true;
}

/* Returns false unless the line holds a completion that the stage could have drawn. */
static bool completion_parse(ReplaySamples *samples, const json_t *line, int64_t max_tokens, Sample *sample)
{
    const json_t *ids = json_object_get(line, "ids");
    Tokens tokens = {.count = (int64_t)json_array_size(ids)};
    tokens.ids = POOL_NEW(&samples->pool, int32_t, tokens.count);
    for (int64_t i = 0; i < tokens.count; i++) {
        int64_t id = json_integer_value(json_array_get(ids, (size_t)i));
        if (id < 0 || id >= samples->replay->job.model.vocab_size)
            return false;
        tokens.ids[i] = (int32_t)id;
    }
    sample->completion = tokens;
    sample->is_truncated = json_is_true(json_object_get(line, "truncated"));
    return sample->is_truncated ? tokens.count == max_tokens : tokens.count >= 1 && tokens.count <= max_tokens;
}

static bool completions_recall(void *context, Samples *wanted)
{
    ReplaySamples *samples = context;
    const json_t *logged = samples->logged[wanted->split];
    bool ok = samples->recalls;
    for (int64_t i = 0; ok && i < wanted->count; i++)
        ok = completion_parse(samples, json_array_get(logged, (size_t)(wanted->first + i)),
                              wanted->objective->max_tokens, &wanted->items[i]);
    return ok;
}

SampleHooks replay_samples_hooks(ReplaySamples *samples)
{
    return (SampleHooks){rewards_recall, completions_recall, samples};
}

/* While the policy is near the reference, their KL divergence is mostly rounding. The loss lies near 0, so it is
 * compared without that. */
void replay_samples_adopt_figures(const ReplaySamples *samples, const json_t *recorded, json_t *replayed)
{
    if (!samples->recalls)
        return;
    json_object_set(replayed, "logprob_gap", json_object_get(recorded, "logprob_gap"));
    if (!json_object_get(replayed, "kl"))
        return;
    double beta = step_objective(samples, count_at(replayed, "step"))->beta;
    double loss = number_at(replayed, "loss") + beta * (number_at(recorded, "kl") - number_at(replayed, "kl"));
    json_object_set_new(replayed, "loss", json_real_or_null(loss));
}

void replay_samples_count(const ReplaySamples *samples, const StepMetrics *metrics)
{
    ReplayResult *result = &samples->replay->result;
    if (!metrics->sample_lines[SAMPLES_TRAIN].size)
        return;
    result->recalled_steps += samples->recalls;
    result->redrawn_steps += !samples->recalls;
    result->command_steps += step_objective(samples, metrics->step)->reward.command != NULL;
}

/* Returns how the first of one split's samples that differs does so, or NULL. */
static const char *difference_describe(Pool *pool, const json_t *drawn, const json_t *logged, const char *noun)
{
    static const char *const keys[] = {"prompt", "completion", "ids", "truncated", "reward"};
    for (size_t i = 0; i < json_array_size(drawn); i++) {
        for (int key = 0; key < COUNT_OF(keys); key++) {
            const json_t *here = json_object_get(json_array_get(drawn, i), keys[key]);
            const json_t *there = json_object_get(json_array_get(logged, i), keys[key]);
            if (!json_values_agree(here, there))
                return pool_format(pool, "the %s of %s %zu is %s here, and %s", keys[key], noun, i,
                                   json_value_text(pool, here), json_value_text(pool, there));
        }
    }
    return NULL;
}

void replay_samples_explain(const ReplaySamples *samples, const StepMetrics *metrics)
{
    static const char *const nouns[SAMPLE_SPLITS] = {"sample", "validation sample"};
    const ReplayResult *result = &samples->replay->result;
    Pool pool = {0};
    const char *difference = NULL;
    for (int split = 0; !difference && split < SAMPLE_SPLITS; split++)
        if (string_list_contains(result->keys, sample_digest_keys[split]))
            difference = difference_describe(&pool, lines_parse(&pool, metrics->sample_lines[split]),
                                             samples->logged[split], nouns[split]);
    if (difference)
        replay_conclude(samples->replay, OUTCOME_DIFFERS, metrics->step, result->cause ? result->cause : CAUSE_SAMPLES,
                        pool_format(&pool, "%s in %s", difference, samples->path));
    pool_free(&pool);
}
