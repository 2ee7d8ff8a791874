/* Builds and searches trees of nodes, and words errors that point into them. */
#include "core/config/node.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "core/number.h"

Node *node_create(Pool *pool, NodeKind kind, const Node *location)
{
    Node *node = POOL_NEW(pool, Node, 1);
    *node = (Node){.kind = kind, .origin = location->origin, .folder = location->folder, .line = location->line};
    return node;
}

void node_append(Pool *pool, Node *parent, const char *key, Node *child)
{
    child->parent = parent;
    child->key = key;
    POOL_APPEND(pool, parent->children, parent->count, child);
}

Node *node_find(const Node *map, const char *key)
{
    for (int i = 0; map && map->kind == NODE_MAP && i < map->count; i++)
        if (strcmp(map->children[i]->key, key) == 0)
            return map->children[i];
    return NULL;
}

const Node *node_get(const Node *map, const char *key)
{
    const Node *child = node_find(map, key);
    return child && child->kind != NODE_NULL ? child : NULL;
}

/* Cuts the next key or index off a path. Items of a list may be written a.0 or, as messages print them, a[0]. */
static const char *path_next_segment(char **rest)
{
    char *segment = strsep(rest, ".[");
    segment[strcspn(segment, "]")] = '\0';
    return segment;
}

static Node *node_child(const Node *node, const char *segment)
{
    int64_t index = 0;
    bool is_item =
        node->kind == NODE_LIST && number_parse_integer(segment, &index) && index >= 0 && index < node->count;
    return is_item ? node->children[index] : node_find(node, segment);
}

const char *node_get_string(const Node *map, const char *key, const char *default_value)
{
    const Node *node = node_get(map, key);
    return node && node->kind == NODE_SCALAR ? node->text : default_value;
}

const Node *node_find_nearest(const Node *root, const char *path)
{
    Pool pool = {0};
    const Node *node = root;
    char *rest = pool_format(&pool, "%s", path);
    while (rest) {
        const Node *child = node_child(node, path_next_segment(&rest));
        if (!child)
            break;
        node = child;
    }
    pool_free(&pool);
    return node;
}

static int node_index(const Node *node)
{
    int index = 0;
    while (node->parent->children[index] != node)
        index++;
    return index;
}

const char *node_path(Pool *pool, const Node *node)
{
    if (!node->parent)
        return node->key ? node->key : "";
    const char *above = node_path(pool, node->parent);
    if (node->key)
        return pool_format(pool, "%s%s%s", above, above[0] ? "." : "", node->key);
    return pool_format(pool, "%s[%d]", above, node_index(node));
}

/* Returns the child that one segment of a path names. A missing one is added as a null, with the file and line of
 * `location`. */
static Node *node_descend(Pool *pool, Node *node, const char *segment, const Node *location, Error *error)
{
    if (node->kind == NODE_NULL)
        node->kind = NODE_MAP;
    if (node->kind == NODE_SCALAR) {
        error_set(error, ERROR_INPUT, "%s is a single value and has no key '%s'", node_path(pool, node), segment);
        return NULL;
    }
    Node *child = node_child(node, segment);
    if (!child && node->kind == NODE_LIST && strcmp(segment, pool_format(pool, "%d", node->count)) != 0) {
        error_set(error, ERROR_INPUT, "%s is a list of %d; use an index from 0 to %d in place of '%s'",
                  node_path(pool, node), node->count, node->count, segment);
        return NULL;
    }
    if (!child) {
        child = node_create(pool, NODE_NULL, location);
        node_append(pool, node, node->kind == NODE_MAP ? segment : NULL, child);
    }
    return child;
}

bool node_set(Pool *pool, Node *root, const char *path, Node *value, Error *error)
{
    Node *node = root;
    char *rest = pool_format(pool, "%s", path);
    for (int depth = 0; rest; depth++) {
        const char *segment = path_next_segment(&rest);
        if (!segment[0] || depth == DOCUMENT_MAX_DEPTH)
            return FAIL_INPUT(error, "'%s' is not a path of keys such as curriculum.0.steps", path);
        node = node_descend(pool, node, segment, value, error);
        if (!node)
            return false;
    }
    value->parent = node->parent;
    value->key = node->key;
    node->parent->children[node_index(node)] = value;
    return true;
}

void node_prefix_location(const Node *node, Error *error)
{
    if (node->line)
        error_prefix(error, "%s:%d: ", node->origin, node->line);
    else if (node->origin)
        error_prefix(error, "%s: ", node->origin);
}

static void error_prefix_node(const Node *node, const char *separator, Error *error)
{
    Pool pool = {0};
    const char *path = node_path(&pool, node);
    error_prefix(error, "%s%s", path[0] ? path : "the document", separator);
    node_prefix_location(node, error);
    pool_free(&pool);
}

void node_prefix_path(const Node *node, Error *error)
{
    error_prefix_node(node, ": ", error);
}

void node_error(const Node *node, Error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    error->kind = ERROR_INPUT;
    error->is_corrupt = false;
    error_prefix_node(node, " ", error);
}
