/* Reads and writes trainable_token_indices. */
#include "models/families/lora_tokens.h"

#include <string.h>

#include "core/config/json.h"

enum { MAX_TRAINABLE_TOKENS = 32768, MAX_ID = (1 << 24) - 1 };

static const HfTensor *table_tensor(const Model *model, const Schema *schema, Parameter table)
{
    return &schema->tensors[schema_tensors_of_part(schema, model->parameters[table.index].parts[0].name).first];
}

/* Lists a model's vocabulary tables, the embedding first, without ids. */
static TrainableTokensList tables_list(Pool *pool, const Model *model, const Schema *schema)
{
    TrainableTokensList tables = {0};
    for (Parameter table = {0}; table.index < model->parameter_count; table.index++)
        if (model->parameters[table.index].is_vocab_table)
            tables.items[tables.count++] = (TrainableTokens){
                .module = weight_module_name(pool, table_tensor(model, schema, table)->name), .table = table};
    return tables;
}

static bool ids_read(const Model *model, const Node *list, Tokens *ids, Error *error)
{
    if (list->kind != NODE_LIST || !list->count)
        return FAIL_NODE(list, error, "must be a list of token ids");
    if (list->count > MAX_TRAINABLE_TOKENS)
        return FAIL_NODE(list, error, "has %d ids, and the limit is %d", list->count, MAX_TRAINABLE_TOKENS);
    Pool pool = {0};
    Field id_field = {.type = FIELD_INTEGER, .max = (double)(model->vocab_size - 1)};
    bool *is_listed = POOL_NEW(&pool, bool, model->vocab_size);
    *ids = (Tokens){POOL_NEW(model->pool, int32_t, list->count), list->count};
    bool ok = true;
    for (int i = 0; ok && i < list->count; i++) {
        int64_t id = 0;
        ok = field_read(list->children[i], &id_field, &id, error) &&
             (!is_listed[id] || FAIL_NODE(list->children[i], error, "repeats %lld; list each id once", (long long)id));
        ids->ids[i] = (int32_t)id;
        is_listed[ok ? id : 0] = true;
    }
    pool_free(&pool);
    return ok;
}

static bool name_ends_with(const char *name, const char *ending)
{
    return strlen(name) >= strlen(ending) && strcmp(name + strlen(name) - strlen(ending), ending) == 0;
}

static bool module_ids_read(const Model *model, const Node *map, const char *module, Tokens *ids, bool *is_used,
                            Error *error)
{
    for (int i = 0; i < map->count; i++) {
        if (map->children[i]->key[0] && name_ends_with(module, map->children[i]->key)) {
            is_used[i] = true;
            return ids_read(model, map->children[i], ids, error);
        }
    }
    return true;
}

static bool ids_equal(Tokens a, Tokens b)
{
    return a.count == b.count && memcmp(a.ids, b.ids, (size_t)a.count * sizeof *a.ids) == 0;
}

static bool map_read(const Model *model, const Schema *schema, const Node *map, TrainableTokensList *tables,
                     Error *error)
{
    bool *is_used = POOL_NEW(model->pool, bool, map->count);
    for (TrainableTokens *table = tables->items; table < tables->items + tables->count; table++) {
        StringList tied = table_tensor(model, schema, table->table)->tied_names;
        const char *head = tied.count ? weight_module_name(model->pool, tied.items[0]) : "";
        Tokens of_head = {0};
        if (!module_ids_read(model, map, table->module, &table->ids, is_used, error) ||
            !module_ids_read(model, map, head, &of_head, is_used, error))
            return false;
        if (of_head.count && !ids_equal(table->ids, of_head))
            return FAIL_NODE(map, error, "gives %s other ids than %s, to which it is tied, and MINX cannot untie them",
                             head, table->module);
    }
    for (int i = 0; i < map->count; i++)
        if (!is_used[i])
            return FAIL_NODE(map->children[i], error, "must name the embedding, %s, or lm_head, and each only once",
                             tables->items[0].module);
    return true;
}

bool lora_tokens_select(const Model *model, const Schema *schema, const LoraConfig *config, const bool *is_saved,
                        TrainableTokensList *tokens, Error *error)
{
    const Node *node = config->trainable_token_indices;
    *tokens = (TrainableTokensList){0};
    if (!node || (node->kind != NODE_SCALAR && !node->count))
        return true;
    /* PEFT gives the rows to the two stacks only under some configs. */
    if (encoder_reads_prompts(&model->encoder))
        return FAIL_NODE(node, error,
                         "is not supported for %s under LoRA; name its tables in modules_to_save to train all rows",
                         model->architecture);
    TrainableTokensList tables = tables_list(model->pool, model, schema);
    bool ok = node->kind == NODE_MAP ? map_read(model, schema, node, &tables, error)
                                     : ids_read(model, node, &tables.items[0].ids, error);
    for (const TrainableTokens *table = tables.items; ok && table < tables.items + tables.count; table++) {
        if (!table->ids.count)
            continue;
        /* One of PEFT's adapters may hold a table that it did not train. */
        if (is_saved[table->table.index] && !config->ignores_unmatched)
            return FAIL_NODE(node, error, "has rows of %s, which modules_to_save trains in full; remove one of the two",
                             table->module);
        tokens->items[tokens->count++] = *table;
    }
    return ok;
}

static int64_t id_end(const Node *node)
{
    int64_t id = 0;
    if (node->kind == NODE_SCALAR)
        return field_read(node, &(Field){.type = FIELD_INTEGER, .max = MAX_ID}, &id, &(Error){0}) ? id + 1 : 0;
    int64_t end = 0;
    for (int i = 0; i < node->count; i++)
        end = max_i64(end, id_end(node->children[i]));
    return end;
}

int64_t lora_tokens_id_end(const LoraConfig *config)
{
    return config->trainable_token_indices ? id_end(config->trainable_token_indices) : 0;
}

/* The ids that join come in ascending order, which makes the fewest runs. */
static json_t *ids_write(Pool *pool, const Model *model, Parameter table, Tokens joining)
{
    const TrainableTokens *present = trainable_tokens_of(model, table);
    json_t *list = json_array();
    bool *joins = POOL_NEW(pool, bool, model->vocab_size);
    for (int64_t i = 0; i < joining.count; i++)
        joins[joining.ids[i]] = model->parameters[table.index].in_base;
    for (int64_t i = 0; present && i < present->ids.count; i++) {
        json_array_append_new(list, json_integer(present->ids.ids[i]));
        joins[present->ids.ids[i]] = false;
    }
    for (int64_t id = 0; id < model->vocab_size; id++)
        if (joins[id])
            json_array_append_new(list, json_integer(id));
    return list;
}

json_t *lora_tokens_write(const Model *model, Tokens ids)
{
    Pool pool = {0};
    Model base = model_without_adapter(model);
    Schema schema = schema_bind(&pool, &base);
    TrainableTokensList tables = tables_list(&pool, &base, &schema);
    json_t *map = json_object();
    for (const TrainableTokens *table = tables.items; table < tables.items + tables.count; table++) {
        json_t *list = json_own(&pool, ids_write(&pool, model, table->table, ids));
        if (json_array_size(list))
            json_object_set(map, table->module, list);
    }
    pool_free(&pool);
    return map;
}
