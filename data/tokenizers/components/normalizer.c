/* The normalizers of tokenizer.json: NFC, NFD, NFKC, NFKD, Lowercase, Strip, StripAccents, Prepend, Replace,
 * Precompiled and ByteLevel. */
#include "data/tokenizers/components/common_steps.h"
#include "data/tokenizers/components/components.h"
#include "data/tokenizers/components/unicode.h"

enum { STRIP_LEFT = 1, STRIP_RIGHT = 2 };

static void unicode_form_run(StepRunner *runner, const TokenizerStep *step, TextPiece piece)
{
    Buffer *out = runner_step_buffer(runner, step);
    unicode_normalize(piece.text, step->mode, out);
    runner_forward(runner, step, (TextPiece){buffer_text(out), piece.is_first});
}

static void lowercase_run(StepRunner *runner, const TokenizerStep *step, TextPiece piece)
{
    Buffer *out = runner_step_buffer(runner, step);
    unicode_lower(piece.text, out);
    runner_forward(runner, step, (TextPiece){buffer_text(out), piece.is_first});
}

static void strip_run(StepRunner *runner, const TokenizerStep *step, TextPiece piece)
{
    int64_t first = step->mode & STRIP_LEFT ? unicode_space_end(piece.text, 0) : 0;
    int64_t end = step->mode & STRIP_RIGHT ? unicode_space_start(piece.text, piece.text.size) : piece.text.size;
    runner_forward_slice(runner, step, piece, first, max_i64(first, end));
}

static void unicode_form_read(TokenizerReader *reader, const json_t *component, int form, void *steps)
{
    /* In UTF-8, NFKC and NFKD can make a text 11 times as long, and the other forms 3 times. */
    int64_t max_growth = form & FORM_COMPATIBLE ? 11 : 3;
    step_list_append(reader, steps, (TokenizerStep){.run = unicode_form_run, .mode = form, .max_growth = max_growth});
}

static void lowercase_read(TokenizerReader *reader, const json_t *component, int mode, void *steps)
{
    step_list_append(reader, steps, (TokenizerStep){.run = lowercase_run, .max_growth = 2});
}

static void strip_read(TokenizerReader *reader, const json_t *component, int mode, void *steps)
{
    int sides = (reader_bool(reader, component, "strip_left", true) ? STRIP_LEFT : 0) |
                (reader_bool(reader, component, "strip_right", true) ? STRIP_RIGHT : 0);
    step_list_append(reader, steps, (TokenizerStep){.run = strip_run, .mode = sides});
}

static void strip_accents_read(TokenizerReader *reader, const json_t *component, int mode, void *steps)
{
    step_list_append(reader, steps, step_replace(reader, pattern_compile(reader, text_of("\\p{M}+")), text_of("")));
}

static void prepend_read(TokenizerReader *reader, const json_t *component, int mode, void *steps)
{
    step_list_append(reader, steps,
                     step_prefix(reader, reader_text(reader, component, "prepend", NULL), PREFIX_ALWAYS));
}

static void replace_read(TokenizerReader *reader, const json_t *component, int mode, void *steps)
{
    Pattern pattern = pattern_read(reader, component);
    step_list_append(reader, steps, step_replace(reader, pattern, reader_text(reader, component, "content", NULL)));
}

static void precompiled_read(TokenizerReader *reader, const json_t *component, int mode, void *steps)
{
    step_list_append(reader, steps, precompiled_read_step(reader, component));
}

static void byte_level_read(TokenizerReader *reader, const json_t *component, int mode, void *steps)
{
    step_list_append(reader, steps, step_byte_level_encode());
}

void normalizer_read(TokenizerReader *reader, const json_t *component, StepList *steps)
{
    static const ComponentType types[] = {
        {"NFC", unicode_form_read, FORM_COMPOSED},
        {"NFD", unicode_form_read},
        {"NFKC", unicode_form_read, FORM_COMPATIBLE | FORM_COMPOSED},
        {"NFKD", unicode_form_read, FORM_COMPATIBLE},
        {"Lowercase", lowercase_read},
        {"Strip", strip_read},
        {"StripAccents", strip_accents_read},
        {"Prepend", prepend_read},
        {"Replace", replace_read},
        {"Precompiled", precompiled_read},
        {"ByteLevel", byte_level_read},
        {0},
    };
    components_read(reader, component, types, "normalizers", steps);
}
