/* The tags of YAML's core schema, such as !!str. Any other tag asks for a meaning that we cannot give. */
#pragma once

#include "core/config/node.h"

/* Makes the node what the tag says, or refuses it. `tag` is in its long form, as libyaml gives it. */
MUST_CHECK bool yaml_tag_apply(Pool *pool, const char *tag, Node *node, Error *error);
