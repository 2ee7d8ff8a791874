/* Reads and writes a recipe's curriculum, and maps global steps to its stages. */
#include "optim/curriculum.h"

#include "core/number.h"

enum { MAX_STAGES = 1000 };

/* Rows and segments are counted in 32 bits. */
#define MAX_BATCH_TOKENS ((int64_t)1 << 30)

static const Field stage_fields[] = {
    {FIELD("name", FIELD_STRING, offsetof(CurriculumStage, name))},
    {FIELD("objective", FIELD_NODE, offsetof(CurriculumStage, objective_node))},
    {FIELD("steps", FIELD_INTEGER, offsetof(CurriculumStage, steps)), .min = 1, .max = 1e12},
    {FIELD("tokens", FIELD_INTEGER, offsetof(CurriculumStage, tokens)), .min = 1, .max = 1e15},
    {FIELD("epochs", FIELD_REAL, offsetof(CurriculumStage, epochs)), .min = 1e-9, .max = 1e6},
    {FIELD("sequence_length", FIELD_INTEGER, offsetof(CurriculumStage, sequence_length)), .default_value = "1",
     .min = 1, .max = 0x1p24},
    {FIELD("encoder_length", FIELD_INTEGER, offsetof(CurriculumStage, encoder_length)), .min = 1, .max = 0x1p24},
    {FIELD("batch_size", FIELD_INTEGER, offsetof(CurriculumStage, batch_size)), .required = true, .min = 1,
     .max = 0x1p20},
    {FIELD("mixture", FIELD_NODE, offsetof(CurriculumStage, mixture_node))},
    {FIELD("learning_rate", FIELD_NODE, offsetof(CurriculumStage, lr_schedule_node)), .required = true},
    {FIELD("parallel", FIELD_NODE, offsetof(CurriculumStage, parallel_node))},
    {FIELD("model", FIELD_NODE, offsetof(CurriculumStage, model_node))},
    {0},
};

static bool mixture_read(Pool *pool, CurriculumStage *stage, StringList sources, Error *error)
{
    Field *fields = POOL_NEW(pool, Field, sources.count + 1);
    for (int i = 0; i < sources.count; i++)
        fields[i] =
            (Field){.key = sources.items[i], .type = FIELD_REAL, .offset = (size_t)i * sizeof(double), .max = 1e18};
    stage->mixture = POOL_NEW(pool, double, sources.count);
    if (!fields_read(stage->mixture_node, fields, stage->mixture, error))
        return false;
    for (int i = 0; i < sources.count; i++)
        if (stage->mixture[i] > 0.0)
            return true;
    return FAIL_NODE(stage->mixture_node, error, "must give some source a share above 0");
}

static int lengths_given(const CurriculumStage *stage)
{
    int count = 0;
    if (stage->steps > 0)
        count++;
    if (stage->tokens > 0)
        count++;
    if (stage->epochs > 0.0)
        count++;
    return count;
}

static bool objective_fit_check(const CurriculumStage *stage, Error *error)
{
    const Objective *objective = &stage->objective;
    if (objective->kind != OBJECTIVE_SFT && stage->tokens)
        return FAIL_NODE(node_get(stage->node, "tokens"), error,
                         "cannot measure a %s stage, whose steps differ in their tokens; give steps or epochs",
                         objective_names[objective->kind]);
    const Node *length = node_get(stage->node, "sequence_length");
    return !length || objective->max_tokens < stage->sequence_length ||
           FAIL_NODE(length, error, "must hold a prompt and the objective's max_tokens, which is %lld; raise it",
                     (long long)objective->max_tokens);
}

static bool stage_read(Pool *pool, const Node *node, StringList sources, CurriculumStage *stage, Error *error)
{
    stage->node = node;
    if (!fields_read(node, stage_fields, stage, error) ||
        !lr_schedule_read(stage->lr_schedule_node, &stage->lr_schedule, error) ||
        !objective_read(stage->objective_node, &stage->objective, error) || !objective_fit_check(stage, error))
        return false;
    if (lengths_given(stage) != 1)
        return FAIL_NODE(node, error, "needs exactly one of steps, tokens and epochs");
    int64_t batch_tokens = stage_max_tokens(stage);
    if (max_i64(batch_tokens, stage->batch_size * stage->encoder_length) > MAX_BATCH_TOKENS)
        return FAIL_NODE(node, error, "has more than %s tokens in a batch; lower batch_size",
                         number_format_count(MAX_BATCH_TOKENS).text);
    if (stage->tokens)
        stage->steps = ceil_div(stage->tokens, batch_tokens);
    if ((double)stage->steps * (double)batch_tokens > 2e15)
        return FAIL_NODE(node, error, "has more than 2e15 tokens; lower steps");
    lr_schedule_resolve(&stage->lr_schedule, stage->steps);
    return !stage->mixture_node || mixture_read(pool, stage, sources, error);
}

bool curriculum_read(Pool *pool, const Node *node, StringList sources, Curriculum *curriculum, Error *error)
{
    if (node->kind != NODE_LIST || node->count == 0 || node->count > MAX_STAGES)
        return FAIL_NODE(node, error, "must be a list of 1 to %d stages, each starting with '- '", MAX_STAGES);
    *curriculum = (Curriculum){POOL_NEW(pool, CurriculumStage, node->count), node->count};
    for (int i = 0; i < node->count; i++) {
        curriculum->stages[i].name = pool_format(pool, "stage-%d", i + 1);
        if (!stage_read(pool, node->children[i], sources, &curriculum->stages[i], error))
            return false;
    }
    return true;
}

json_t *curriculum_write(const Curriculum *curriculum, StringList sources)
{
    json_t *list = json_array();
    for (int i = 0; i < curriculum->count; i++) {
        CurriculumStage stage = curriculum->stages[i];
        stage.tokens = 0;
        stage.epochs = 0.0;
        json_t *mixture = json_object();
        for (int source = 0; source < sources.count; source++)
            if (stage.mixture[source] > 0.0)
                json_object_set_new(mixture, sources.items[source], json_real(stage.mixture[source]));
        json_t *object = fields_to_json(stage_fields, &stage);
        json_object_set_new(object, "mixture", mixture);
        json_object_set_new(object, "learning_rate", fields_to_json(lr_schedule_fields, &stage.lr_schedule));
        json_t *objective = objective_write(&stage.objective);
        if (objective)
            json_object_set_new(object, "objective", objective);
        json_array_append_new(list, object);
    }
    return list;
}

int64_t curriculum_steps(const Curriculum *curriculum)
{
    int64_t steps = 0;
    for (int i = 0; i < curriculum->count; i++)
        steps += curriculum->stages[i].steps;
    return steps;
}

CurriculumPosition curriculum_locate(const Curriculum *curriculum, int64_t step)
{
    ASSERT(step >= 1 && step <= curriculum_steps(curriculum));
    CurriculumPosition position = {0, step};
    while (position.step > curriculum->stages[position.stage].steps) {
        position.step -= curriculum->stages[position.stage].steps;
        position.stage++;
    }
    return position;
}

bool curriculum_ends_stage(const Curriculum *curriculum, int64_t step)
{
    for (int i = 0; i < curriculum->count && step > 0; i++)
        step -= curriculum->stages[i].steps;
    return step == 0;
}

int64_t curriculum_comparable_since(const Curriculum *curriculum, int64_t step)
{
    int64_t since = 1;
    int64_t first = 1;
    for (int i = 0; i < curriculum->count && first <= step; i++) {
        const CurriculumStage *stage = &curriculum->stages[i];
        if (stage->objective.kind != OBJECTIVE_SFT || (i > 0 && stage[-1].objective.kind != OBJECTIVE_SFT))
            since = first;
        first += stage->steps;
    }
    return since;
}

int64_t curriculum_tokens(const Curriculum *curriculum, int64_t steps)
{
    int64_t tokens = 0;
    for (const CurriculumStage *stage = curriculum->stages; steps > 0; stage++) {
        if (stage->objective.kind == OBJECTIVE_SFT)
            tokens += min_i64(steps, stage->steps) * stage->batch_size * stage->sequence_length;
        steps -= stage->steps;
    }
    return tokens;
}

double curriculum_stage_lr(const CurriculumStage *stage, int64_t step)
{
    return lr_schedule_at(&stage->lr_schedule, step, stage->steps, stage->batch_size);
}
