/* Grows the vocabulary only by rows that added tokens take. Any other mismatch is left for the usual checks. */
#include "models/training/config/job_tokens.h"

#include "core/config/json.h"
#include "data/tokenizers/special_tokens.h"
#include "models/families/lora_tokens.h"
#include "models/families/registry.h"
#include "models/training/config/job_model.h"

static bool grows_by_tokens(Tokens ids, int64_t size, int64_t new_size)
{
    return new_size > size && token_ids_cover(ids, (Range){size, new_size - size});
}

static bool vocabulary_resize(Pool *pool, TrainJob *job, int64_t size, Error *error)
{
    json_t *config = json_own(pool, json_deep_copy(job->model.config));
    json_t *text_config = json_object_get(config, "text_config");
    json_object_set_new(text_config ? text_config : config, "vocab_size", json_integer(size));
    return job_build_model(pool, job, json_to_node(pool, config, job->recipe.model_node), error);
}

/* Under LoRA the tokens' rows train as trainable tokens. The ids enter the recipe's LoRA config, which a checkpoint
 * records. */
static bool rows_make_trainable(Pool *pool, TrainJob *job, Tokens ids, Error *error)
{
    Recipe *recipe = &job->recipe;
    if (!recipe->lora)
        return true;
    json_t *indices = json_own(pool, lora_tokens_write(&job->model, ids));
    if (json_equal(indices, json_own(pool, lora_tokens_write(&job->model, (Tokens){0}))))
        return true;
    if (job->source.lora)
        return FAIL_NODE(recipe->add_tokens_node, error,
                         "has tokens that the adapter %s does not train, and it goes on as it is; merge it with "
                         "minx-convert, and start a new one on the result",
                         job->source.name);
    LoraConfig *lora = POOL_NEW(pool, LoraConfig, 1);
    *lora = *recipe->lora;
    Node *node = json_to_node(pool, indices, recipe->add_tokens_node);
    node->parent = recipe->add_tokens_node->parent;
    node->key = recipe->add_tokens_node->key;
    lora->trainable_token_indices = node;
    recipe->lora = lora;
    return vocabulary_resize(pool, job, job->model.vocab_size, error);
}

/* Its config may be invalid until the recipe's overrides mend it, and then counts as agreeing with them. */
static int64_t pretrained_vocab_size(Pool *pool, const TrainJob *job, int64_t configured)
{
    Model pretrained;
    return model_from_config(pool, job->source.config, &pretrained, &(Error){0}) ? pretrained.vocab_size : configured;
}

static bool tokenizer_extend(Pool *pool, TrainJob *job, Error *error)
{
    const Recipe *recipe = &job->recipe;
    Tokenizer *tokenizer = &job->assets.tokenizer;
    if (vision_is_classifier(job->model.vision))
        return FAIL_NODE(recipe->add_tokens_node, error, "has no meaning for a classifier; remove it");
    const char *model_type = json_string_value(json_object_get(job->model.config, "model_type"));
    if (!tokenizer_add_special_tokens(pool, tokenizer, recipe->add_tokens, model_type, error)) {
        node_prefix_path(recipe->add_tokens_node, error);
        return false;
    }
    job->added_token_ids = (Tokens){POOL_NEW(pool, int32_t, recipe->add_tokens.count), recipe->add_tokens.count};
    for (int i = 0; i < recipe->add_tokens.count; i++)
        job->added_token_ids.ids[i] = tokenizer_token_to_id(tokenizer, recipe->add_tokens.items[i]);
    return true;
}

bool job_add_tokens(Pool *pool, TrainJob *job, Error *error)
{
    if (!job->recipe.add_tokens.count)
        return true;
    int64_t first_new_id = job->assets.tokenizer.vocab_size;
    if (!tokenizer_extend(pool, job, error))
        return false;
    int64_t id_count = job->assets.tokenizer.vocab_size;
    int64_t configured = job->model.vocab_size;
    int64_t size = grows_by_tokens(job->added_token_ids, configured, id_count) ? id_count : configured;

    /* A resolved recipe states the grown size, and a tokenizer may already have tokens that the weights lack. */
    int64_t stored = job->recipe.from ? pretrained_vocab_size(pool, job, configured) : size;
    AddedRows *added = &job->source.added_rows;
    if (grows_by_tokens(job->added_token_ids, stored, size)) {
        added->missing = size - stored;
        first_new_id = min_i64(first_new_id, stored);
    }
    added->averaged = (Range){first_new_id, id_count - first_new_id};
    /* A tokenizer that still does not fit is reported next. */
    return vocabulary_resize(pool, job, size, error) &&
           (size < id_count || rows_make_trainable(pool, job, job->added_token_ids, error));
}

bool job_assume_added_tokens(Pool *pool, TrainJob *job, Error *error)
{
    const Recipe *recipe = &job->recipe;
    if (!recipe->add_tokens.count || job->source.lora)
        return true;
    int64_t configured = job->model.vocab_size;
    int64_t stored = recipe->from ? pretrained_vocab_size(pool, job, configured) : configured;
    int64_t size = configured == stored ? stored + recipe->add_tokens.count : configured;
    if (size > stored && size - stored <= recipe->add_tokens.count)
        job->source.added_rows.missing = size - stored;
    Tokens ids = {POOL_NEW(pool, int32_t, recipe->add_tokens.count), min_i64(size, recipe->add_tokens.count)};
    for (int64_t i = 0; i < ids.count; i++)
        ids.ids[i] = (int32_t)(size - ids.count + i);
    bool knows_ids = recipe->lora && recipe->lora->trainable_token_indices;
    return vocabulary_resize(pool, job, size, error) && (knows_ids || rows_make_trainable(pool, job, ids, error));
}
