/* Reads and writes YAML, through libyaml. Anchors, aliases and merge keys are expanded. A repeated key is refused, and
 * so is a tag that yaml_tags.h does not know. */
#pragma once

#include <jansson.h>

#include "core/config/node.h"
#include "core/io/file.h"

MUST_CHECK bool yaml_read(Pool *pool, const char *path, Node **root, Error *error);

/* Parses YAML from the command line. `origin` names it in messages, and its paths are relative to the working
 * directory. */
MUST_CHECK bool yaml_parse_argument(Pool *pool, const char *text, const char *origin, Node **root, Error *error);

/* Writes a JSON value as a YAML file, atomically. */
MUST_CHECK bool yaml_write(const char *path, const json_t *value, Error *error);
