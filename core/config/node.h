/* A YAML or JSON document as a tree in which every value knows its file and line, for error messages. Scalars stay
 * strings until a typed field reads them. */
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
    const char *text; /* a scalar's value */
    bool quoted;      /* the scalar was quoted or tagged, so it is a string whatever it looks like */
    struct Node **children;
    int count;

    struct Node *parent;
    const char *key;    /* its key, if the parent is a map */
    const char *origin; /* the file or the option that it came from */
    const char *folder; /* what its paths are relative to */
    int line;           /* 0 if unknown */
} Node;

/* Returns a new node with the file and line of `location`. */
Node *node_create(Pool *pool, NodeKind kind, const Node *location);

/* Adds a child. `key` is NULL if the parent is a list. */
void node_append(Pool *pool, Node *parent, const char *key, Node *child);

/* Returns a map's value, even a null one. Returns NULL if `map` is NULL, is no map or lacks the key. */
Node *node_find(const Node *map, const char *key);

/* Like node_find, but a null counts as absent. */
const Node *node_get(const Node *map, const char *key);

/* Returns the value of a map's scalar, or else `default_value`. */
const char *node_get_string(const Node *map, const char *key, const char *default_value);

/* Returns the node at a path such as "curriculum[0].steps", or the last one that exists on the way there. */
const Node *node_find_nearest(const Node *root, const char *path);

/* Returns a path such as "curriculum[0].learning_rate", which is empty for the root. */
const char *node_path(Pool *pool, const Node *node);

/* Puts `value` at a dotted path such as "curriculum.0.steps", creating maps on the way. The index after a list's last
 * appends to it. */
MUST_CHECK bool node_set(Pool *pool, Node *root, const char *path, Node *value, Error *error);

/* Sets an input error of the form "file:line: path message". */
PRINTF_LIKE(3) void node_error(const Node *node, Error *error, const char *format, ...);

/* Puts "file:line: path: " before an error that this node's value led to. */
void node_prefix_path(const Node *node, Error *error);

/* Puts "file:line: " before an error. */
void node_prefix_location(const Node *node, Error *error);

#define FAIL_NODE(node, error, ...) (node_error(node, error, __VA_ARGS__), false)
