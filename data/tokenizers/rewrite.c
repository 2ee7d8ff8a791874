#include "data/tokenizers/rewrite.h"

static void prefix_run(Flow *flow, const Step *step, Piece piece)
{
    bool present = text_equal(text_slice(piece.text, 0, min_i64(piece.text.size, step->text.size)), step->text);
    if (step->mode == PREFIX_ALWAYS || (!present && (step->mode == PREFIX_IF_ABSENT || piece.first))) {
        Buffer *out = flow_buffer(flow, step);
        buffer_append(out, step->text);
        buffer_append(out, piece.text);
        piece.text = buffer_text(out);
    }
    flow_pass(flow, step, piece);
}

Step step_prefix(Reader *reader, Text prefix, PrefixMode mode)
{
    return (Step){prefix_run, .text = text_copy(reader->pool, prefix), .mode = (int)mode, .growth = 1 + prefix.size};
}

static void replace_run(Flow *flow, const Step *step, Piece piece)
{
    Buffer *out = flow_buffer(flow, step);
    int64_t done = 0;
    for (Search search = {&step->pattern, &flow->matcher, piece.text}; search_next(&search); done = search.end) {
        /* The content stands where the match's last character stood. */
        int64_t last = search.end;
        if (search.first == 0 && last > 0) {
            character_previous(piece.text, &last);
            piece.first &= last == 0 && step->text.size > 0;
        }
        buffer_append(out, text_slice(piece.text, done, search.first));
        buffer_append(out, step->text);
    }
    if (done || out->size) {
        buffer_append(out, text_slice(piece.text, done, piece.text.size));
        piece.text = buffer_text(out);
    }
    flow_pass(flow, step, piece);
}

Step step_replace(Reader *reader, Pattern pattern, Text content)
{
    /* An expression may match nothing, on both sides of a character. */
    return (Step){replace_run, .pattern = pattern, .text = text_copy(reader->pool, content),
                  .growth = pattern.code ? 1 + 2 * content.size : content.size};
}

/* Visible Latin-1 characters stand for themselves, and the other bytes take U+0100 onwards, in order. */
int32_t alphabet_character(int byte)
{
    return byte <= ' ' ? 0x100 + byte : byte >= 0x7f && byte <= 0xa0 ? 0xa2 + byte : byte == 0xad ? 0x143 : byte;
}

int alphabet_byte(int32_t character)
{
    int byte = character < 0x100    ? character
               : character <= 0x120 ? character - 0x100
               : character < 0x143  ? character - 0xa2
                                    : 0xad;
    return alphabet_character(byte) == character ? byte : -1;
}

static void to_alphabet_run(Flow *flow, const Step *step, Piece piece)
{
    char *start = buffer_extend(flow_buffer(flow, step), 2 * piece.text.size);
    char *end = start;
    for (int64_t i = 0; i < piece.text.size; i++) {
        int32_t character = alphabet_character((unsigned char)piece.text.bytes[i]);
        if (character >= 0x80)
            *end++ = (char)(0xc0 | character >> 6);
        *end++ = (char)(character < 0x80 ? character : 0x80 | (character & 0x3f));
    }
    flow_pass(flow, step, (Piece){{start, end - start}, piece.first});
}

Step step_to_alphabet(void)
{
    return (Step){to_alphabet_run, .growth = 2};
}

bool chain_maps_bytes(const Chain *chain)
{
    for (int i = 0; i < chain->count; i++)
        if (chain->steps[i].run == to_alphabet_run)
            return true;
    return false;
}

static void from_alphabet_run(Flow *flow, const Step *step, Piece piece)
{
    Buffer *out = flow_buffer(flow, step);
    int byte = 0;
    for (int64_t at = 0; at < piece.text.size && byte >= 0;) {
        byte = alphabet_byte(character_next(piece.text, &at));
        BUFFER_PUSH(out, char, (char)byte);
    }
    flow_pass(flow, step, byte < 0 ? piece : (Piece){buffer_text(out), piece.first});
}

Step step_from_alphabet(void)
{
    return (Step){from_alphabet_run};
}

Metaspace metaspace_read(Reader *reader, const json_t *part)
{
    enum { ALWAYS, FIRST, NEVER };
    static const char *const schemes[] = {"always", "first", "never", NULL};
    bool prefixed = reader_flag(reader, part, "add_prefix_space", true);
    int scheme = reader_choice(reader, part, "prepend_scheme", schemes, "always");
    return (Metaspace){reader_text(reader, part, "replacement", NULL), prefixed && scheme != NEVER,
                       scheme == FIRST ? PREFIX_IF_ABSENT_AND_FIRST : PREFIX_IF_ABSENT};
}
