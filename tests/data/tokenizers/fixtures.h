/* The small tokenizers in tests/fixtures/tokenizers, as they are or changed. */
#pragma once

#include "data/tokenizers/loading/reader.h"
#include "data/tokenizers/tokenizer.h"
#include "tests/support/suite.h"

static inline const char *fixture_path(const char *name)
{
    return path_join(test_pool(), SOURCE_FOLDER "/tests/fixtures/tokenizers", name);
}

static inline json_t *json_parsed(const char *text)
{
    json_t *value = reader_parse(&(TokenizerReader){test_pool(), test_error(), "test"}, text_of(text), 0);
    ASSERT_OK(value);
    return json_own(test_pool(), value);
}

static inline Tokenizer tokenizer_at(const char *name)
{
    Tokenizer tokenizer;
    ASSERT_OK(tokenizer_open(test_pool(), name, &tokenizer, test_error()));
    return tokenizer;
}

static inline void fixture_copy(const char *name, const char *path)
{
    Text text = text_get(fixture_path(name));
    bytes_put(path, text.bytes, text.size);
}

/* Writes "changed/tokenizer.json": a fixture with some components, or some members of its model, replaced. Returns the
 * folder. */
static inline const char *fixture_change(const char *style, json_t *changes)
{
    json_t *definition = json_parsed(text_get(fixture_path(path_join(test_pool(), style, "tokenizer.json"))).bytes);
    json_t *model = json_incref(json_object_get(definition, "model"));
    json_object_update(model, json_object_get(changes, "model"));
    json_object_update(definition, changes);
    json_object_set_new(definition, "model", model);
    text_put("changed/tokenizer.json", json_format(test_pool(), definition, 0));
    return "changed";
}

/* Returns the text's ids in the form "[1,2,3]". */
static inline const char *ids_of(const Tokenizer *tokenizer, Text text)
{
    Tokens tokens = tokenizer_encode_lossy(test_pool(), tokenizer, text);
    json_t *ids = json_own(test_pool(), json_array());
    for (int64_t i = 0; i < tokens.count; i++)
        json_array_append_new(ids, json_integer(tokens.ids[i]));
    return json_format(test_pool(), ids, JSON_COMPACT);
}
