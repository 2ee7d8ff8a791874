/* The tags of YAML's core schema, such as !!str. Any other tag is refused, since MINX could not give it its meaning. */
#pragma once

#include "core/config/node.h"

/* Converts the node to the tag's type, or fails. `tag` is in its long form, as libyaml gives it. */
MUST_CHECK bool yaml_tag_apply(Pool *pool, const char *tag, Node *node, Error *error);
