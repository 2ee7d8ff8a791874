/* The decoders of tokenizer.json. Only those that treat each token alone are supported, so that every token's bytes can
 * be computed once. */
#include <ctype.h>

#include "data/tokenizers/components/common_steps.h"
#include "data/tokenizers/components/components.h"

typedef struct {
    StepList *steps;
    LeadingSpaceTrim trim;
    bool fused; /* later decoders see one text, not tokens */
} DecoderBuilder;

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
    step_list_append(reader, ((DecoderBuilder *)target)->steps, (TokenizerStep){byte_fallback_run});
}

static void fuse_read(TokenizerReader *reader, const json_t *component, int mode, void *target)
{
    ((DecoderBuilder *)target)->fused = true;
}

static void byte_level_read(TokenizerReader *reader, const json_t *component, int mode, void *target)
{
    DecoderBuilder *decoder = target;
    step_list_append(reader, decoder->steps, step_byte_level_decode());
    decoder->fused = true;
}

static void replace_read(TokenizerReader *reader, const json_t *component, int mode, void *target)
{
    Pattern pattern = pattern_read(reader, component);
    if (pattern.code)
        reader_fail(reader, "Replace is supported with a String, not with a Regex");
    step_list_append(reader, ((DecoderBuilder *)target)->steps,
                     step_replace(reader, pattern, reader_text(reader, component, "content", NULL)));
}

static void metaspace_decoder_read(TokenizerReader *reader, const json_t *component, int mode, void *target)
{
    DecoderBuilder *decoder = target;
    Metaspace metaspace = metaspace_read(reader, component);
    step_list_append(reader, decoder->steps,
                     step_replace(reader, pattern_literal(reader, metaspace.replacement), text_of(" ")));
    if (metaspace.prefixed)
        decoder->trim = TRIM_FIRST_TOKEN;
}

static void strip_read(TokenizerReader *reader, const json_t *component, int mode, void *target)
{
    DecoderBuilder *decoder = target;
    if (!decoder->fused || !text_equal(reader_text(reader, component, "content", NULL), text_of(" ")) ||
        json_integer_value(json_member(component, "start")) != 1 ||
        json_integer_value(json_member(component, "stop")) != 0)
        reader_fail(reader, "Strip is supported only after Fuse, and for one leading space");
    decoder->trim = TRIM_ONE_SPACE;
}

LeadingSpaceTrim decoder_read(TokenizerReader *reader, const json_t *component, StepList *steps)
{
    static const ComponentType types[] = {
        {"ByteLevel", byte_level_read},
        {"ByteFallback", byte_fallback_read},
        {"Metaspace", metaspace_decoder_read},
        {"Replace", replace_read},
        {"Fuse", fuse_read},
        {"Strip", strip_read},
        {0},
    };
    DecoderBuilder decoder = {steps};
    components_read(reader, component, types, "decoders", &decoder);
    /* With no decoder, spaces go between the tokens. */
    if (!component)
        step_list_append(reader, steps, step_prefix(reader, text_of(" "), PREFIX_ALWAYS));
    step_list_append_collector(reader, steps);
    return component ? decoder.trim : TRIM_ONE_SPACE;
}
