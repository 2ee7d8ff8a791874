/* Reads generation_config.json and --override-generation-config. */
#include "launch/common/inference/generation_config.h"

#include <float.h>
#include <math.h>

#include "core/buffer.h"
#include "core/config/json.h"
#include "core/text.h"

#define OVERRIDE "--override-generation-config"
#define AT(member) offsetof(GenerationConfig, member)

static const Field scalar_fields[] = {
    {FIELD("temperature", FIELD_REAL, AT(sampling.temperature)), .default_value = "1", .max = 1e6},
    {FIELD("top_p", FIELD_REAL, AT(sampling.top_p)), .default_value = "1", .max = 1},
    {FIELD("top_k", FIELD_INTEGER, AT(sampling.top_k)), .min = -1, .max = 0x1p63},
    {FIELD("min_p", FIELD_REAL, AT(sampling.min_p)), .max = 1},
    {FIELD("repetition_penalty", FIELD_REAL, AT(sampling.repetition_penalty)), .min = 1e-6, .max = 1e6},
    {FIELD("do_sample", FIELD_BOOLEAN, AT(do_sample))},
    {FIELD("no_repeat_ngram_size", FIELD_INTEGER, AT(processors.no_repeat_ngram_size)), .max = 0x1p62},
    {FIELD("min_length", FIELD_INTEGER, AT(processors.min_length)), .max = 0x1p62},
    {FIELD("min_new_tokens", FIELD_INTEGER, AT(processors.min_new_tokens)), .max = 0x1p62},
    {FIELD("max_length", FIELD_INTEGER, AT(max_length)), .max = 0x1p62},
    {FIELD("max_new_tokens", FIELD_INTEGER, AT(max_new_tokens)), .max = 0x1p62},
    {0},
};

/* These keys are not supported. Each may be null, false, an empty list, or the neutral number that asks for nothing.
 * Keys that are in no table of this file change no token, or act only together with one of these. */
static const struct {
    const char *key;
    double neutral;       /* NaN if there is none */
    bool is_for_sampling; /* greedy decoding ignores it */
} unsupported_keys[] = {
    {"num_beams", 1},
    {"num_return_sequences", 1},
    {"penalty_alpha", 0},
    {"guidance_scale", 1},
    {"encoder_repetition_penalty", 1},
    {"encoder_no_repeat_ngram_size", 0},
    {"exponential_decay_length_penalty", NAN},
    {"max_time", NAN},
    {"constraints", NAN},
    {"force_words_ids", NAN},
    {"dola_layers", NAN},
    {"token_healing", NAN},
    {"watermarking_config", NAN},
    {.key = "typical_p", .neutral = 1, .is_for_sampling = true},
    {.key = "epsilon_cutoff", .neutral = 0, .is_for_sampling = true},
    {.key = "eta_cutoff", .neutral = 0, .is_for_sampling = true},
    {.key = "top_h", .neutral = NAN, .is_for_sampling = true},
};

typedef struct {
    Pool *pool;
    const Inference *inference;
    const Node *root;
    GenerationConfig *config;
    Error *error;
} GenerationConfigReader;

static bool unsupported_key_fail(const char *key, Error *error)
{
    return FAIL_INPUT(error,
                      "generation_config.json: %s is not supported, and would change the output; to do without it, "
                      "give " OVERRIDE " '{\"%s\": null}'",
                      key, key);
}

static bool value_is_neutral(const json_t *value, double neutral)
{
    return !value || json_is_null(value) || json_is_false(value) || (json_is_array(value) && !json_array_size(value)) ||
           (json_is_number(value) && json_number_value(value) == neutral);
}

static bool unsupported_keys_check(const json_t *object, GenerationConfig *config, Error *error)
{
    for (int i = 0; i < COUNT_OF(unsupported_keys); i++) {
        if (value_is_neutral(json_object_get(object, unsupported_keys[i].key), unsupported_keys[i].neutral))
            continue;
        if (!unsupported_keys[i].is_for_sampling)
            return unsupported_key_fail(unsupported_keys[i].key, error);
        config->unsupported_sampling_key = unsupported_keys[i].key;
    }
    return true;
}

static bool scalars_read(const GenerationConfigReader *reader)
{
    GenerationConfig *config = reader->config;
    for (const Field *field = scalar_fields; field->key; field++) {
        const Node *node = node_get(reader->root, field->key);
        field_set_default(field, config);
        if (node && !field_read(node, field, config, reader->error))
            return false;
    }
    if (node_get(reader->root, "do_sample") && !config->do_sample)
        config->sampling.temperature = 0.0;
    /* As in transformers, min_new_tokens takes precedence. */
    if (node_get(reader->root, "min_new_tokens"))
        config->processors.min_length = 0;
    return true;
}

/* A single value counts as a list of one, and none as an empty list. */
static int item_count(const Node *node)
{
    if (!node)
        return 0;
    return node->kind == NODE_LIST ? node->count : 1;
}

static const Node *item_at(const Node *node, int index)
{
    return node->kind == NODE_LIST ? node->children[index] : node;
}

/* What to do with an id outside the model's vocabulary. */
typedef enum { OOV_REFUSE, OOV_DROP } OutOfVocabulary;

static bool ids_read(const GenerationConfigReader *reader, const Node *node, OutOfVocabulary out_of_vocabulary,
                     Tokens *tokens)
{
    int64_t vocab_size = reader->inference->model.vocab_size;
    Field field = {.key = "id", .type = FIELD_INTEGER, .min = -0x1p62, .max = 0x1p62};
    if (out_of_vocabulary == OOV_REFUSE)
        field = (Field){.key = "id", .type = FIELD_INTEGER, .max = (double)(vocab_size - 1)};
    *tokens = (Tokens){POOL_NEW(reader->pool, int32_t, item_count(node))};
    for (int i = 0; i < item_count(node); i++) {
        int64_t id = 0;
        if (!field_read(item_at(node, i), &field, &id, reader->error))
            return false;
        if (range_contains((Range){0, vocab_size}, id))
            tokens->ids[tokens->count++] = (int32_t)id;
    }
    return true;
}

static const struct {
    const char *key;
    OutOfVocabulary out_of_vocabulary;
    size_t offset;
} id_lists[] = {
    {"eos_token_id", OOV_DROP, AT(processors.eos_tokens)},
    {"suppress_tokens", OOV_DROP, AT(processors.suppress_tokens)},
    {"begin_suppress_tokens", OOV_DROP, AT(processors.begin_suppress_tokens)},
    {"forced_bos_token_id", OOV_REFUSE, AT(processors.forced_bos)},
    {"forced_eos_token_id", OOV_REFUSE, AT(processors.forced_eos)},
};

static bool id_lists_read(const GenerationConfigReader *reader)
{
    for (int i = 0; i < COUNT_OF(id_lists); i++) {
        Tokens *tokens = (Tokens *)((char *)reader->config + id_lists[i].offset);
        if (!ids_read(reader, node_get(reader->root, id_lists[i].key), id_lists[i].out_of_vocabulary, tokens))
            return false;
    }
    Tokens start;
    if (!ids_read(reader, node_get(reader->root, "decoder_start_token_id"), OOV_DROP, &start))
        return false;
    reader->config->decoder_start_token =
        start.count ? start.ids[0] : reader->inference->model.encoder.decoder_start_token;
    return true;
}

static bool sequence_read(const GenerationConfigReader *reader, const Node *node, Tokens *tokens)
{
    if (node->kind != NODE_LIST || !node->count)
        return FAIL_NODE(node, reader->error, "must be a list of token ids");
    return ids_read(reader, node, OOV_REFUSE, tokens);
}

/* As in transformers, an EOS token alone is never a bad word. */
static bool bad_words_read(const GenerationConfigReader *reader)
{
    LogitsProcessors *processors = &reader->config->processors;
    const Node *list = node_get(reader->root, "bad_words_ids");
    for (int i = 0; i < item_count(list); i++) {
        Tokens word;
        if (!sequence_read(reader, item_at(list, i), &word))
            return false;
        if (word.count > 1 || !generation_config_is_eos(reader->config, word.ids[0]))
            POOL_APPEND(reader->pool, processors->bad_words, processors->bad_word_count, word);
    }
    return true;
}

/* If a sequence is listed twice, its later bias counts. So the list is read backwards. */
static bool sequence_biases_read(const GenerationConfigReader *reader)
{
    static const Field bias_field = {.key = "bias", .type = FIELD_REAL, .min = -1e30, .max = 1e30};
    LogitsProcessors *processors = &reader->config->processors;
    const Node *list = node_get(reader->root, "sequence_bias");
    json_t *seen = json_own(reader->pool, json_object());
    for (int i = item_count(list) - 1; i >= 0; i--) {
        const Node *pair = item_at(list, i);
        Tokens tokens;
        double bias = 0.0;
        if (pair->kind != NODE_LIST || pair->count != 2)
            return FAIL_NODE(pair, reader->error, "must be a list of token ids and a number, as in [[4, 2], -1.5]");
        if (!sequence_read(reader, pair->children[0], &tokens) ||
            !field_read(pair->children[1], &bias_field, &bias, reader->error))
            return false;
        size_t size = (size_t)tokens.count * sizeof *tokens.ids;
        if (!json_object_getn(seen, (const char *)tokens.ids, size))
            POOL_APPEND(reader->pool, processors->sequence_biases, processors->sequence_bias_count,
                        ((SequenceBias){tokens, (float)bias}));
        json_object_setn_new_nocheck(seen, (const char *)tokens.ids, size, json_true());
    }
    return true;
}

static bool stop_strings_read(const GenerationConfigReader *reader)
{
    const Inference *inference = reader->inference;
    GenerationConfig *config = reader->config;
    const Node *list = node_get(reader->root, "stop_strings");
    for (int i = 0; i < item_count(list); i++) {
        const Node *item = item_at(list, i);
        if (item->kind != NODE_SCALAR || !item->quoted || !item->text[0])
            return FAIL_NODE(item, reader->error, "must be a string that is not empty");
        if (!inference->assets.has_tokenizer && !inference->settings.dry_run)
            return FAIL_NODE(list, reader->error, "needs a tokenizer; put the model's tokenizer.json beside it");
        POOL_APPEND(reader->pool, config->stop_strings, config->stop_string_count,
                    stop_string_compile(reader->pool, text_of(item->text)));
    }
    return true;
}

static StringList known_keys(Pool *pool)
{
    static const char *const others[] = {"decoder_start_token_id", "bad_words_ids", "sequence_bias", "stop_strings"};
    StringList keys = {0};
    for (const Field *field = scalar_fields; field->key; field++)
        POOL_APPEND(pool, keys.items, keys.count, field->key);
    for (int i = 0; i < COUNT_OF(id_lists); i++)
        POOL_APPEND(pool, keys.items, keys.count, id_lists[i].key);
    for (int i = 0; i < COUNT_OF(others); i++)
        POOL_APPEND(pool, keys.items, keys.count, others[i]);
    for (int i = 0; i < COUNT_OF(unsupported_keys); i++)
        POOL_APPEND(pool, keys.items, keys.count, unsupported_keys[i].key);
    return keys;
}

/* A model's file may have keys that choose no token, but whoever overrides one expects it to act. */
static bool override_apply(Pool *pool, json_t *object, const char *override, Error *error)
{
    json_t *changes = json_loads(override, JSON_REJECT_DUPLICATES, NULL);
    if (!changes || json_typeof(json_own(pool, changes)) != JSON_OBJECT)
        return FAIL_INPUT(error, OVERRIDE " takes a JSON object, as in '{\"num_beams\": 1}'");
    StringList known = known_keys(pool);
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (changes, key, value) {
        if (string_list_contains(known, key) || (json_is_null(value) && json_object_get(object, key)))
            continue;
        const char *closest = text_closest_match(key, known);
        return FAIL_INPUT(error, OVERRIDE ": '%.200s' is no key that changes the output; %s", key,
                          closest ? pool_format(pool, "did you mean '%s'?", closest) : "leave it out");
    }
    json_object_update(object, changes);
    return true;
}

bool generation_config_read(const Inference *inference, const char *override, const GenerationConfig **read,
                            Error *error)
{
    Pool *pool = inference->session->pool;
    json_t *object = json_own(pool, json_copy(inference->assets.generation_config));
    if (override && !override_apply(pool, object, override, error))
        return false;
    GenerationConfig *config = POOL_NEW(pool, GenerationConfig, 1);
    *read = config;
    config->sampling.processors = &config->processors;
    config->max_new_tokens = LENGTH_UNSET;
    config->max_length = LENGTH_UNSET;
    Node origin = {.origin = override ? "generation_config.json with " OVERRIDE : "generation_config.json"};
    GenerationConfigReader reader = {
        .pool = pool,
        .inference = inference,
        .root = json_to_node(pool, object, &origin),
        .config = config,
        .error = error,
    };
    return unsupported_keys_check(object, config, error) && scalars_read(&reader) && id_lists_read(&reader) &&
           bad_words_read(&reader) && sequence_biases_read(&reader) && stop_strings_read(&reader);
}

bool generation_config_resolve_sampling(const GenerationConfig *config, SamplingParams *sampling, Error *error)
{
    /* The engine takes 0 to mean off. Users write a top_k of -1 for that, and a top_p of 0 to keep just one token. */
    sampling->top_k = max_i64(0, sampling->top_k);
    sampling->top_p = fmax(DBL_MIN, sampling->top_p);
    return sampling->temperature == 0.0 || !config->unsupported_sampling_key ||
           unsupported_key_fail(config->unsupported_sampling_key, error);
}

bool generation_config_max_tokens(const GenerationConfig *config, int64_t prompt_length, int64_t default_max_tokens,
                                  int64_t *max_tokens, Error *error)
{
    if (config->max_new_tokens != LENGTH_UNSET) {
        *max_tokens = config->max_new_tokens;
        return true;
    }
    *max_tokens = default_max_tokens;
    if (config->max_length == LENGTH_UNSET)
        return true;
    if (prompt_length >= config->max_length)
        return FAIL_INPUT(error, "generation_config.json: a max_length of %lld leaves no room after %lld tokens",
                          (long long)config->max_length, (long long)prompt_length);
    *max_tokens = min_i64(default_max_tokens, config->max_length - prompt_length);
    return true;
}

bool generation_config_is_eos(const GenerationConfig *config, int32_t id)
{
    Tokens eos_tokens = config->processors.eos_tokens;
    for (int64_t i = 0; i < eos_tokens.count; i++)
        if (eos_tokens.ids[i] == id)
            return true;
    return false;
}

const char *generation_config_failure_hint(const GenerationConfig *config)
{
    return logits_processors_can_ban(&config->processors) ? ", or generation_config.json has banned every token" : "";
}
