/* PEFT's trainable tokens: under LoRA a small parameter takes the place of some rows of the embedding or the LM head,
 * so that those train while the rest of the table stays in the base. */
#pragma once

#include "data/tokens.h"
#include "models/nn/model.h"

/* An embedding and an untied head. */
enum { MAX_VOCAB_TABLES = 2 };

/* Consecutive rows of the parameter that stand for consecutive ids. */
typedef struct {
    Range rows;
    int64_t first_id;
} TokenRun;

typedef struct {
    TokenRun *items;
    int count;
} TokenRuns;

typedef struct {
    const char *module; /* transformers' name of the table's module */
    Parameter table;
    Tokens ids; /* distinct, and in the order of the rows */

    /* trainable_tokens_attach sets the rest. */
    Parameter rows; /* [ids, hidden], replicated */
    TokenRuns runs;
} TrainableTokens;

typedef struct {
    TrainableTokens items[MAX_VOCAB_TABLES];
    int count;
} TrainableTokensList;

/* Adds the rows to the units that use the table, as MODULE.token_adapter.trainable_tokens_delta under our own name of
 * the module. Despite PEFT's name they replace the table's rows, and are not added to them. */
void trainable_tokens_attach(Model *model, TrainableTokens *tokens);

/* Returns what replaces rows of a table, or NULL. */
const TrainableTokens *trainable_tokens_of(const Model *model, Parameter table);

/* Returns what PEFT calls the rows of a module. */
const char *trainable_tokens_name(Pool *pool, const char *module);

/* Returns whether each id in `range` is one of `ids`, which are distinct. */
bool token_ids_cover(Tokens ids, Range range);

/* Returns the part of a run that stands for some of `ids`, which may have no rows. */
static inline TokenRun token_run_within(TokenRun run, Range ids)
{
    Range common = range_intersect((Range){run.first_id, run.rows.count}, ids);
    return (TokenRun){{run.rows.first + common.first - run.first_id, common.count}, common.first};
}
