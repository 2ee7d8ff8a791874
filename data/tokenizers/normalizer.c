#include "data/tokenizers/parts.h"
#include "data/tokenizers/rewrite.h"
#include "data/tokenizers/unicode.h"

enum { STRIP_LEFT = 1, STRIP_RIGHT = 2 };

static void form_run(Flow *flow, const Step *step, Piece piece)
{
    Buffer *out = flow_buffer(flow, step);
    unicode_normalize(piece.text, step->mode, out);
    flow_pass(flow, step, (Piece){buffer_text(out), piece.first});
}

static void lowercase_run(Flow *flow, const Step *step, Piece piece)
{
    Buffer *out = flow_buffer(flow, step);
    unicode_lower(piece.text, out);
    flow_pass(flow, step, (Piece){buffer_text(out), piece.first});
}

static void strip_run(Flow *flow, const Step *step, Piece piece)
{
    int64_t first = step->mode & STRIP_LEFT ? unicode_space_end(piece.text, 0) : 0;
    int64_t end = step->mode & STRIP_RIGHT ? unicode_space_start(piece.text, piece.text.size) : piece.text.size;
    flow_pass_slice(flow, step, piece, first, max_i64(first, end));
}

static void form_read(Reader *reader, const json_t *part, int form, void *chain)
{
    chain_append(reader, chain, (Step){form_run, .mode = form, .growth = form & FORM_COMPATIBLE ? 11 : 3});
}

static void lowercase_read(Reader *reader, const json_t *part, int mode, void *chain)
{
    chain_append(reader, chain, (Step){lowercase_run, .growth = 2});
}

static void strip_read(Reader *reader, const json_t *part, int mode, void *chain)
{
    int sides = (reader_flag(reader, part, "strip_left", true) ? STRIP_LEFT : 0) |
                (reader_flag(reader, part, "strip_right", true) ? STRIP_RIGHT : 0);
    chain_append(reader, chain, (Step){strip_run, .mode = sides});
}

static void strip_accents_read(Reader *reader, const json_t *part, int mode, void *chain)
{
    chain_append(reader, chain, step_replace(reader, pattern_compile(reader, text_of("\\p{M}+")), text_of("")));
}

static void prepend_read(Reader *reader, const json_t *part, int mode, void *chain)
{
    chain_append(reader, chain, step_prefix(reader, reader_text(reader, part, "prepend", NULL), PREFIX_ALWAYS));
}

static void replace_read(Reader *reader, const json_t *part, int mode, void *chain)
{
    Pattern pattern = pattern_read(reader, part);
    chain_append(reader, chain, step_replace(reader, pattern, reader_text(reader, part, "content", NULL)));
}

static void precompiled_read(Reader *reader, const json_t *part, int mode, void *chain)
{
    chain_append(reader, chain, charsmap_read(reader, part));
}

static void byte_level_read(Reader *reader, const json_t *part, int mode, void *chain)
{
    chain_append(reader, chain, step_to_alphabet());
}

void normalizer_read(Reader *reader, const json_t *part, Chain *chain)
{
    static const PartType types[] = {
        {"NFC", form_read, FORM_COMPOSED},
        {"NFD", form_read},
        {"NFKC", form_read, FORM_COMPATIBLE | FORM_COMPOSED},
        {"NFKD", form_read, FORM_COMPATIBLE},
        {"Lowercase", lowercase_read},
        {"Strip", strip_read},
        {"StripAccents", strip_accents_read},
        {"Prepend", prepend_read},
        {"Replace", replace_read},
        {"Precompiled", precompiled_read},
        {"ByteLevel", byte_level_read},
        {0},
    };
    parts_read(reader, part, types, "normalizers", chain);
}
