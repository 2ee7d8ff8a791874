/* Parses a tokenizer's JSON files, and reads their members with checks. */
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

/* jansson refuses a NUL in a key, and a vocabulary may have one. So keys are parsed with the noncharacter U+FDD0 in its
 * place. */
#define NUL_STAND_IN "\xef\xb7\x90"

typedef struct {
    Pool *pool;
    int64_t count; /* of the NULs that were replaced */
} KeyMasking;

static const char *key_mask(void *context, Text token)
{
    static const char nul_escape[] = "\\u0000";
    static const char stand_in_escape[] = "\\ufdd0";
    const size_t escape_size = strlen(nul_escape);
    KeyMasking *masking = context;
    const char *after = token.bytes + token.size;
    bool is_key = token.bytes[0] == '"' && after[strspn(after, WHITESPACE)] == ':';
    if (!is_key || !memmem(token.bytes, (size_t)token.size, nul_escape, escape_size))
        return NULL;
    Text key = text_copy(masking->pool, token);
    for (int64_t at = 0; at < key.size; at += key.bytes[at] == '\\' ? 2 : 1) {
        if (strncmp(key.bytes + at, nul_escape, escape_size) == 0) {
            memcpy(key.bytes + at, stand_in_escape, escape_size);
            masking->count++;
        }
    }
    return key.bytes;
}

/* Puts the NULs back into the keys of the model's vocab, and returns how many there were. */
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
            if (strncmp(at, NUL_STAND_IN, strlen(NUL_STAND_IN)) == 0) {
                BUFFER_PUSH(&name, char, '\0');
                unmasked++;
                at += strlen(NUL_STAND_IN);
            } else {
                BUFFER_PUSH(&name, char, *at);
                at++;
            }
        }
        json_object_setn_nocheck(vocabulary, name.size ? name.bytes : "", (size_t)name.size, id);
    }
    free(name.bytes);
    json_object_set_new(model, "vocab", vocabulary);
    return unmasked;
}

json_t *reader_parse(TokenizerReader *reader, Text text, size_t flags)
{
    json_error_t json_error;
    json_t *root = json_loadb(text.bytes, (size_t)text.size, flags | JSON_ALLOW_NUL, &json_error);
    if (!root && json_error_code(&json_error) == json_error_null_byte_in_key) {
        Pool pool = {0};
        KeyMasking masking = {.pool = &pool};
        Text copy = json_replace_tokens(&pool, text_copy(&pool, text), key_mask, &masking);
        root = json_loadb(copy.bytes, (size_t)copy.size, flags | JSON_ALLOW_NUL, &json_error);
        if (root && keys_unmask(json_object_get(root, "model")) != masking.count)
            reader_fail(reader, "U+0000 may be in no key but the tokens of model.vocab, and not beside U+FDD0");
        pool_free(&pool);
    }
    if (!root)
        reader_fail(reader, "line %d is not valid JSON: %s; is the file complete?", json_error.line, json_error.text);
    else if (!json_is_object(root))
        reader_fail(reader, "this must be a JSON object, not a list");
    if (reader->failed)
        json_decref(root);
    return reader->failed ? NULL : root;
}

bool reader_bool(TokenizerReader *reader, const json_t *object, const char *key, bool default_value)
{
    json_t *value = json_member(object, key);
    if (value && !json_is_boolean(value))
        return reader_fail(reader, "%s must be true or false", key);
    return value ? json_is_true(value) : default_value;
}

Text reader_text(TokenizerReader *reader, const json_t *object, const char *key, const char *default_value)
{
    json_t *value = json_member(object, key);
    if (!value && default_value)
        return text_of(default_value);
    if (!json_is_string(value))
        reader_fail(reader, value ? "%s must be text" : "%s is missing", key);
    return json_string_text(value);
}

int reader_choice(TokenizerReader *reader, const json_t *object, const char *key, const char *const *choices,
                  const char *default_value)
{
    Text text = reader_text(reader, object, key, default_value);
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
