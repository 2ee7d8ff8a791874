/* Every format but plain text hands its records on as the text of JSON objects. */
#pragma once

#include <jansson.h>

#include "core/io/file.h"

/* `text` is not empty. The object lasts as long as the pool. As Python writes them, NaN and Infinity are taken, as
 * null, and so is an integer of more than 63 bits, as a string. In tools and their calls those are refused. */
MUST_CHECK bool json_record_parse(Pool *pool, Text text, json_t **object, Error *error);

bool json_record_has_any(const json_t *object, StringList keys);
