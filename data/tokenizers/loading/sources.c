/* Finds and reads a tokenizer's files, and edits them in memory. */
#include "data/tokenizers/loading/sources.h"

#include <math.h>

#include "core/config/json.h"
#include "core/text.h"
#include "data/tokenizers/components/common_steps.h"
#include "data/tokenizers/components/unicode.h"

#define MODEL_CONFIG_FILE "config.json"

static const char *const main_names[] = {TOKENIZER_JSON_FILE, "tokenizer.model", "spiece.model", VOCAB_JSON_FILE};
static const char *const other_names[] = {TOKENIZER_CONFIG_FILE, SPECIAL_TOKENS_MAP_FILE, ADDED_TOKENS_FILE,
                                          CHAT_TEMPLATE_FILE, LEGACY_TEMPLATE_FILE};

static bool name_ends_with(const char *name, const char *ending)
{
    return strlen(name) >= strlen(ending) && strcmp(name + strlen(name) - strlen(ending), ending) == 0;
}

void sources_put(Pool *pool, TokenizerSources *sources, const char *name, Text text)
{
    TokenizerFile *file = sources_find(sources, name);
    if (file)
        file->text = text;
    else
        POOL_APPEND(pool, sources->files.items, sources->files.count, ((TokenizerFile){name, text}));
}

void sources_remove(TokenizerSources *sources, const char *name)
{
    TokenizerFile *file = sources_find(sources, name);
    if (file)
        *file = sources->files.items[--sources->files.count];
}

TokenizerSources sources_copy(Pool *pool, const TokenizerSources *sources)
{
    TokenizerSources copy = *sources;
    copy.files = (TokenizerFiles){0};
    for (int i = 0; i < sources->files.count; i++)
        sources_put(pool, &copy, sources->files.items[i].name, sources->files.items[i].text);
    return copy;
}

static bool source_load(Pool *pool, const char *path, const char *name, TokenizerSources *sources, Error *error)
{
    static const char lfs_pointer[] = "version https://git-lfs.github.com/spec/";
    Text text;
    bool is_binary = name_ends_with(name, ".model");
    bool ok = is_binary ? file_read(pool, path, TOKENIZER_MAX_BYTES, &text, error)
                        : text_read(pool, path, TOKENIZER_MAX_BYTES, &text, error);
    if (!ok)
        return false;
    sources_put(pool, sources, name, text);
    return strncmp(text.bytes, lfs_pointer, strlen(lfs_pointer)) != 0 ||
           FAIL_INPUT(error, "%s is a Git LFS pointer, not the file itself; run git lfs pull", path);
}

/* Returns the path of the file that defines the model, or NULL. A broken link counts, so that reading it says what is
 * wrong. */
static const char *main_file_find(Pool *pool, const char *folder)
{
    for (int i = 0; i < COUNT_OF(main_names); i++)
        if (!path_is_absent(path_join(pool, folder, main_names[i])))
            return path_join(pool, folder, main_names[i]);
    const char *tekken = path_join(pool, folder, "tekken.json");
    return path_exists(tekken) ? tekken : NULL;
}

bool tokenizer_exists_in(const char *folder)
{
    Pool pool = {0};
    bool found = main_file_find(&pool, folder) != NULL;
    pool_free(&pool);
    return found;
}

/* Turns whole reals back into integers, and returns a new reference. sources_parse reads every number as a real, which
 * transformers would not take for a count. */
static json_t *integers_restore(json_t *value)
{
    double real = json_real_value(value);
    if (json_is_real(value) && fabs(real) < 0x1p53 && real == trunc(real))
        return json_integer((json_int_t)real);
    size_t index = 0;
    const char *key = NULL;
    json_t *child = NULL;
    json_array_foreach (value, index, child)
        json_array_set_new(value, index, integers_restore(child));
    json_object_foreach (value, key, child)
        json_object_set_new(value, key, integers_restore(child));
    return json_incref(value);
}

void sources_set_config_key(Pool *pool, TokenizerSources *sources, const char *key, json_t *value)
{
    TokenizerReader reader = {pool, &(Error){0}};
    json_t *config = json_own(pool, integers_restore(sources_parse(&reader, sources, TOKENIZER_CONFIG_FILE)));
    bool changed = (value ? json_object_set_new(config, key, value) : json_object_del(config, key)) == 0;
    if (changed && !reader.failed)
        sources_put(pool, sources, TOKENIZER_CONFIG_FILE,
                    text_of(pool_format(pool, "%s\n", json_format(pool, config, JSON_INDENT(2)))));
}

/* If only the model's config.json knows the EOS token, its id is copied to tokenizer_config.json. The tokenizer's files
 * are then complete, wherever they are copied to. */
static bool eos_from_model_config(Pool *pool, TokenizerSources *sources, const json_t *model, Error *error)
{
    TokenizerReader reader = {pool, error};
    TokenizerConfig settings = tokenizer_config_read(&reader, sources);
    if (reader.failed || json_member(settings.special_tokens, "eos_token") ||
        json_member(settings.json, "eos_token_id"))
        return !reader.failed;
    reader.path = path_join(pool, sources->folder, MODEL_CONFIG_FILE);
    const json_t *id = json_member(model, "eos_token_id");
    if (!id)
        id = json_member(json_member(model, "text_config"), "eos_token_id");
    id = json_is_array(id) ? json_array_get(id, 0) : id;
    if (id && json_number_value(id) >= 0)
        sources_set_config_key(pool, sources, "eos_token_id", json_integer(reader_id(&reader, id, "eos_token_id")));
    return !reader.failed;
}

static bool model_config_read(Pool *pool, TokenizerSources *sources, Error *error)
{
    const char *path = path_join(pool, sources->folder, MODEL_CONFIG_FILE);
    Node *root = NULL;
    if (path_exists(path) && !json_read(pool, path, &root, error))
        return false;
    const json_t *model = root ? json_own(pool, json_from_node(root)) : NULL;
    sources->config_model_type = json_string_value(json_member(model, "model_type"));
    sources->config_class = json_string_value(json_member(model, "tokenizer_class"));
    return (!sources_find(sources, VOCAB_JSON_FILE) || vocab_merges_convert(pool, sources, error)) &&
           eos_from_model_config(pool, sources, model, error);
}

/* Returns the name under which transformers looks for a file of this kind. */
static const char *main_file_name(const char *path)
{
    if (name_ends_with(path, "spiece.model"))
        return "spiece.model";
    if (name_ends_with(path, ".model"))
        return "tokenizer.model";
    return strcmp(basename(path), VOCAB_JSON_FILE) == 0 ? VOCAB_JSON_FILE : TOKENIZER_JSON_FILE;
}

bool sources_read(Pool *pool, const char *name, TokenizerSources *sources, Error *error)
{
    if (path_is_absent(name))
        return FAIL_INPUT(error,
                          "there is no tokenizer '%s'; use " TOKENIZER_BYTES
                          ", a model's folder, a tokenizer.json or a SentencePiece .model file",
                          name);
    const char *path = path_is_folder(name) ? main_file_find(pool, name) : name;
    if (!path)
        return FAIL_INPUT(error, "%s holds no %s; save the tokenizer there with transformers' save_pretrained", name,
                          string_list_format(pool, (StringList){(const char **)main_names, COUNT_OF(main_names)}));
    if (name_ends_with(path, "tekken.json"))
        return FAIL_INPUT(error, "%s is in Mistral's tekken format, which is not supported; use the model's %s", path,
                          TOKENIZER_JSON_FILE);
    *sources = (TokenizerSources){.path = path, .folder = path_parent(pool, path)};
    if (!source_load(pool, path, main_file_name(path), sources, error))
        return false;
    const char *merges_path = path_join(pool, sources->folder, MERGES_TXT_FILE);
    if (sources_find(sources, VOCAB_JSON_FILE) && !source_load(pool, merges_path, MERGES_TXT_FILE, sources, error))
        return false;
    for (int i = 0; i < COUNT_OF(other_names); i++) {
        const char *other = path_join(pool, sources->folder, other_names[i]);
        if (!path_is_absent(other) && !source_load(pool, other, other_names[i], sources, error))
            return false;
    }
    return chat_templates_gather(pool, sources, error) && model_config_read(pool, sources, error);
}

TokenizerSources sources_of_bytes(Pool *pool)
{
    static const char eos_token[] = "<|endoftext|>";
    json_t *vocabulary = json_object();
    Buffer name = {0};
    for (int byte = 0; byte < 256; byte++) {
        name.size = 0;
        unicode_append(&name, byte_level_character(byte));
        json_object_setn_new(vocabulary, name.bytes, (size_t)name.size, json_integer(byte));
    }
    free(name.bytes);
    json_t *byte_level = json_pack("{s:s,s:b,s:b,s:b}", "type", "ByteLevel", "add_prefix_space", false, "trim_offsets",
                                   false, "use_regex", false);
    json_t *end = json_pack("{s:i,s:s,s:b,s:b,s:b,s:b,s:b}", "id", 256, "content", eos_token, "single_word", false,
                            "lstrip", false, "rstrip", false, "normalized", false, "special", true);
    json_t *files[] = {
        json_pack("{s:s,s:[o],s:O,s:o,s:{s:s,s:o,s:[]}}", "version", "1.0", "added_tokens", end, "pre_tokenizer",
                  byte_level, "decoder", byte_level, "model", "type", "BPE", "vocab", vocabulary, "merges"),
        json_pack("{s:s,s:s,s:b,s:b}", "tokenizer_class", PLAIN_CLASS, "eos_token", eos_token, "split_special_tokens",
                  true, "clean_up_tokenization_spaces", false),
    };
    TokenizerSources sources = {.path = TOKENIZER_BYTES, .folder = ""};
    for (int i = 0; i < COUNT_OF(files); i++)
        sources_put(pool, &sources, i ? TOKENIZER_CONFIG_FILE : TOKENIZER_JSON_FILE,
                    text_of(pool_format(pool, "%s\n", json_format(pool, json_own(pool, files[i]), JSON_INDENT(2)))));
    return sources;
}

TokenizerFile *sources_find(const TokenizerSources *sources, const char *name)
{
    for (int i = 0; i < sources->files.count; i++)
        if (strcmp(sources->files.items[i].name, name) == 0)
            return &sources->files.items[i];
    return NULL;
}

json_t *sources_parse(TokenizerReader *reader, const TokenizerSources *sources, const char *name)
{
    const TokenizerFile *file = sources_find(sources, name);
    reader->path = path_join(reader->pool, sources->folder, name);
    reader->section = NULL;
    /* transformers writes an unlimited model_max_length as 10^30 in full, which overflows jansson's integers. */
    json_t *root =
        file ? reader_parse(reader, json_replace_nonfinite(reader->pool, file->text), JSON_DECODE_INT_AS_REAL) : NULL;
    return json_own(reader->pool, root ? root : json_object());
}
