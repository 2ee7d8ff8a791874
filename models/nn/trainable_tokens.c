#include "models/nn/trainable_tokens.h"

#include "models/nn/lora.h"

const char *trainable_tokens_name(Pool *pool, const char *module)
{
    return pool_format(pool, "%s.token_adapter.trainable_tokens_delta", module);
}

static void runs_find(Pool *pool, TrainableTokens *tokens)
{
    const int32_t *ids = tokens->ids.ids;
    for (int64_t row = 0; row < tokens->ids.count; row++) {
        if (row == 0 || ids[row] != ids[row - 1] + 1)
            POOL_APPEND(pool, tokens->runs.items, tokens->runs.count, ((TokenRun){{row, 0}, ids[row]}));
        tokens->runs.items[tokens->runs.count - 1].rows.count++;
    }
}

void trainable_tokens_attach(Model *model, TrainableTokens *tokens)
{
    const ParameterSpec *table = &model->parameters[tokens->table.index];
    const char *name = trainable_tokens_name(model->pool, weight_module_name(model->pool, table->parts[0].name));
    ParameterSpec rows = {.parts = {{name, tokens->ids.count}},
                          .columns = table->columns,
                          .init_std = table->init_std,
                          .keep_row_major = true};
    bool is_tied = table->use_count > 1;
    int unit = model_first_use(model, (Range){0, model->unit_count}, tokens->table);
    tokens->rows = model_add_parameter_to(model, unit, rows);
    if (is_tied)
        model_share_parameter(model, tokens->rows); /* the head is the last unit */
    runs_find(model->pool, tokens);
}

bool token_ids_cover(Tokens ids, Range range)
{
    int64_t covered = 0;
    for (int64_t i = 0; i < ids.count; i++)
        covered += range_contains(range, ids.ids[i]);
    return covered == range.count;
}

const TrainableTokens *trainable_tokens_of(const Model *model, Parameter table)
{
    for (int i = 0; model->lora && i < model->lora->tokens.count; i++)
        if (model->lora->tokens.items[i].table.index == table.index)
            return &model->lora->tokens.items[i];
    return NULL;
}
