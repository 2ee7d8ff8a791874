/* A YAML or JSON document as a tree in which every value knows where it was written. Scalars stay text until a field
 * with a type reads them. */
#pragma once

#include "core/error.h"
#include "core/memory/pool.h"

enum {
    DOCUMENT_MAX_BYTES = 16 * MIB,
    DOCUMENT_MAX_DEPTH = 64,
    DOCUMENT_MAX_NODES = 200000, /* counted after aliases are expanded */
};

typedef enum {
    NODE_NULL,
    NODE_SCALAR,
    NODE_LIST,
    NODE_MAP,
} NodeKind;

typedef struct Node {
    NodeKind kind;
    const char *text; /* of a scalar */
    bool quoted;      /* a scalar that its author marked as text */
    struct Node **children;
    int count;

    struct Node *parent;
    const char *key;    /* in a parent that is a map */
    const char *origin; /* the file or the option that it came from */
    const char *folder; /* what its paths are relative to */
    int line;           /* 0 if unknown */
} Node;

/* A node that was written at the same place as `place`. */
Node *node_create(Pool *pool, NodeKind kind, const Node *place);

/* `key` is NULL for a list. */
void node_append(Pool *pool, Node *parent, const char *key, Node *child);

/* A map's value, null ones too. NULL if `map` is NULL, is no map or lacks the key. */
Node *node_find(const Node *map, const char *key);

/* The same, but a null counts as absent. */
const Node *node_get(const Node *map, const char *key);

/* The text of a map's scalar, or else `fallback`. */
const char *node_get_string(const Node *map, const char *key, const char *fallback);

/* The node at a path such as "curriculum[0].steps", or the last one that exists on the way there. */
const Node *node_find_nearest(const Node *root, const char *path);

/* "curriculum[0].learning_rate"; empty for the root. */
const char *node_path(Pool *pool, const Node *node);

/* Puts `value` at a dotted path such as "curriculum.0.steps", creating maps on the way. The index after a list's last
 * appends to it. */
MUST_CHECK bool node_set(Pool *pool, Node *root, const char *path, Node *value, Error *error);

/* Bad input, as "file:line: path message". */
PRINTF_LIKE(3) void node_error(const Node *node, Error *error, const char *format, ...);

/* Puts "file:line: path: " before an error that this node's value led to. */
void node_prefix_path(const Node *node, Error *error);

/* Puts "file:line: " before an error. */
void node_prefix_location(const Node *node, Error *error);

#define FAIL_NODE(node, error, ...) (node_error(node, error, __VA_ARGS__), false)
