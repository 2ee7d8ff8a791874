/* Reads the BPE model of tokenizer.json: its vocabulary, merges and options. */
#include "data/tokenizers/models/bpe.h"

static void vocabulary_read(TokenizerReader *reader, json_t *entries, Vocabulary *vocabulary)
{
    const char *key = NULL;
    size_t size = 0;
    json_t *value = NULL;
    int64_t end = 0;
    if (!json_object_size(entries))
        reader_fail(reader, "vocab must map tokens to ids");
    json_object_keylen_foreach (entries, key, size, value)
        end = max_i64(end, reader_id(reader, value, key) + 1);
    *vocabulary = vocabulary_create(reader->pool, end);
    json_object_keylen_foreach (entries, key, size, value) {
        Text text = {(char *)key, (int64_t)size};
        int32_t id = reader_id(reader, value, key);
        if (vocabulary->texts[id].bytes)
            reader_fail(reader, "vocab gives the id %d to both '%.100s' and '%.100s'", id, vocabulary->texts[id].bytes,
                        key);
        else if (reader_check_token(reader, text))
            vocabulary_put(reader->pool, vocabulary, text, id);
    }
}

/* Returns the code point of a token that is one character, or -1. */
static int32_t single_character(Text token)
{
    if (!token.size)
        return -1;
    int64_t end = 0;
    int32_t character = utf8_next(token, &end);
    return end == token.size ? character : -1;
}

/* Builds the table from code points to one-character tokens. */
static void characters_index(Pool *pool, Bpe *bpe)
{
    const Vocabulary *vocabulary = bpe->vocabulary;
    for (int32_t id = 0; id < vocabulary->end; id++)
        bpe->character_end = (int32_t)max_i64(bpe->character_end, single_character(vocabulary->texts[id]) + 1);
    bpe->character_ids = POOL_NEW(pool, int32_t, bpe->character_end);
    for (int32_t id = 0; id < vocabulary->end; id++) {
        int32_t character = single_character(vocabulary->texts[id]);
        if (character >= 0)
            bpe->character_ids[character] = id + 1;
    }
}

/* A merge is written "a b" or ["a", "b"]. */
static bool merge_parse(const json_t *merge, Text *left, Text *right)
{
    Text line = json_string_text(merge);
    const char *space = memchr(line.bytes, ' ', (size_t)line.size);
    *left = space ? text_slice(line, 0, space - line.bytes) : json_string_text(json_array_get(merge, 0));
    *right = space ? text_slice(line, left->size + 1, line.size) : json_string_text(json_array_get(merge, 1));
    return left->size && right->size && json_array_size(merge) <= 2;
}

static void merges_read(TokenizerReader *reader, const json_t *merges, Bpe *bpe, Sha256 *hash)
{
    Buffer joined = {0};
    bpe->merges = pair_map_create(reader->pool, (int64_t)json_array_size(merges));
    for (size_t rank = 0; rank < json_array_size(merges) && !reader->failed; rank++) {
        Text left;
        Text right;
        if (text_starts_with(json_string_text(json_array_get(merges, rank)), "#version"))
            continue;
        if (!merge_parse(json_array_get(merges, rank), &left, &right)) {
            reader_fail(reader, "merges[%zu] must be two tokens", rank);
            break;
        }
        joined.size = 0;
        buffer_append(&joined, left);
        buffer_append(&joined, right);
        const Text texts[] = {left, right, buffer_text(&joined)};
        int32_t ids[3];
        for (int i = 0; i < 3; i++) {
            ids[i] = vocabulary_find(bpe->vocabulary, texts[i]);
            if (ids[i] == NO_TOKEN)
                reader_fail(reader, "merges[%zu] needs the token '%.*s', which vocab lacks", rank,
                            (int)min_i64(100, texts[i].size), texts[i].bytes);
        }
        uint64_t key = pair_key(ids[0], ids[1]);
        *pair_map_entry(&bpe->merges, key) = (PairEntry){.key = key, .index = (int32_t)rank, .token = ids[2]};
        int32_t last_of_left = utf8_previous(left, &(int64_t){left.size});
        int32_t first_of_right = utf8_next(right, &(int64_t){0});
        uint64_t bit = merge_filter_bit(last_of_left, first_of_right);
        bpe->merge_filter[bit / 8] |= (uint8_t)(1 << bit % 8);
        sha256_update(hash, ids, sizeof ids);
    }
    free(joined.bytes);
}

TokenizerStep bpe_read(TokenizerReader *reader, const json_t *component, const json_t *overrides,
                       Vocabulary *vocabulary, Sha256 *hash)
{
    static const char *const unsupported[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (int i = 0; i < COUNT_OF(unsupported); i++)
        if (reader_text(reader, component, unsupported[i], "").size)
            reader_fail(reader, "%s is not supported; use a tokenizer without it", unsupported[i]);
    if (json_number_value(json_member(component, "dropout")) != 0)
        reader_fail(reader, "dropout makes the ids random and is not supported; set it to null");

    Bpe *bpe = POOL_NEW(reader->pool, Bpe, 1);
    vocabulary_read(reader, json_member(component, "vocab"), vocabulary);
    bpe->vocabulary = vocabulary;
    bpe->byte_fallback = reader_bool(reader, component, "byte_fallback", false);
    bpe->fuse_unk = reader_bool(reader, component, "fuse_unk", false);
    bpe->ignore_merges = reader_bool(reader, component, "ignore_merges", false);
    bpe->unk_id = json_member(component, "unk_token")
                      ? vocabulary_find(vocabulary, reader_text(reader, component, "unk_token", NULL))
                      : NO_TOKEN;
    vocabulary_find_bytes(vocabulary, bpe->byte_ids);
    characters_index(reader->pool, bpe);
    merges_read(reader, reader_list(reader, component, "merges"), bpe, hash);
    const int32_t options[] = {bpe->byte_fallback, bpe->fuse_unk, bpe->ignore_merges, bpe->unk_id};
    sha256_update(hash, options, sizeof options);
    bpe->byte_fallback = reader_bool(reader, overrides, "byte_fallback", bpe->byte_fallback);
    bpe->ignore_merges = reader_bool(reader, overrides, "ignore_merges", bpe->ignore_merges);
    return (TokenizerStep){bpe_run, bpe};
}
