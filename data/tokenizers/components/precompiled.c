/* The Precompiled normalizer, which holds SentencePiece's compiled rules. Its precompiled_charsmap is base64 of a
 * 32-bit size, a double-array trie of that size in the layout of Susumu Yata's darts-clone, and the replacements, each
 * ended by a NUL. */
#include <openssl/evp.h>

#include "data/tokenizers/components/components.h"
#include "data/tokenizers/components/unicode.h"

typedef struct {
    const uint32_t *units;
    uint32_t count;
    Text replacements;
} Charsmap;

/* The bits of a unit of the trie. */
#define UNIT_LABEL 0x800000ffu
#define UNIT_HAS_LEAF 0x100u
#define UNIT_VALUE 0x7fffffffu

static uint32_t unit_offset(uint32_t unit)
{
    return (unit >> 10) << ((unit & 0x200) >> 6);
}

/* Returns the replacement of the shortest rule that `text` starts with, or NULL. */
static const char *rule_find(const Charsmap *map, Text text)
{
    uint32_t node = unit_offset(map->units[0]);
    for (int64_t i = 0; i < text.size && text.bytes[i]; i++) {
        uint32_t byte = (unsigned char)text.bytes[i];
        node ^= byte;
        if (node >= map->count || (map->units[node] & UNIT_LABEL) != byte)
            return NULL;
        bool has_leaf = map->units[node] & UNIT_HAS_LEAF;
        node ^= unit_offset(map->units[node]);
        if (!has_leaf)
            continue;
        int64_t start = node < map->count ? map->units[node] & UNIT_VALUE : INT64_MAX;
        bool is_valid = start < map->replacements.size && !utf8_is_continuation(map->replacements.bytes[start]);
        return is_valid ? map->replacements.bytes + start : NULL;
    }
    return NULL;
}

/* Unlike SentencePiece, the tokenizers library tries a short grapheme cluster whole, and then each character of it. */
static void charsmap_run(StepRunner *runner, const TokenizerStep *step, TextPiece piece)
{
    enum { MAX_CLUSTER_BYTES = 5 };
    Buffer *out = runner_step_buffer(runner, step);
    for (int64_t at = 0, cluster_end = 0, end = 0; at < piece.text.size; at = end) {
        const char *replacement = NULL;
        if (at == cluster_end) {
            cluster_end = unicode_grapheme_end(piece.text, at);
            end = cluster_end;
            replacement = end - at <= MAX_CLUSTER_BYTES ? rule_find(step->data, text_slice(piece.text, at, end)) : NULL;
        }
        if (!replacement) {
            end = at;
            utf8_next(piece.text, &end);
            replacement = rule_find(step->data, text_slice(piece.text, at, end));
        }
        buffer_append(out, replacement ? text_of(replacement) : text_slice(piece.text, at, end));
    }
    runner_forward(runner, step, (TextPiece){buffer_text(out), piece.is_first});
}

TokenizerStep precompiled_read_step(TokenizerReader *reader, const json_t *component)
{
    Text base64 = reader_text(reader, component, "precompiled_charsmap", NULL);
    uint32_t *words = POOL_NEW(reader->pool, uint32_t, base64.size / 4 + 2);
    int64_t size = EVP_DecodeBlock((unsigned char *)words, (const unsigned char *)base64.bytes, (int)base64.size);
    int64_t start = 4 + (int64_t)words[0];
    Charsmap *map = POOL_NEW(reader->pool, Charsmap, 1);
    *map = (Charsmap){words + 1, words[0] / 4, {(char *)words + min_i64(start, max_i64(0, size)), size - start}};
    if (start > size || !map->count || !text_is_utf8(map->replacements))
        reader_fail(reader, "precompiled_charsmap is damaged; download the file again");
    int64_t longest = 0;
    for (int64_t at = 0, length = 0; at < map->replacements.size; at += length + 1) {
        length = (int64_t)strlen(map->replacements.bytes + at);
        longest = max_i64(longest, length);
    }
    return (TokenizerStep){.run = charsmap_run, .data = map, .max_growth = longest};
}
