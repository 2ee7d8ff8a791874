#include "data/records/json_record.h"

#include "core/json.h"
#include "data/tokenizers/buffer.h"

bool json_record_parse(Pool *pool, Text text, json_t **object, Error *error)
{
    json_error_t fault;
    *object = json_loadb(text.bytes, (size_t)text.size, JSON_ALLOW_NUL, &fault);
    /* Ids and hashes beside the text often exceed 63 bits. */
    if (!*object && json_error_code(&fault) == json_error_numeric_overflow)
        *object = json_loadb(text.bytes, (size_t)text.size, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &fault);
    if (*object)
        json_own(pool, *object);
    if (json_is_object(*object))
        return true;
    if (text.bytes[0] == '[' || text_equal(text, text_of("{")))
        return FAIL_INPUT(error, "JSON Lines has one whole object on each line; convert a list with jq -c '.[]', or "
                                 "indented objects with jq -c .");
    return FAIL_INPUT(error, "this line is not a JSON object: %s", *object ? "it is a list" : fault.text);
}
