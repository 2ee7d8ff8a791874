/* Builds a tree of nodes from libyaml's events, within limits on depth and size. */
#include "core/config/yaml.h"

#include <string.h>
#include <yaml.h>

#include "core/config/json.h"
#include "core/config/yaml_tags.h"
#include "core/text.h"

enum { MAX_KEYS = 10000 }; /* for one map, whose keys are searched linearly */

typedef struct {
    Pool *pool;
    Error *error;
    const char *text;
    yaml_parser_t parser;
    yaml_event_t event;
    Node location; /* the file and line of the current event */
    bool has_lines;
    bool in_key;            /* a key is being read, which is only a name whatever it looks like */
    bool has_octals;        /* the document says that it is YAML 1.1 */
    const Node **anchors;   /* each is NULL until its value has been read to the end */
    json_t *anchor_indices; /* from an anchor's name to its index in `anchors` */
    int anchor_count;
    int node_count;
} YamlReader;

#define FAIL_HERE(reader, ...)                                                                                         \
    (error_set((reader)->error, ERROR_INPUT, __VA_ARGS__), node_prefix_location(&(reader)->location, (reader)->error), \
     false)

/* Returns advice for the mistakes that typing and pasting from web pages cause most often. */
static const char *syntax_error_hint(const YamlReader *reader)
{
    const yaml_char_t *next = reader->parser.buffer.pointer;
    if (next && *next == '\t')
        return "; indent with spaces, not tabs";
    if (next && *next == '`')
        return "; remove the ``` lines around it";
    return strstr(reader->text, "\xc2\xa0") ? "; the text holds no-break spaces, which must be plain ones" : "";
}

static bool reader_advance(YamlReader *reader)
{
    yaml_event_delete(&reader->event);
    const yaml_parser_t *parser = &reader->parser;
    bool ok = yaml_parser_parse(&reader->parser, &reader->event);
    if (reader->has_lines)
        reader->location.line = 1 + (int)(ok ? reader->event.start_mark.line : parser->problem_mark.line);
    if (ok)
        return true;

    const char *context = "";
    if (parser->context && reader->has_lines)
        context = pool_format(reader->pool, " %s from line %d", parser->context, 1 + (int)parser->context_mark.line);
    return FAIL_HERE(reader, "not valid YAML: %s%s%s", parser->problem, context, syntax_error_hint(reader));
}

static bool reader_create_node(YamlReader *reader, NodeKind kind, int depth, Node **node)
{
    if (depth > DOCUMENT_MAX_DEPTH)
        return FAIL_HERE(reader, "values are nested more than %d deep", DOCUMENT_MAX_DEPTH);
    reader->node_count++;
    if (reader->node_count > DOCUMENT_MAX_NODES)
        return FAIL_HERE(reader, "the document has more than %d values", DOCUMENT_MAX_NODES);
    *node = node_create(reader->pool, kind, &reader->location);
    return true;
}

/* An alias becomes a copy, so that changing one place later leaves the other alone. */
static bool reader_copy(YamlReader *reader, const Node *original, int depth, Node **copy)
{
    if (!reader_create_node(reader, original->kind, depth, copy))
        return false;
    (*copy)->text = original->text;
    (*copy)->quoted = original->quoted;
    (*copy)->line = original->line;
    for (int i = 0; i < original->count; i++) {
        Node *child = NULL;
        if (!reader_copy(reader, original->children[i], depth + 1, &child))
            return false;
        node_append(reader->pool, *copy, original->children[i]->key, child);
    }
    return true;
}

static bool alias_read(YamlReader *reader, int depth, Node **node)
{
    const char *name = (const char *)reader->event.data.alias.anchor;
    const json_t *index = json_object_get(reader->anchor_indices, name);
    if (!index)
        return FAIL_HERE(reader, "*%s names no earlier anchor; put quotes around text that starts with *", name);
    const Node *original = reader->anchors[json_integer_value(index)];
    if (!original)
        return FAIL_HERE(reader, "*%s stands inside the value that it names; give one of the two another name", name);
    return reader_copy(reader, original, depth, node);
}

/* Refuses unquoted text that its author meant as something else. */
static bool plain_scalar_check(YamlReader *reader, const char *text)
{
    const char *variable = strstr(text, "${");
    if (variable && strchr(variable, '}'))
        return FAIL_HERE(reader, "'%.200s' names a variable, and none is expanded; write its value, or quote the text",
                         text);
    bool is_octal = reader->has_octals && text[0] == '0' && text[1] && !text[strspn(text, "01234567")];
    return !is_octal || FAIL_HERE(reader, "in YAML 1.1, %.200s is an octal number; write it in decimal", text);
}

static bool scalar_read(YamlReader *reader, int depth, Node **node)
{
    static const char *const nulls[] = {"", "~", "null", "Null", "NULL"};
    if (!reader_create_node(reader, NODE_SCALAR, depth, node))
        return false;
    Node *scalar = *node;
    size_t length = reader->event.data.scalar.length;
    scalar->text = pool_strndup(reader->pool, (const char *)reader->event.data.scalar.value, length);
    scalar->quoted = reader->event.data.scalar.style != YAML_PLAIN_SCALAR_STYLE;
    for (int i = 0; i < COUNT_OF(nulls) && !scalar->quoted; i++)
        if (strcmp(scalar->text, nulls[i]) == 0)
            scalar->kind = NODE_NULL;
    if (strlen(scalar->text) != length)
        return FAIL_HERE(reader, "text may not hold a NUL character");
    return scalar->quoted || reader->in_key || reader->event.data.scalar.tag ||
           plain_scalar_check(reader, scalar->text);
}

static bool value_read(YamlReader *reader, int depth, Node **node);

static bool list_read(YamlReader *reader, int depth, Node **list)
{
    if (!reader_create_node(reader, NODE_LIST, depth, list))
        return false;
    while (reader_advance(reader)) {
        Node *item = NULL;
        if (reader->event.type == YAML_SEQUENCE_END_EVENT)
            return true;
        if (!value_read(reader, depth + 1, &item))
            return false;
        node_append(reader->pool, *list, NULL, item);
    }
    return false;
}

static bool map_check_size(YamlReader *reader, const Node *map)
{
    return map->count < MAX_KEYS || FAIL_HERE(reader, "a map has more than %d keys", MAX_KEYS);
}

/* The map's own keys win, then those of earlier sources. */
static bool map_merge(YamlReader *reader, Node *map, const Node *source)
{
    if (source->kind != NODE_MAP && source->kind != NODE_LIST)
        return FAIL_HERE(reader, "the merge key << takes a map or a list of maps");
    for (int i = 0; i < source->count; i++) {
        Node *child = source->children[i];
        if (source->kind == NODE_LIST && !map_merge(reader, map, child))
            return false;
        if (source->kind == NODE_LIST || node_find(map, child->key))
            continue;
        if (!map_check_size(reader, map))
            return false;
        node_append(reader->pool, map, child->key, child);
    }
    return true;
}

static bool entry_read(YamlReader *reader, int depth, Node *map, Node **merged)
{
    Node *key = NULL;
    Node *value = NULL;
    reader->in_key = true;
    if (!value_read(reader, depth, &key))
        return false;
    reader->in_key = false;
    if (!key->text)
        return FAIL_HERE(reader, "a key must be a single word or text");
    bool merges = !key->quoted && strcmp(key->text, "<<") == 0;
    const Node *earlier = merges ? *merged : node_find(map, key->text);
    if (earlier)
        return FAIL_HERE(reader, "the key '%s' is repeated (first on line %d); keep one", key->text, earlier->line);
    if (!reader_advance(reader) || !value_read(reader, depth, &value))
        return false;
    value->line = key->line;
    if (merges)
        *merged = value;
    else
        node_append(reader->pool, map, key->text, value);
    return true;
}

static bool map_read(YamlReader *reader, int depth, Node **map)
{
    Node *merged = NULL;
    if (!reader_create_node(reader, NODE_MAP, depth, map))
        return false;
    while (reader_advance(reader)) {
        if (reader->event.type == YAML_MAPPING_END_EVENT)
            return !merged || map_merge(reader, *map, merged);
        if (!map_check_size(reader, *map) || !entry_read(reader, depth + 1, *map, &merged))
            return false;
    }
    return false;
}

/* A value's anchor and tag. Either may be NULL. */
typedef struct {
    const yaml_char_t *anchor, *tag;
} YamlProperties;

static YamlProperties event_properties(const yaml_event_t *event)
{
    if (event->type == YAML_SCALAR_EVENT)
        return (YamlProperties){event->data.scalar.anchor, event->data.scalar.tag};
    if (event->type == YAML_SEQUENCE_START_EVENT)
        return (YamlProperties){event->data.sequence_start.anchor, event->data.sequence_start.tag};
    return (YamlProperties){event->data.mapping_start.anchor, event->data.mapping_start.tag};
}

/* Reads the value that starts at the current event. */
static bool value_read(YamlReader *reader, int depth, Node **node)
{
    yaml_event_type_t type = reader->event.type;
    if (type == YAML_ALIAS_EVENT)
        return alias_read(reader, depth, node);
    YamlProperties properties = event_properties(&reader->event);
    const char *tag = properties.tag ? pool_format(reader->pool, "%s", (const char *)properties.tag) : NULL;
    int anchor = properties.anchor ? reader->anchor_count : -1;
    if (properties.anchor) {
        json_object_set_new(reader->anchor_indices, (const char *)properties.anchor, json_integer(anchor));
        POOL_APPEND(reader->pool, reader->anchors, reader->anchor_count, NULL);
    }
    bool ok = false;
    if (type == YAML_SCALAR_EVENT)
        ok = scalar_read(reader, depth, node);
    else if (type == YAML_SEQUENCE_START_EVENT)
        ok = list_read(reader, depth, node);
    else
        ok = map_read(reader, depth, node);
    if (ok && anchor >= 0)
        reader->anchors[anchor] = *node;
    return ok && (!tag || yaml_tag_apply(reader->pool, tag, *node, reader->error));
}

static bool stream_read(YamlReader *reader, Node **root)
{
    *root = node_create(reader->pool, NODE_NULL, &reader->location);
    while (reader_advance(reader)) {
        Node *document = NULL;
        if (reader->event.type == YAML_STREAM_END_EVENT)
            return true;
        if (reader->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        const yaml_version_directive_t *version = reader->event.data.document_start.version_directive;
        reader->has_octals = version && version->minor == 1;
        if (!reader_advance(reader) || !value_read(reader, 0, &document))
            return false;
        if (document->kind == NODE_NULL)
            continue;
        if ((*root)->kind != NODE_NULL)
            return FAIL_NODE(document, reader->error, "is the second one in this file; remove the --- before it");
        *root = document;
    }
    return false;
}

static bool reader_run(YamlReader *reader, const char *text, Node **root)
{
    reader->text = text;
    reader->anchor_indices = json_own(reader->pool, json_object());
    ASSERT(yaml_parser_initialize(&reader->parser));
    yaml_parser_set_input_string(&reader->parser, (const unsigned char *)text, strlen(text));
    bool ok = stream_read(reader, root);
    yaml_event_delete(&reader->event);
    yaml_parser_delete(&reader->parser);
    return ok;
}

bool yaml_read(Pool *pool, const char *path, Node **root, Error *error)
{
    Text text;
    Node location = {.origin = pool_format(pool, "%s", path), .folder = path_parent(pool, path)};
    YamlReader reader = {.pool = pool, .error = error, .location = location, .has_lines = true};
    return text_read(pool, path, DOCUMENT_MAX_BYTES, &text, error) && reader_run(&reader, text.bytes, root);
}

bool yaml_parse_argument(Pool *pool, const char *text, const char *origin, Node **root, Error *error)
{
    YamlReader reader = {.pool = pool, .error = error, .location = {.origin = origin, .folder = ""}};
    return reader_run(&reader, text, root);
}
