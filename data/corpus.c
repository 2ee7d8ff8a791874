#include "data/corpus.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/number.h"
#include "core/text.h"

typedef struct {
    Tokens tokens;
    int64_t capacity;
} Growing;

/* Some of these would pass for text, and the model would silently learn their syntax. */
static bool format_check(const char *path, Error *error)
{
    static const struct {
        const char *ending, *remedy;
    } formats[] = {
        {".jsonl", "write its text to a .txt file"},
        {".ndjson", "write its text to a .txt file"},
        {".parquet", "write its text to a .txt file"},
        {".gz", "unpack it with gunzip"},
        {".zst", "unpack it with unzstd"},
        {".zip", "unpack it with unzip"},
    };
    const char *ending = strrchr(path, '.');
    for (int i = 0; ending && i < COUNT_OF(formats); i++)
        if (strcasecmp(ending, formats[i].ending) == 0)
            return FAIL_INPUT(error, "%s is not a plain text file; %s", path, formats[i].remedy);
    return true;
}

static bool content_check(const char *path, Text text, Error *error)
{
    static const char pointer[] = "version https://git-lfs.github.com/spec/";
    return strncmp(text.bytes, pointer, strlen(pointer)) != 0 ||
           FAIL_INPUT(error, "%s is a Git LFS pointer, not the data; run git lfs pull", path);
}

static void tokens_append(Growing *growing, Tokens more)
{
    Tokens *tokens = &growing->tokens;
    if (!more.count)
        return;
    if (tokens->count + more.count > growing->capacity) {
        growing->capacity = 2 * (tokens->count + more.count);
        tokens->ids = reallocarray(tokens->ids, (size_t)growing->capacity, sizeof *tokens->ids);
    }
    ASSERT(tokens->ids);
    memcpy(tokens->ids + tokens->count, more.ids, (size_t)more.count * sizeof *more.ids);
    tokens->count += more.count;
}

static void document_append(Growing *growing, const Tokenizer *tokenizer, Text text)
{
    /* Only bytes have the same ids wherever a text is cut. */
    int64_t piece_bytes = tokenizer_is_bytes(tokenizer) ? 16 * KIB : text.size;
    if (text.size && tokenizer->begin_token >= 0)
        tokens_append(growing, (Tokens){(int32_t[]){tokenizer->begin_token}, 1});
    for (int64_t first = 0; first < text.size; first += piece_bytes) {
        Pool pool = {0};
        Text piece = {text.bytes + first, min_i64(piece_bytes, text.size - first)};
        tokens_append(growing, tokenizer_encode(&pool, tokenizer, piece));
        pool_free(&pool);
    }
    if (text.size)
        tokens_append(growing, (Tokens){(int32_t[]){tokenizer->end_token}, 1});
}

bool corpus_read(Pool *pool, Names files, const Tokenizer *tokenizer, int64_t *room, Corpus *corpus, Error *error)
{
    const int64_t token_bytes = sizeof *corpus->tokens;
    Growing growing = {0};
    bool ok = true;
    for (int i = 0; ok && i < files.count; i++) {
        Pool file_pool = {0};
        Text text;
        int64_t limit = (*room - growing.tokens.count * token_bytes) / (token_bytes + 1);
        ok = format_check(files.items[i], error);
        if (ok && path_size(files.items[i]) > limit)
            ok = FAIL_INPUT(error,
                            "%s does not fit: each rank keeps its data in memory, %lld bytes a token, and has %s for "
                            "it; use less data or fewer ranks on a host",
                            files.items[i], (long long)token_bytes, number_as_size(*room).text);
        ok = ok && text_read(&file_pool, files.items[i], limit, &text, error) &&
             content_check(files.items[i], text, error);
        if (ok)
            document_append(&growing, tokenizer, text);
        pool_free(&file_pool);
    }
    pool_defer(pool, free, growing.tokens.ids);
    *corpus = (Corpus){growing.tokens.ids, growing.tokens.count};
    *room -= corpus->count * token_bytes;
    return ok;
}

Digest corpus_digest(Corpus corpus)
{
    return sha256_of(corpus.tokens, corpus.count * (int64_t)sizeof *corpus.tokens);
}
