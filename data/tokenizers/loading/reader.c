#include "data/tokenizers/loading/reader.h"

#include <stdarg.h>
#include <stdio.h>

#include "core/text.h"

bool reader_fail(TokenizerReader *reader, const char *format, ...)
{
    if (reader->failed)
        return false;
    char message[sizeof reader->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    reader->failed = true;
    return FAIL_INPUT(reader->error, "%s: %s%s%s", reader->path, reader->section ? reader->section : "",
                      reader->section ? ": " : "", message);
}

/* jansson parses no NUL in a key, and a vocabulary may have one. So keys are parsed with a noncharacter in its place.
 */
#define NUL_STAND_IN "\xef\xb7\x90"

static int64_t keys_mask(Text text)
{
    int64_t masked = 0;
    for (char *open = strchr(text.bytes, '"'), *close = NULL; open; open = *close ? strchr(close + 1, '"') : NULL) {
        for (close = open + 1; *close && *close != '"';)
            close += *close == '\\' && close[1] ? 2 : 1;
        if (!*close || close[1 + strspn(close + 1, " \t\r\n")] != ':')
            continue;
        for (char *at = open; at < close; at += *at == '\\' ? 2 : 1) {
            if (strncmp(at, "\\u0000", 6) == 0) {
                memcpy(at + 2, (char[]){'f', 'd', 'd', '0'}, 4);
                masked++;
            }
        }
    }
    return masked;
}

static int64_t keys_unmask(json_t *model)
{
    int64_t unmasked = 0;
    const char *key = NULL;
    json_t *id = NULL;
    json_t *vocabulary = json_object();
    Buffer name = {0};
    json_object_foreach (json_object_get(model, "vocab"), key, id) {
        name.size = 0;
        for (const char *at = key; *at;) {
            bool masked = strncmp(at, NUL_STAND_IN, 3) == 0;
            BUFFER_PUSH(&name, char, (char)(masked ? 0 : *at));
            unmasked += masked;
            at += masked ? 3 : 1;
        }
        json_object_setn_nocheck(vocabulary, name.size ? name.bytes : "", (size_t)name.size, id);
    }
    free(name.bytes);
    json_object_set_new(model, "vocab", vocabulary);
    return unmasked;
}

json_t *reader_parse(TokenizerReader *reader, Text text, size_t flags)
{
    json_error_t problem;
    json_t *root = json_loadb(text.bytes, (size_t)text.size, flags | JSON_ALLOW_NUL, &problem);
    if (!root && json_error_code(&problem) == json_error_null_byte_in_key) {
        Pool pool = {0};
        Text copy = text_copy(&pool, text);
        int64_t masked = keys_mask(copy);
        root = json_loadb(copy.bytes, (size_t)copy.size, flags | JSON_ALLOW_NUL, &problem);
        if (root && keys_unmask(json_object_get(root, "model")) != masked)
            reader_fail(reader, "U+0000 may be in no key but the tokens of model.vocab, and not beside U+FDD0");
        pool_free(&pool);
    }
    if (!root)
        reader_fail(reader, "line %d is not valid JSON: %s; is the file complete?", problem.line, problem.text);
    else if (!json_is_object(root))
        reader_fail(reader, "this must be a JSON object, not a list");
    if (reader->failed)
        json_decref(root);
    return reader->failed ? NULL : root;
}

bool reader_bool(TokenizerReader *reader, const json_t *object, const char *key, bool fallback)
{
    json_t *value = json_member(object, key);
    if (value && !json_is_boolean(value))
        return reader_fail(reader, "%s must be true or false", key);
    return value ? json_is_true(value) : fallback;
}

Text reader_text(TokenizerReader *reader, const json_t *object, const char *key, const char *fallback)
{
    json_t *value = json_member(object, key);
    if (!value && fallback)
        return text_of(fallback);
    if (!json_is_string(value))
        reader_fail(reader, value ? "%s must be text" : "%s is missing", key);
    return json_string_text(value);
}

int reader_choice(TokenizerReader *reader, const json_t *object, const char *key, const char *const *choices,
                  const char *fallback)
{
    Text text = reader_text(reader, object, key, fallback);
    int count = 0;
    for (; choices[count]; count++)
        if (text_equal(text, text_of(choices[count])))
            return count;
    reader_fail(reader, "the %s '%.100s' is not supported; use a tokenizer with %s", key, text.bytes,
                string_list_format(reader->pool, (StringList){(const char **)choices, count}));
    return 0;
}

json_t *reader_list(TokenizerReader *reader, const json_t *object, const char *key)
{
    json_t *value = json_member(object, key);
    if (!json_is_array(value))
        reader_fail(reader, value ? "%s must be a list" : "%s is missing", key);
    return value;
}

int32_t reader_id(TokenizerReader *reader, const json_t *value, const char *owner)
{
    double id = json_is_number(value) ? json_number_value(value) : -1;
    if (id >= 0 && id < TOKENIZER_MAX_IDS && id == (int32_t)id)
        return (int32_t)id;
    reader_fail(reader, "the id of '%.100s' must be a whole number from 0 to %d", owner, TOKENIZER_MAX_IDS - 1);
    return 0;
}

bool reader_check_token(TokenizerReader *reader, Text text)
{
    return text.size <= TOKEN_MAX_BYTES ||
           reader_fail(reader, "the token '%.40s...' is longer than the limit of %d bytes", text.bytes,
                       TOKEN_MAX_BYTES);
}
