/* JSON through jansson. Documents that we read become nodes, so that one set of field tables serves YAML and JSON. */
#pragma once

#include <jansson.h>

#include "core/config/node.h"
#include "core/io/file.h"

/* Gives the text to put in a token's place, or NULL to keep it. A token is a string with its quotes, a number, one of
 * Python's words NaN, Infinity and -Infinity, or a piece of anything else. */
typedef const char *(*JsonTokenReplacer)(void *context, Text token);

/* For the numbers that Python writes and jansson cannot hold. `text` ends with a NUL, and so does the result. */
Text json_replace_tokens(Pool *pool, Text text, JsonTokenReplacer stand_in, void *context);

/* A document with the largest real in the place of Python's Infinity, and the text "NaN" in that of its NaN. */
Text json_replace_nonfinite(Pool *pool, Text text);

/* It reads those words in the same way. */
MUST_CHECK bool json_read(Pool *pool, const char *path, Node **root, Error *error);

/* Nodes that count as written at `place`. */
Node *json_to_node(Pool *pool, json_t *value, const Node *place);

/* Takes jansson's flags. Reals get their shortest exact form, which is the same with every version of jansson. */
char *json_format(Pool *pool, const json_t *value, size_t flags);
MUST_CHECK bool json_write(const char *path, const json_t *value, Error *error);

/* Gives a new reference to the pool, and returns it. */
json_t *json_own(Pool *pool, json_t *value);

/* A new reference. Unquoted scalars become numbers and booleans where they read as such. */
json_t *json_from_node(const Node *node);

/* A null counts as absent. */
json_t *json_member(const json_t *object, const char *key);

/* A view of a string. Empty for what is not a string. */
Text json_string_text(const json_t *string);

/* A string for any bytes: what is not UTF-8 becomes U+FFFD. */
json_t *json_string_lossy(const char *bytes);

/* A number, or null if it is not finite. */
json_t *json_real_or_null(double value);
