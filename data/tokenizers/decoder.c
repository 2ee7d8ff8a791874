/* Only decoders that treat each token alone are taken, so that every token's bytes can be worked out once. */
#include <ctype.h>

#include "data/tokenizers/parts.h"
#include "data/tokenizers/rewrite.h"

typedef struct {
    Chain *chain;
    Trim trim;
    bool fused; /* later decoders see one text, not tokens */
} Decoding;

static void byte_fallback_run(Flow *flow, const Step *step, Piece piece)
{
    const char *name = piece.text.bytes;
    char byte = 0;
    if (piece.text.size == 6 && memcmp(name, "<0x", 3) == 0 && isxdigit((unsigned char)name[3]) &&
        isxdigit((unsigned char)name[4]) && name[5] == '>') {
        byte = (char)strtol(name + 3, NULL, 16);
        piece.text = (Text){&byte, 1};
    }
    flow_pass(flow, step, piece);
}

static void byte_fallback_read(Reader *reader, const json_t *part, int mode, void *target)
{
    chain_append(reader, ((Decoding *)target)->chain, (Step){byte_fallback_run});
}

static void fuse_read(Reader *reader, const json_t *part, int mode, void *target)
{
    ((Decoding *)target)->fused = true;
}

static void byte_level_read(Reader *reader, const json_t *part, int mode, void *target)
{
    Decoding *decoding = target;
    chain_append(reader, decoding->chain, step_from_alphabet());
    decoding->fused = true;
}

static void replace_read(Reader *reader, const json_t *part, int mode, void *target)
{
    Pattern pattern = pattern_read(reader, part);
    if (pattern.code)
        reader_fail(reader, "Replace is supported with a String, not with a Regex");
    chain_append(reader, ((Decoding *)target)->chain,
                 step_replace(reader, pattern, reader_text(reader, part, "content", NULL)));
}

static void metaspace_append(Reader *reader, const json_t *part, int mode, void *target)
{
    Decoding *decoding = target;
    Metaspace metaspace = metaspace_read(reader, part);
    chain_append(reader, decoding->chain,
                 step_replace(reader, pattern_literal(reader, metaspace.replacement), text_of(" ")));
    if (metaspace.prefixed)
        decoding->trim = TRIM_FIRST_TOKEN;
}

static void strip_read(Reader *reader, const json_t *part, int mode, void *target)
{
    Decoding *decoding = target;
    if (!decoding->fused || !text_equal(reader_text(reader, part, "content", NULL), text_of(" ")) ||
        json_integer_value(member_get(part, "start")) != 1 || json_integer_value(member_get(part, "stop")) != 0)
        reader_fail(reader, "Strip is supported only after Fuse, and for one leading space");
    decoding->trim = TRIM_ONE_SPACE;
}

Trim decoder_read(Reader *reader, const json_t *part, Chain *chain)
{
    static const PartType types[] = {
        {"ByteLevel", byte_level_read},
        {"ByteFallback", byte_fallback_read},
        {"Metaspace", metaspace_append},
        {"Replace", replace_read},
        {"Fuse", fuse_read},
        {"Strip", strip_read},
        {0},
    };
    Decoding decoding = {chain};
    parts_read(reader, part, types, "decoders", &decoding);
    /* With no decoder, spaces go between the tokens. */
    if (!part)
        chain_append(reader, chain, step_prefix(reader, text_of(" "), PREFIX_ALWAYS));
    chain_append_collector(reader, chain);
    return part ? decoding.trim : TRIM_ONE_SPACE;
}
