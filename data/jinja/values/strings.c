/* Python's string operations, which keep the origins of the bytes. */
#include "data/jinja/values/strings.h"

#include "data/jinja/runtime/provenance.h"
#include "data/jinja/values/unicode.h"

bool string_has_at(Jinja *jinja, Value string, int64_t at, Value part)
{
    if (at < 0 || at + part.size > string.size)
        return false;
    jinja_count_steps(jinja, 1 + part.size / BYTES_PER_STEP);
    return memcmp(string.bytes + at, part.bytes, (size_t)part.size) == 0;
}

int64_t string_find(Jinja *jinja, Value string, Value part, StringSide side)
{
    if (side == SIDE_RIGHT) {
        int64_t at = string.size - part.size;
        while (at >= 0 && !string_has_at(jinja, string, at, part))
            at--;
        return max_i64(at, -1);
    }
    const char *found = memmem(string.bytes, (size_t)string.size, part.bytes, (size_t)part.size);
    /* At worst, a search is several times slower than a copy. */
    jinja_count_steps(jinja, 4 + (found ? found - string.bytes + part.size : string.size) / 2);
    return found ? found - string.bytes : -1;
}

/* Returns the string without `count` bytes on one side. */
static Value string_drop(Value string, int64_t count, StringSide side)
{
    return side == SIDE_LEFT ? value_view(string, count, string.size) : value_view(string, 0, string.size - count);
}

/* Returns the number of bytes on one side whose characters are all inside the set, or all outside it. */
static int64_t edge_span(Jinja *jinja, Value string, Value set, bool inside, StringSide side)
{
    Value rest = string;
    while (rest.size) {
        int64_t at = side == SIDE_LEFT ? 0 : string_previous(rest, rest.size);
        Value edge = value_view(rest, at, string_next(rest, at));
        jinja_count_steps(jinja, 6);
        bool found = set.kind == VALUE_STRING ? string_find(jinja, set, edge, SIDE_LEFT) >= 0
                                              : character_is(string_character(edge, 0), CLASS_SPACE);
        if (found != inside)
            break;
        rest = string_drop(rest, edge.size, side);
    }
    return string.size - rest.size;
}

Value string_strip(Jinja *jinja, Value string, Value characters, StringSide sides)
{
    if (characters.kind & VALUE_NOT_NONE)
        value_expect(jinja, characters, VALUE_STRING);
    for (StringSide side = SIDE_LEFT; side <= SIDE_RIGHT; side++)
        if (sides & side)
            string = string_drop(string, edge_span(jinja, string, characters, true, side), side);
    return string;
}

/* Returns the number of bytes on one side before a separator, or of all if there is none. */
static int64_t piece_size(Jinja *jinja, Value string, Value separator, StringSide side)
{
    if (separator.kind != VALUE_STRING)
        return edge_span(jinja, string, separator, false, side);
    int64_t at = string_find(jinja, string, separator, side);
    if (at < 0)
        return string.size;
    return side == SIDE_LEFT ? at : string.size - at - separator.size;
}

Value string_split(Jinja *jinja, Value string, Value separator, int64_t max_count, StringSide side)
{
    bool spaces = !(separator.kind & VALUE_NOT_NONE);
    if (!spaces && value_expect(jinja, separator, VALUE_STRING).size == 0)
        jinja_fail(jinja, "'%s' needs a separator that is not empty", jinja->operation);
    Value pieces = value_empty(VALUE_LIST);
    for (;;) {
        string = spaces ? string_strip(jinja, string, separator, side) : string;
        if (spaces && string.size == 0)
            break;
        int64_t size = pieces.size == max_count ? string.size : piece_size(jinja, string, separator, side);
        StringSide other_side = side == SIDE_LEFT ? SIDE_RIGHT : SIDE_LEFT;
        list_append(jinja, &pieces, string_drop(string, string.size - size, other_side));
        if (size == string.size)
            break;
        string = string_drop(string, size + separator.size, side);
    }
    return side == SIDE_LEFT ? pieces : list_reverse(jinja, pieces);
}

static bool character_ends_line(int32_t character)
{
    return (character >= '\n' && character <= '\r') || (character >= 0x1c && character <= 0x1e) || character == 0x85 ||
           character == 0x2028 || character == 0x2029;
}

Value string_lines(Jinja *jinja, Value string, bool keep_ends)
{
    Value lines = value_empty(VALUE_LIST);
    jinja_count_steps(jinja, 2 * string.size);
    for (int64_t first = 0, next = 0; first < string.size; first = next) {
        int64_t end = first;
        while (end < string.size && !character_ends_line(string_character(string, end)))
            end = string_next(string, end);
        next = string_has_at(jinja, string, end, string_of("\r\n")) ? end + 2 : string_next(string, end);
        list_append(jinja, &lines, value_view(string, first, keep_ends ? min_i64(next, string.size) : end));
    }
    return lines;
}

Value string_replace(Jinja *jinja, Value string, Value old, Value replacement, int64_t max_count)
{
    int64_t start = jinja->output.size;
    for (int64_t done = 0; done != max_count; done++) {
        /* The empty string occurs before each character and after the last. */
        int64_t at = old.size == 0 && done > 0 ? string_next(string, 0) : string_find(jinja, string, old, SIDE_LEFT);
        if (at < 0 || at > string.size)
            break;
        output_string(jinja, value_view(string, 0, at));
        /* A replacement that the template wrote takes the origin of the text that it replaces. */
        TextOrigin saved_origin = jinja->output_origin;
        output_origin_follow(jinja, string, at);
        if (replacement.runs)
            output_string(jinja, replacement);
        else
            output_bytes(jinja, replacement.bytes, replacement.size);
        jinja->output_origin = saved_origin;
        string = string_drop(string, at + old.size, SIDE_LEFT);
    }
    output_string(jinja, string);
    return output_capture(jinja, start);
}

Value strings_join(Jinja *jinja, Value list, Value separator)
{
    int64_t start = jinja->output.size;
    for (int64_t i = 0; i < list.size; i++) {
        Value string = value_expect(jinja, list.items[i], VALUE_STRING);
        output_string(jinja, value_view(separator, 0, i ? separator.size : 0));
        output_string(jinja, string);
    }
    return output_capture(jinja, start);
}

Value string_escape(Jinja *jinja, Value string)
{
    static const char *const entities[][2] = {
        {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
    for (int i = 0; i < COUNT_OF(entities) && !string.is_markup; i++)
        string = string_replace(jinja, string, string_of(entities[i][0]), string_of(entities[i][1]), -1);
    string.is_markup = true;
    return string;
}
