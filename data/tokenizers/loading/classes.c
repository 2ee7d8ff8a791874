#include "data/tokenizers/loading/classes.h"

#include "core/config/json.h"
#include "data/tokenizers/components/unicode.h"

#define CLASS_KEY "tokenizer_class"
#define END_OF_TEXT "<|endoftext|>"
#define QWEN_WORDS                                                                                      \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|" \
    "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

static const char *const default_roles[] = {"unk_token", "bos_token", "eos_token", "pad_token"};

static const struct {
    const char *name;
    const char *tokens[COUNT_OF(default_roles)];
} classes[] = {
    [CLASS_UNKNOWN] = {""},
    [CLASS_PLAIN] = {PLAIN_CLASS},
    [CLASS_GPT2] = {"GPT2Tokenizer", {END_OF_TEXT, END_OF_TEXT, END_OF_TEXT}},
    [CLASS_QWEN2] = {"Qwen2Tokenizer", {END_OF_TEXT, NULL, END_OF_TEXT, END_OF_TEXT}},
    [CLASS_LLAMA] = {"LlamaTokenizer", {"<unk>", "<s>", "</s>"}},
    [CLASS_CODE_LLAMA] = {"CodeLlamaTokenizer", {"<unk>", "<s>", "</s>"}},
    [CLASS_T5] = {"T5Tokenizer", {"<unk>", NULL, "</s>", "<pad>"}},
};

/* The class that a family takes where the files name none, or if it is `imposed`, always. */
typedef struct {
    const char *model_type;
    TokenizerClass class;
    bool imposed;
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

/* A name may end in "Fast". One that is not listed is taken to build what its files say. */
static TokenizerClass class_find(const char *name)
{
    for (int i = CLASS_GPT2; i < COUNT_OF(classes); i++)
        if (strncmp(name, classes[i].name, strlen(classes[i].name)) == 0)
            return (TokenizerClass)i;
    return name[0] ? CLASS_PLAIN : CLASS_UNKNOWN;
}

/* A section's part of this type, which a Sequence may hold; or NULL. */
static json_t *part_find(json_t *component, const char *type, const char *list_key)
{
    if (strcmp(json_string_text(json_member(component, "type")).bytes, type) == 0)
        return component;
    json_t *found = NULL;
    for (size_t i = 0; !found && i < json_array_size(json_member(component, list_key)); i++)
        found = part_find(json_array_get(json_member(component, list_key), i), type, list_key);
    return found;
}

/* On a vocabulary of another kind a class would fail, or lose every space. */
static bool class_fits(TokenizerClass class, const json_t *definition)
{
    const json_t *model = json_member(definition, "model");
    bool is_bpe = json_member(model, "merges") != NULL;
    bool in_bytes = part_find(json_member(definition, "pre_tokenizer"), "ByteLevel", "pretokenizers") != NULL;
    if (class == CLASS_GPT2 || class == CLASS_QWEN2)
        return is_bpe && in_bytes;
    if (class == CLASS_T5)
        return !definition || (json_integer_value(json_member(model, "unk_id")) == 2 &&
                               !json_is_true(json_member(model, "byte_fallback")));
    return !definition || (is_bpe && !in_bytes);
}

/* The one that AutoTokenizer takes for the folder that the files lie in. */
static TokenizerClass class_of_folder(const TokenizerSources *sources, const json_t *config)
{
    TokenizerClass class = class_find(json_string_text(json_member(config, CLASS_KEY)).bytes);
    if (!class && sources->config_class)
        class = class_find(sources->config_class);
    FamilyClass beside = family_find(sources->config_model_type);
    return !class || (beside.imposed && !json_member(config, "auto_map")) ? beside.class : class;
}

TokenizerClass class_resolve_for_merges(TokenizerReader *reader, TokenizerSources *sources,
                                        const TokenizerConfig *settings)
{
    TokenizerClass class = class_of_folder(sources, settings->json);
    class = class ? class : CLASS_GPT2;
    if (class != CLASS_GPT2 && class != CLASS_QWEN2) {
        reader->path = sources->path;
        reader_fail(reader,
                    VOCAB_JSON_FILE " and " MERGES_TXT_FILE " are read only as GPT2Tokenizer or Qwen2Tokenizer, and "
                                    "this model takes another class; save its " TOKENIZER_JSON_FILE
                                    " with transformers' save_pretrained");
    }
    if (class != class_find(json_string_text(json_member(settings->json, CLASS_KEY)).bytes))
        sources_set_config_key(reader->pool, sources, CLASS_KEY, json_string(classes[class].name));
    return class;
}

static TokenizerClass class_choose(const TokenizerSources *sources, const TokenizerConfig *settings,
                                   const json_t *definition)
{
    const json_t *config = settings->json;
    TokenizerClass class = class_of_folder(sources, config);
    FamilyClass target = family_find(sources->model_type);
    if (!class && !definition && !sources->model_type)
        return CLASS_UNKNOWN;
    bool as_written = !class || !class_fits(class, definition) || (target.imposed && class != target.class) ||
                      (definition && json_is_true(json_member(config, "trust_remote_code")));
    return as_written ? CLASS_PLAIN : class;
}

/* AutoTokenizer gives every qwen2 model Qwen's class. That takes tokenizer.json as it is if its settings have
 * trust_remote_code, and is passed over if they have an auto_map. Here neither key names any code. */
static void qwen_class_disarm(Pool *pool, TokenizerSources *sources, const TokenizerConfig *settings,
                              bool has_definition)
{
    if (!has_definition) {
        sources_set_config_key(pool, sources, "auto_map", json_pack("{s:[n,n]}", "AutoTokenizer"));
        return;
    }
    sources_set_config_key(pool, sources, "trust_remote_code", json_true());
    for (int i = 0; i < COUNT_OF(default_roles); i++)
        if (!json_object_get(settings->json, default_roles[i]))
            sources_set_config_key(pool, sources, default_roles[i], json_null());
}

/* A SentencePiece model gets the name under which its new class looks for it, and settings in the place of the defaults
 * that it had. One that came without a class keeps its BOS, which a class adds only if it is told to. */
static void model_settle(Pool *pool, TokenizerSources *sources, const TokenizerConfig *settings, TokenizerClass class,
                         TokenizerClass named)
{
    sources->files.items[0].name = class == CLASS_T5 ? "spiece.model" : "tokenizer.model";
    if (!json_member(settings->json, "add_eos_token"))
        sources_set_config_key(pool, sources, "add_eos_token", json_boolean(named == CLASS_T5));
    if (!named && !sources->config_model_type && !json_member(settings->json, "add_bos_token")) {
        json_object_set_new(settings->json, "add_bos_token", json_true());
        sources_set_config_key(pool, sources, "add_bos_token", json_true());
    }
}

TokenizerClass class_resolve(TokenizerReader *reader, TokenizerSources *sources, const TokenizerConfig *settings,
                             const json_t *definition)
{
    Pool *pool = reader->pool;
    TokenizerClass class = class_choose(sources, settings, definition);
    TokenizerClass named = class_find(json_string_text(json_member(settings->json, CLASS_KEY)).bytes);
    if (class != named)
        sources_set_config_key(pool, sources, CLASS_KEY, json_string(classes[class].name));
    if (class != named && !definition)
        model_settle(pool, sources, settings, class, named);
    FamilyClass target = family_find(sources->model_type);
    if (target.imposed && class != target.class)
        qwen_class_disarm(pool, sources, settings, definition != NULL);
    return class;
}

bool class_is_legacy(TokenizerReader *reader, TokenizerClass class, const TokenizerConfig *settings)
{
    if (class == CLASS_T5 || class == CLASS_CODE_LLAMA)
        return class == CLASS_T5;
    /* A null is false to transformers. */
    return reader_bool(reader, settings->json, "legacy",
                       class != CLASS_LLAMA && !(class && json_object_get(settings->json, "legacy")));
}

static json_t *metaspace_pack(const char *scheme, bool splits)
{
    return json_pack("{s:s,s:s,s:s,s:b}", "type", "Metaspace", "replacement", SPACE_MARK, "prepend_scheme", scheme,
                     "split", splits);
}

static json_t *byte_level_sections(bool is_qwen, bool prefixed)
{
    json_t *words =
        json_pack("{s:s,s:b,s:b}", "type", "ByteLevel", "add_prefix_space", prefixed, "use_regex", !is_qwen);
    if (is_qwen)
        words = json_pack("{s:s,s:[{s:s,s:{s:s},s:s},o]}", "type", "Sequence", "pretokenizers", "type", "Split",
                          "pattern", "Regex", QWEN_WORDS, "behavior", "Isolated", words);
    return json_pack("{s:o*,s:o,s:{s:s},s:{s:b,s:b}}", "normalizer", is_qwen ? json_pack("{s:s}", "type", "NFC") : NULL,
                     "pre_tokenizer", words, "decoder", "type", "ByteLevel", "model", "byte_fallback", false,
                     "ignore_merges", false);
}

static json_t *llama_sections(bool prefixed, bool legacy)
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

/* Python reads the scores for this class, and gets their last bits right. */
static json_t *t5_sections(const json_t *definition)
{
    return json_pack("{s:O*,s:{s:s,s:[{s:s},o]},s:o,s:{s:b}}", "normalizer",
                     part_find(json_member(definition, "normalizer"), "Precompiled", "normalizers"), "pre_tokenizer",
                     "type", "Sequence", "pretokenizers", "type", "WhitespaceSplit", metaspace_pack("always", true),
                     "decoder", metaspace_pack("always", true), "model", "exact_scores", true);
}

json_t *class_components(TokenizerReader *reader, TokenizerClass class, const TokenizerConfig *settings,
                         const json_t *definition)
{
    if (class <= CLASS_PLAIN)
        return NULL;
    if (class == CLASS_T5)
        return json_own(reader->pool, t5_sections(definition));
    bool in_bytes = class == CLASS_GPT2 || class == CLASS_QWEN2;
    bool prefixed = reader_bool(reader, settings->json, "add_prefix_space", !in_bytes);
    return json_own(reader->pool, in_bytes ? byte_level_sections(class == CLASS_QWEN2, prefixed)
                                           : llama_sections(prefixed, class_is_legacy(reader, class, settings)));
}

json_t *class_special_tokens(Pool *pool, TokenizerClass class, const TokenizerConfig *settings)
{
    json_t *roles = json_own(pool, json_object());
    for (int i = 0; i < COUNT_OF(default_roles); i++)
        if (classes[class].tokens[i] && !json_object_get(settings->json, default_roles[i]))
            json_object_set_new(roles, default_roles[i], json_string(classes[class].tokens[i]));
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (settings->json, key, value) {
        const char *ending = strrchr(key, '_');
        if (ending && strcmp(ending, "_token") == 0 && json_is_string(value))
            json_object_set(roles, key, value);
    }
    return roles;
}
