/* What the row readers of all formats share. */
#include "data/formats/rows.h"

#include <stdio.h>

enum { START_BYTES = 64 * KIB };

bool row_source_open(Pool *pool, const InputFile *file, StringList columns, RowSource *source, Error *error)
{
    *source = (RowSource){.file = file, .columns = columns};
    if (!text_stream_open(pool, file, &source->stream, error) || !text_stream_fill(source->stream, START_BYTES, error))
        return false;
    Text start = text_stream_buffered(source->stream);
    FileFormat detected = format_of_content(start, file->is_verbatim ? (StringList){0} : columns);
    if (detected && file_formats[detected].reader != file_formats[file->format].reader)
        return FAIL_INPUT(
            error, "%s holds %s, not %s; set the source's format to %s%s", file->name, file_formats[detected].title,
            file_formats[file->format].title, file_format_names[detected],
            file->format == FORMAT_TEXT && detected < FORMAT_PARQUET ? ", or to text to train on its syntax" : "");
    return format_check_supported(file->name, start, error);
}

Text row_text_trim(Text text)
{
    text = text_skip_bom(text);
    while (text.size && (text.bytes[0] == ' ' || text.bytes[0] == '\t'))
        text = text_from(text, 1);
    while (text.size && (text.bytes[text.size - 1] == ' ' || text.bytes[text.size - 1] == '\t'))
        text.size--;
    return text;
}

void json_string_append(Buffer *json, Text text)
{
    static const char *const short_escapes['\\' + 1] = {
        ['\t'] = "\\t", ['\n'] = "\\n", ['"'] = "\\\"", ['\\'] = "\\\\"};
    BUFFER_PUSH(json, char, '"');
    int64_t copied = 0;
    for (int64_t at = 0; at < text.size; at++) {
        unsigned char byte = (unsigned char)text.bytes[at];
        if (byte >= ' ' && byte != '"' && byte != '\\')
            continue;
        char escape[sizeof "\\u0000"];
        if (!short_escapes[byte])
            snprintf(escape, sizeof escape, "\\u%04x", byte);
        buffer_append(json, text_slice(text, copied, at));
        buffer_append(json, text_of(short_escapes[byte] ? short_escapes[byte] : escape));
        copied = at + 1;
    }
    if (copied < text.size)
        buffer_append(json, text_slice(text, copied, text.size));
    BUFFER_PUSH(json, char, '"');
}
