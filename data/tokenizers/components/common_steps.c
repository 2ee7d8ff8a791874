/* Steps that prepend, replace, and map bytes to and from the ByteLevel alphabet. */
#include "data/tokenizers/components/common_steps.h"

enum { SOFT_HYPHEN = 0xad };

static void prefix_run(StepRunner *runner, const TokenizerStep *step, TextPiece piece)
{
    bool present = text_equal(text_slice(piece.text, 0, min_i64(piece.text.size, step->text.size)), step->text);
    bool applies_here = step->mode == PREFIX_IF_ABSENT || piece.is_first;
    if (step->mode == PREFIX_ALWAYS || (!present && applies_here)) {
        Buffer *out = runner_step_buffer(runner, step);
        buffer_append(out, step->text);
        buffer_append(out, piece.text);
        piece.text = buffer_text(out);
    }
    runner_forward(runner, step, piece);
}

TokenizerStep step_prefix(TokenizerReader *reader, Text prefix, PrefixMode mode)
{
    return (TokenizerStep){
        .run = prefix_run, .text = text_copy(reader->pool, prefix), .mode = (int)mode, .max_growth = 1 + prefix.size};
}

static void replace_run(StepRunner *runner, const TokenizerStep *step, TextPiece piece)
{
    Buffer *out = runner_step_buffer(runner, step);
    int64_t done = 0;
    for (PatternSearch search = {&step->pattern, &runner->matcher, piece.text}; pattern_search_next(&search);
         done = search.end) {
        /* The replacement takes the offset of the match's last character, which decides whether the piece still starts
         * the text. */
        int64_t last = search.end;
        if (search.first == 0 && last > 0) {
            utf8_previous(piece.text, &last);
            piece.is_first &= last == 0 && step->text.size > 0;
        }
        buffer_append(out, text_slice(piece.text, done, search.first));
        buffer_append(out, step->text);
    }
    if (done || out->size) {
        buffer_append(out, text_slice(piece.text, done, piece.text.size));
        piece.text = buffer_text(out);
    }
    runner_forward(runner, step, piece);
}

TokenizerStep step_replace(TokenizerReader *reader, Pattern pattern, Text content)
{
    /* A regex may match the empty string, on both sides of a character. */
    return (TokenizerStep){.run = replace_run,
                           .pattern = pattern,
                           .text = text_copy(reader->pool, content),
                           .max_growth = pattern.code ? 1 + 2 * content.size : content.size};
}

/* Visible Latin-1 characters stand for themselves, and the other bytes take U+0100 onwards, in order. */
int32_t byte_level_character(int byte)
{
    if (byte <= ' ')
        return 0x100 + byte;
    if (byte >= 0x7f && byte <= 0xa0)
        return 0x121 + (byte - 0x7f);
    return byte == SOFT_HYPHEN ? 0x143 : byte;
}

int byte_level_byte(int32_t character)
{
    int byte = SOFT_HYPHEN;
    if (character < 0x100)
        byte = character;
    else if (character <= 0x120)
        byte = character - 0x100;
    else if (character < 0x143)
        byte = 0x7f + (character - 0x121);
    return byte_level_character(byte) == character ? byte : -1;
}

static void byte_level_encode_run(StepRunner *runner, const TokenizerStep *step, TextPiece piece)
{
    char *start = buffer_extend(runner_step_buffer(runner, step), 2 * piece.text.size);
    char *end = start;
    for (int64_t i = 0; i < piece.text.size; i++) {
        int32_t character = byte_level_character((unsigned char)piece.text.bytes[i]);
        if (character < 0x80) {
            *end++ = (char)character;
        } else {
            *end++ = (char)(0xc0 | character >> 6);
            *end++ = (char)(0x80 | (character & 0x3f));
        }
    }
    runner_forward(runner, step, (TextPiece){{start, end - start}, piece.is_first});
}

TokenizerStep step_byte_level_encode(void)
{
    return (TokenizerStep){.run = byte_level_encode_run, .max_growth = 2};
}

bool step_list_is_byte_level(const StepList *steps)
{
    for (int i = 0; i < steps->count; i++)
        if (steps->items[i].run == byte_level_encode_run)
            return true;
    return false;
}

static void byte_level_decode_run(StepRunner *runner, const TokenizerStep *step, TextPiece piece)
{
    Buffer *out = runner_step_buffer(runner, step);
    int byte = 0;
    for (int64_t at = 0; at < piece.text.size && byte >= 0;) {
        byte = byte_level_byte(utf8_next(piece.text, &at));
        BUFFER_PUSH(out, char, (char)byte);
    }
    runner_forward(runner, step, byte < 0 ? piece : (TextPiece){buffer_text(out), piece.is_first});
}

TokenizerStep step_byte_level_decode(void)
{
    return (TokenizerStep){byte_level_decode_run};
}

Metaspace metaspace_read(TokenizerReader *reader, const json_t *component)
{
    enum { ALWAYS, FIRST, NEVER };
    static const char *const schemes[] = {"always", "first", "never", NULL};
    bool prefixed = reader_bool(reader, component, "add_prefix_space", true);
    int scheme = reader_choice(reader, component, "prepend_scheme", schemes, "always");
    return (Metaspace){reader_text(reader, component, "replacement", NULL), prefixed && scheme != NEVER,
                       scheme == FIRST ? PREFIX_IF_ABSENT_AND_FIRST : PREFIX_IF_ABSENT};
}
