/* Parses one record. Every format but plain text hands its records on as the text of JSON objects. */
#pragma once

#include <jansson.h>

#include "core/io/file.h"

/* `text` is not empty, and the object lasts as long as the pool. Python writes numbers that JSON parsers refuse: NaN
 * and Infinity become null, and an integer of more than 63 bits a string. In tools and tool calls they are errors. */
MUST_CHECK bool json_record_parse(Pool *pool, Text text, json_t **object, Error *error);

bool json_record_has_any(const json_t *object, StringList keys);
