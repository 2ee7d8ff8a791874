/* Only decoders that treat each token alone are taken, so that every token's bytes can be worked out once. */
#include <ctype.h>

#include "data/tokenizers/components/common_steps.h"
#include "data/tokenizers/components/components.h"

typedef struct {
    StepList *chain;
    LeadingSpaceTrim trim;
    bool fused; /* later decoders see one text, not tokens */
} Decoding;

static void byte_fallback_run(StepRunner *runner, const TokenizerStep *step, TextPiece piece)
{
    const char *name = piece.text.bytes;
    char byte = 0;
    if (piece.text.size == 6 && memcmp(name, "<0x", 3) == 0 && isxdigit((unsigned char)name[3]) &&
        isxdigit((unsigned char)name[4]) && name[5] == '>') {
        byte = (char)strtol(name + 3, NULL, 16);
        piece.text = (Text){&byte, 1};
    }
    runner_forward(runner, step, piece);
}

static void byte_fallback_read(TokenizerReader *reader, const json_t *component, int mode, void *target)
{
    step_list_append(reader, ((Decoding *)target)->chain, (TokenizerStep){byte_fallback_run});
}

static void fuse_read(TokenizerReader *reader, const json_t *component, int mode, void *target)
{
    ((Decoding *)target)->fused = true;
}

static void byte_level_read(TokenizerReader *reader, const json_t *component, int mode, void *target)
{
    Decoding *decoding = target;
    step_list_append(reader, decoding->chain, step_byte_level_decode());
    decoding->fused = true;
}

static void replace_read(TokenizerReader *reader, const json_t *component, int mode, void *target)
{
    Pattern pattern = pattern_read(reader, component);
    if (pattern.code)
        reader_fail(reader, "Replace is supported with a String, not with a Regex");
    step_list_append(reader, ((Decoding *)target)->chain,
                     step_replace(reader, pattern, reader_text(reader, component, "content", NULL)));
}

static void metaspace_append(TokenizerReader *reader, const json_t *component, int mode, void *target)
{
    Decoding *decoding = target;
    Metaspace metaspace = metaspace_read(reader, component);
    step_list_append(reader, decoding->chain,
                     step_replace(reader, pattern_literal(reader, metaspace.replacement), text_of(" ")));
    if (metaspace.prefixed)
        decoding->trim = TRIM_FIRST_TOKEN;
}

static void strip_read(TokenizerReader *reader, const json_t *component, int mode, void *target)
{
    Decoding *decoding = target;
    if (!decoding->fused || !text_equal(reader_text(reader, component, "content", NULL), text_of(" ")) ||
        json_integer_value(json_member(component, "start")) != 1 ||
        json_integer_value(json_member(component, "stop")) != 0)
        reader_fail(reader, "Strip is supported only after Fuse, and for one leading space");
    decoding->trim = TRIM_ONE_SPACE;
}

LeadingSpaceTrim decoder_read(TokenizerReader *reader, const json_t *component, StepList *steps)
{
    static const ComponentType types[] = {
        {"ByteLevel", byte_level_read},
        {"ByteFallback", byte_fallback_read},
        {"Metaspace", metaspace_append},
        {"Replace", replace_read},
        {"Fuse", fuse_read},
        {"Strip", strip_read},
        {0},
    };
    Decoding decoding = {steps};
    components_read(reader, component, types, "decoders", &decoding);
    /* With no decoder, spaces go between the tokens. */
    if (!component)
        step_list_append(reader, steps, step_prefix(reader, text_of(" "), PREFIX_ALWAYS));
    step_list_append_collector(reader, steps);
    return component ? decoding.trim : TRIM_ONE_SPACE;
}
