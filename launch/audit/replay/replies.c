/* A resume may change `eval.prompts`, so a replay answers the prompts that each line of the metrics names. */
#include "launch/audit/replay/replay.h"

#include "core/config/json.h"
#include "launch/audit/run_reader/lineage.h"
#include "models/training/rollout/replies.h"

/* Collective. Returns the replies in rank 0's line on every rank, or NULL. */
static json_t *recorded_replies_share(Pool *pool, const World *world, const json_t *line)
{
    const json_t *replies = json_object_get(line, "replies");
    Text text = text_of(json_is_array(replies) ? json_format(pool, replies, 0) : "");
    text.size = world_max(world, text.size);
    if (!text.size)
        return NULL;
    if (world->rank != 0)
        text.bytes = POOL_NEW(pool, char, text.size);
    world_broadcast(world, 0, text.bytes, text.size);
    return json_own(pool, json_loadb(text.bytes, (size_t)text.size, 0, NULL));
}

/* Prompts that no recipe could have had get no replies, and so the line differs. */
bool replay_replies_generate(Pool *pool, const Replay *replay, TrainEngine *engine, const json_t *line,
                             StepMetrics *record, Error *error)
{
    const TrainJob *job = &replay->job;
    const json_t *recorded = recorded_replies_share(pool, replay->session->world, line);
    if (!json_array_size(recorded))
        return true;
    json_t *given = json_own(pool, json_array());
    for (size_t i = 0; i < json_array_size(recorded); i++)
        json_array_append(given, json_object_get(json_array_get(recorded, i), "prompt"));
    const Node *list = json_to_node(pool, given, &(Node){.origin = replay->run.metrics_path});
    EvalPromptSettings settings = {
        .model = &job->model, .tokenizer = &job->assets.tokenizer, .max_tokens = replies_max_tokens(recorded)};
    EvalPrompts prompts;
    Error malformed;
    if (!eval_prompts_check(list, &malformed) || !eval_prompts_encode(pool, list, settings, &prompts, &malformed) ||
        !prompts.count)
        return true;
    return replies_generate(pool, &engine->state, engine->executor.workspace, &job->assets, &prompts, &record->replies,
                            error);
}

bool replay_replies_are_missing(const Replay *replay, int64_t step, const json_t *line)
{
    const json_t *recorded = lineage_validation_at_step(&replay->run, step);
    const Node *latest = replay->recorded_recipe.validation.prompts;
    int64_t prompts = recorded || !latest ? count_at(recorded, "prompts") : latest->count;
    return (int64_t)json_array_size(json_object_get(line, "replies")) < prompts;
}
