/* Helpers for JSON, which jansson parses and writes. A config file becomes a tree of nodes, so that one set of field
 * tables serves YAML and JSON. */
#pragma once

#include <jansson.h>

#include "core/config/node.h"
#include "core/io/file.h"

/* Returns the text to put in a token's place, or NULL to keep it. A token is a string with its quotes, a number, one of
 * Python's words NaN, Infinity and -Infinity, or a fragment of anything else. */
typedef const char *(*JsonTokenReplacer)(void *context, Text token);

/* Returns a copy of a document with some tokens replaced. This is for what Python writes and jansson has no flag for,
 * such as NaN or an integer beyond 64 bits. `text` must be NUL-terminated, and so is the result. */
Text json_replace_tokens(Pool *pool, Text text, JsonTokenReplacer replace, void *context);

/* Replaces Python's Infinity by the largest double, and its NaN by the string "NaN". */
Text json_replace_nonfinite(Pool *pool, Text text);

/* Reads a file into nodes. It takes Infinity and NaN as json_replace_nonfinite does, and refuses a repeated key. */
MUST_CHECK bool json_read(Pool *pool, const char *path, Node **root, Error *error);

/* Converts a value to nodes, which all get the file and line of `location`. */
Node *json_to_node(Pool *pool, json_t *value, const Node *location);

/* Like json_dumps, but each real gets the shortest digits that read back the same, with every version of jansson.
 * Digests and prompts depend on these bytes. */
char *json_format(Pool *pool, const json_t *value, size_t flags);

/* Writes an indented file, atomically. */
MUST_CHECK bool json_write(const char *path, const json_t *value, Error *error);

/* Hands a new reference to the pool, which will release it. Returns the value. */
json_t *json_own(Pool *pool, json_t *value);

/* Returns a new reference. Unquoted scalars become numbers and booleans where they read as such. */
json_t *json_from_node(const Node *node);

/* Like json_object_get, but a null counts as absent. */
json_t *json_member(const json_t *object, const char *key);

/* Returns a view of a string, or empty text for any other value. */
Text json_string_text(const json_t *string);

/* Like json_string, for any bytes: invalid UTF-8 becomes U+FFFD. */
json_t *json_string_lossy(const char *bytes);

/* Like json_real, but a value that is not finite becomes null. */
json_t *json_real_or_null(double value);
