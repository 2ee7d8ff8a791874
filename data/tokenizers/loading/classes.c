/* Chooses the tokenizer class as AutoTokenizer does, and builds the components that the class would. */
#include "data/tokenizers/loading/classes.h"

#include "core/config/json.h"
#include "data/tokenizers/components/unicode.h"

#define CLASS_KEY "tokenizer_class"
#define END_OF_TEXT "<|endoftext|>"
#define QWEN_SPLIT_REGEX                                                                                \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|" \
    "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

static const char *const default_token_names[] = {"unk_token", "bos_token", "eos_token", "pad_token"};

static const struct {
    const char *name;
    const char *tokens[COUNT_OF(default_token_names)];
} classes[] = {
    [CLASS_UNKNOWN] = {""},
    [CLASS_PLAIN] = {PLAIN_CLASS},
    [CLASS_GPT2] = {"GPT2Tokenizer", {END_OF_TEXT, END_OF_TEXT, END_OF_TEXT}},
    [CLASS_QWEN2] = {"Qwen2Tokenizer", {END_OF_TEXT, NULL, END_OF_TEXT, END_OF_TEXT}},
    [CLASS_LLAMA] = {"LlamaTokenizer", {"<unk>", "<s>", "</s>"}},
    [CLASS_CODE_LLAMA] = {"CodeLlamaTokenizer", {"<unk>", "<s>", "</s>"}},
    [CLASS_T5] = {"T5Tokenizer", {"<unk>", NULL, "</s>", "<pad>"}},
};

/* The class that a model type takes if the files name none, or always if it `is_forced`. */
typedef struct {
    const char *model_type;
    TokenizerClass class;
    bool is_forced;
} FamilyClass;

static FamilyClass family_find(const char *model_type)
{
    static const FamilyClass families[] = {
        {"gpt2", CLASS_GPT2},           {"t5", CLASS_T5},
        {"qwen3", CLASS_QWEN2},         {"qwen2", CLASS_QWEN2, true},
        {"mistral", CLASS_PLAIN, true}, {"mixtral", CLASS_PLAIN, true},
        {"llava", CLASS_PLAIN, true},   {"minimax_m2", CLASS_PLAIN, true},
    };
    for (int i = 0; model_type && i < COUNT_OF(families); i++)
        if (strcmp(model_type, families[i].model_type) == 0)
            return families[i];
    return (FamilyClass){model_type, model_type ? CLASS_PLAIN : CLASS_UNKNOWN};
}

/* A name may end in "Fast". A class that is not listed is assumed to take its files as they are. */
static TokenizerClass class_find(const char *name)
{
    for (int i = CLASS_GPT2; i < COUNT_OF(classes); i++)
        if (strncmp(name, classes[i].name, strlen(classes[i].name)) == 0)
            return (TokenizerClass)i;
    return name[0] ? CLASS_PLAIN : CLASS_UNKNOWN;
}

/* Returns the component of this type, which may be inside a Sequence, or NULL. */
static json_t *component_find(json_t *component, const char *type, const char *list_key)
{
    if (strcmp(json_string_text(json_member(component, "type")).bytes, type) == 0)
        return component;
    json_t *found = NULL;
    for (size_t i = 0; !found && i < json_array_size(json_member(component, list_key)); i++)
        found = component_find(json_array_get(json_member(component, list_key), i), type, list_key);
    return found;
}

/* Returns whether the vocabulary is of the kind that the class expects. On another kind the class would fail, or lose
 * every space. */
static bool class_fits(TokenizerClass class, const json_t *definition)
{
    const json_t *model = json_member(definition, "model");
    bool is_bpe = json_member(model, "merges") != NULL;
    bool is_byte_level = component_find(json_member(definition, "pre_tokenizer"), "ByteLevel", "pretokenizers") != NULL;
    if (class == CLASS_GPT2 || class == CLASS_QWEN2)
        return is_bpe && is_byte_level;
    if (class == CLASS_T5)
        return !definition || (json_integer_value(json_member(model, "unk_id")) == 2 &&
                               !json_is_true(json_member(model, "byte_fallback")));
    return !definition || (is_bpe && !is_byte_level);
}

/* Returns the class that AutoTokenizer takes for the folder that holds the files. */
static TokenizerClass class_of_folder(const TokenizerSources *sources, const json_t *config)
{
    TokenizerClass class = class_find(json_string_text(json_member(config, CLASS_KEY)).bytes);
    if (!class && sources->config_class)
        class = class_find(sources->config_class);
    FamilyClass family = family_find(sources->config_model_type);
    return !class || (family.is_forced && !json_member(config, "auto_map")) ? family.class : class;
}

TokenizerClass class_resolve_for_merges(TokenizerReader *reader, TokenizerSources *sources,
                                        const TokenizerConfig *config)
{
    TokenizerClass class = class_of_folder(sources, config->json);
    class = class ? class : CLASS_GPT2;
    if (class != CLASS_GPT2 && class != CLASS_QWEN2) {
        reader->path = sources->path;
        reader_fail(reader,
                    VOCAB_JSON_FILE " and " MERGES_TXT_FILE " are read only as GPT2Tokenizer or Qwen2Tokenizer, and "
                                    "this model takes another class; save its " TOKENIZER_JSON_FILE
                                    " with transformers' save_pretrained");
    }
    if (class != class_find(json_string_text(json_member(config->json, CLASS_KEY)).bytes))
        sources_set_config_key(reader->pool, sources, CLASS_KEY, json_string(classes[class].name));
    return class;
}

static TokenizerClass class_choose(const TokenizerSources *sources, const TokenizerConfig *config,
                                   const json_t *definition)
{
    TokenizerClass class = class_of_folder(sources, config->json);
    FamilyClass target = family_find(sources->model_type);
    if (!class && !definition && !sources->model_type)
        return CLASS_UNKNOWN;
    bool as_written = !class || !class_fits(class, definition) || (target.is_forced && class != target.class) ||
                      (definition && json_is_true(json_member(config->json, "trust_remote_code")));
    return as_written ? CLASS_PLAIN : class;
}

/* AutoTokenizer gives every qwen2 model Qwen2Tokenizer, and this undoes that. The class takes tokenizer.json as it is
 * if the config has trust_remote_code, and is passed over if that has an auto_map. Here neither key names any code. */
static void qwen_class_bypass(Pool *pool, TokenizerSources *sources, const TokenizerConfig *config, bool has_definition)
{
    if (!has_definition) {
        sources_set_config_key(pool, sources, "auto_map", json_pack("{s:[n,n]}", "AutoTokenizer"));
        return;
    }
    sources_set_config_key(pool, sources, "trust_remote_code", json_true());
    for (int i = 0; i < COUNT_OF(default_token_names); i++)
        if (!json_object_get(config->json, default_token_names[i]))
            sources_set_config_key(pool, sources, default_token_names[i], json_null());
}

/* Gives a SentencePiece model the file name that its new class looks for, and writes its old defaults into the config.
 * A model that came without a class keeps its BOS, which a class adds only if it is told to. */
static void sentencepiece_retarget(Pool *pool, TokenizerSources *sources, const TokenizerConfig *config,
                                   TokenizerClass class, TokenizerClass named)
{
    sources->files.items[0].name = class == CLASS_T5 ? "spiece.model" : "tokenizer.model";
    if (!json_member(config->json, "add_eos_token"))
        sources_set_config_key(pool, sources, "add_eos_token", json_boolean(named == CLASS_T5));
    if (!named && !sources->config_model_type && !json_member(config->json, "add_bos_token")) {
        json_object_set_new(config->json, "add_bos_token", json_true());
        sources_set_config_key(pool, sources, "add_bos_token", json_true());
    }
}

TokenizerClass class_resolve(TokenizerReader *reader, TokenizerSources *sources, const TokenizerConfig *config,
                             const json_t *definition)
{
    Pool *pool = reader->pool;
    TokenizerClass class = class_choose(sources, config, definition);
    TokenizerClass named = class_find(json_string_text(json_member(config->json, CLASS_KEY)).bytes);
    if (class != named)
        sources_set_config_key(pool, sources, CLASS_KEY, json_string(classes[class].name));
    if (class != named && !definition)
        sentencepiece_retarget(pool, sources, config, class, named);
    FamilyClass target = family_find(sources->model_type);
    if (target.is_forced && class != target.class)
        qwen_class_bypass(pool, sources, config, definition != NULL);
    return class;
}

bool class_is_legacy(TokenizerReader *reader, TokenizerClass class, const TokenizerConfig *config)
{
    if (class == CLASS_T5 || class == CLASS_CODE_LLAMA)
        return class == CLASS_T5;
    /* To transformers a null is false, and only an absent key takes the default. */
    bool has_key = class && json_object_get(config->json, "legacy");
    return reader_bool(reader, config->json, "legacy", class != CLASS_LLAMA && !has_key);
}

static json_t *metaspace_pack(const char *scheme, bool splits)
{
    return json_pack("{s:s,s:s,s:s,s:b}", "type", "Metaspace", "replacement", SPACE_MARK, "prepend_scheme", scheme,
                     "split", splits);
}

static json_t *byte_level_components(bool is_qwen, bool prefixed)
{
    json_t *pre_tokenizer =
        json_pack("{s:s,s:b,s:b}", "type", "ByteLevel", "add_prefix_space", prefixed, "use_regex", !is_qwen);
    if (is_qwen)
        pre_tokenizer = json_pack("{s:s,s:[{s:s,s:{s:s},s:s},o]}", "type", "Sequence", "pretokenizers", "type", "Split",
                                  "pattern", "Regex", QWEN_SPLIT_REGEX, "behavior", "Isolated", pre_tokenizer);
    return json_pack("{s:o*,s:o,s:{s:s},s:{s:b,s:b}}", "normalizer", is_qwen ? json_pack("{s:s}", "type", "NFC") : NULL,
                     "pre_tokenizer", pre_tokenizer, "decoder", "type", "ByteLevel", "model", "byte_fallback", false,
                     "ignore_merges", false);
}

static json_t *llama_components(bool prefixed, bool legacy)
{
    json_t *decoders = json_pack("[{s:s,s:{s:s},s:s},{s:s},{s:s}]", "type", "Replace", "pattern", "String", SPACE_MARK,
                                 "content", " ", "type", "ByteFallback", "type", "Fuse");
    if (prefixed)
        json_array_append_new(decoders,
                              json_pack("{s:s,s:s,s:i,s:i}", "type", "Strip", "content", " ", "start", 1, "stop", 0));
    const char *scheme = legacy ? "always" : "first";
    return json_pack("{s:o,s:{s:s,s:o},s:{s:b,s:b}}", "pre_tokenizer",
                     metaspace_pack(prefixed ? scheme : "never", false), "decoder", "type", "Sequence", "decoders",
                     decoders, "model", "byte_fallback", true, "ignore_merges", false);
}

/* For this class Python parses the Unigram scores, and gets their last bits right. */
static json_t *t5_components(const json_t *definition)
{
    return json_pack("{s:O*,s:{s:s,s:[{s:s},o]},s:o,s:{s:b}}", "normalizer",
                     component_find(json_member(definition, "normalizer"), "Precompiled", "normalizers"),
                     "pre_tokenizer", "type", "Sequence", "pretokenizers", "type", "WhitespaceSplit",
                     metaspace_pack("always", true), "decoder", metaspace_pack("always", true), "model", "exact_scores",
                     true);
}

json_t *class_components(TokenizerReader *reader, TokenizerClass class, const TokenizerConfig *config,
                         const json_t *definition)
{
    if (class <= CLASS_PLAIN)
        return NULL;
    if (class == CLASS_T5)
        return json_own(reader->pool, t5_components(definition));
    bool is_byte_level = class == CLASS_GPT2 || class == CLASS_QWEN2;
    bool prefixed = reader_bool(reader, config->json, "add_prefix_space", !is_byte_level);
    return json_own(reader->pool, is_byte_level ? byte_level_components(class == CLASS_QWEN2, prefixed)
                                                : llama_components(prefixed, class_is_legacy(reader, class, config)));
}

json_t *class_special_tokens(Pool *pool, TokenizerClass class, const TokenizerConfig *config)
{
    json_t *special_tokens = json_own(pool, json_object());
    for (int i = 0; i < COUNT_OF(default_token_names); i++)
        if (classes[class].tokens[i] && !json_object_get(config->json, default_token_names[i]))
            json_object_set_new(special_tokens, default_token_names[i], json_string(classes[class].tokens[i]));
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (config->json, key, value) {
        const char *suffix = strrchr(key, '_');
        if (suffix && strcmp(suffix, "_token") == 0 && json_is_string(value))
            json_object_set(special_tokens, key, value);
    }
    return special_tokens;
}
