/* Writes JSON values as block-style YAML. Strings are always quoted, so that they read back as strings. */
#include "core/config/yaml.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <yaml.h>

#include "core/number.h"

static int scalar_add(yaml_document_t *document, const char *text, yaml_scalar_style_t style)
{
    return yaml_document_add_scalar(document, NULL, (const yaml_char_t *)text, (int)strlen(text), style);
}

static int key_add(yaml_document_t *document, const char *key)
{
    bool reads_as_itself = key[0] && strcmp(key, "<<") != 0;
    return scalar_add(document, key, reads_as_itself ? YAML_ANY_SCALAR_STYLE : YAML_DOUBLE_QUOTED_SCALAR_STYLE);
}

static int value_add(yaml_document_t *document, const json_t *value)
{
    const char *key = NULL;
    size_t index = 0;
    json_t *child = NULL;
    if (json_is_object(value)) {
        int map = yaml_document_add_mapping(document, NULL, YAML_BLOCK_MAPPING_STYLE);
        json_object_foreach ((json_t *)value, key, child)
            ASSERT(
                yaml_document_append_mapping_pair(document, map, key_add(document, key), value_add(document, child)));
        return map;
    }
    if (json_is_array(value)) {
        int list = yaml_document_add_sequence(document, NULL, YAML_BLOCK_SEQUENCE_STYLE);
        json_array_foreach (value, index, child)
            ASSERT(yaml_document_append_sequence_item(document, list, value_add(document, child)));
        return list;
    }
    if (json_is_string(value))
        return scalar_add(document, json_string_value(value), YAML_DOUBLE_QUOTED_SCALAR_STYLE);
    if (json_is_real(value))
        return scalar_add(document, number_format_real(json_real_value(value)).text, YAML_PLAIN_SCALAR_STYLE);
    char text[32] = {0};
    json_dumpb(value, text, sizeof text - 1, JSON_ENCODE_ANY);
    return scalar_add(document, text, YAML_PLAIN_SCALAR_STYLE);
}

bool yaml_write(const char *path, const json_t *value, Error *error)
{
    char *text = NULL;
    size_t size = 0;
    FILE *memory = open_memstream(&text, &size);
    yaml_document_t document;
    yaml_emitter_t emitter;
    ASSERT(memory && yaml_document_initialize(&document, NULL, NULL, NULL, 1, 1) && yaml_emitter_initialize(&emitter));
    value_add(&document, value);
    yaml_emitter_set_output_file(&emitter, memory);
    yaml_emitter_set_unicode(&emitter, 1);
    yaml_emitter_set_width(&emitter, -1);
    ASSERT(yaml_emitter_dump(&emitter, &document) && yaml_emitter_close(&emitter));
    yaml_emitter_delete(&emitter);
    fclose(memory);

    bool ok = file_write_atomic(path, text, (int64_t)size, error);
    free(text);
    return ok;
}
