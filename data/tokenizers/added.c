#include "data/tokenizers/added.h"

#include "data/tokenizers/unicode.h"

typedef struct {
    const Added *added;
    PairMap trie;
    bool starts[256];
} Finder;

Added added_create(Pool *pool, int64_t capacity, const Vocabulary *vocabulary)
{
    return (Added){vocabulary_create(pool, capacity), POOL_NEW(pool, AddedToken, capacity),
                   POOL_NEW(pool, Text, capacity), vocabulary->count};
}

void added_read(Reader *reader, const json_t *token, const Vocabulary *vocabulary, Added *added)
{
    Text content = reader_text(reader, token, "content", NULL);
    if (!content.size || !reader_check_token(reader, content))
        return;
    int32_t index = vocabulary_find(&added->contents, content);
    int32_t id = index == NO_TOKEN ? vocabulary_find(vocabulary, content) : added->tokens[index].id;
    if (index == NO_TOKEN) {
        index = added->contents.count;
        vocabulary_put(reader->pool, &added->contents, content, index);
    }
    bool special = reader_flag(reader, token, "special", false);
    added->tokens[index] = (AddedToken){.id = id == NO_TOKEN ? added->next_id++ : id,
                                        .special = special,
                                        .normalized = reader_flag(reader, token, "normalized", !special),
                                        .lstrip = reader_flag(reader, token, "lstrip", false),
                                        .rstrip = reader_flag(reader, token, "rstrip", false),
                                        .single_word = reader_flag(reader, token, "single_word", false)};
}

/* The longest token that starts at `at`, or NULL. */
static const AddedToken *token_find(const Finder *finder, Text text, int64_t at, int64_t *end)
{
    const AddedToken *token = NULL;
    for (const PairEntry *node = NULL; at < text.size && (node = trie_follow(&finder->trie, node, text.bytes[at++]));) {
        if (node->token != NO_TOKEN) {
            token = &finder->added->tokens[node->token];
            *end = at;
        }
    }
    return token;
}

static bool word_touches(Flow *flow, const Step *step, Text text, int64_t first, int64_t end)
{
    int64_t before = first;
    int64_t after = end;
    if (before > 0)
        character_previous(text, &before);
    if (after < text.size)
        character_next(text, &after);
    return search_next(&(Search){&step->pattern, &flow->matcher, text_slice(text, before, first)}) ||
           search_next(&(Search){&step->pattern, &flow->matcher, text_slice(text, end, after)});
}

static void added_run(Flow *flow, const Step *step, Piece piece)
{
    const Finder *finder = step->data;
    Text text = piece.text;
    int64_t done = 0;
    for (int64_t at = 0, end = 0; at < text.size; at = end) {
        end = at + 1;
        const AddedToken *token =
            finder->starts[(unsigned char)text.bytes[at]] ? token_find(finder, text, at, &end) : NULL;
        if (!token || (token->special && finder->added->split_special) ||
            (token->single_word && word_touches(flow, step, text, at, end)))
            continue;
        Text before = text_slice(text, done, max_i64(done, at));
        flow_pass_slice(flow, step, piece, done,
                        done + (token->lstrip ? unicode_space_start(before, before.size) : before.size));
        /* Nothing is left of a token inside the white space that the one before it took, if it strips too. */
        if (!token->lstrip || end > done)
            flow_emit(flow, token->id);
        done = token->rstrip ? unicode_space_end(text, max_i64(done, end)) : end;
    }
    flow_pass_slice(flow, step, piece, done, text.size);
}

static void finder_append(Reader *reader, const Added *added, bool normalized, Chain *chain)
{
    Finder *finder = POOL_NEW(reader->pool, Finder, 1);
    Text *texts = POOL_NEW(reader->pool, Text, added->contents.count);
    bool any = false;
    bool single_word = false;
    for (int32_t i = 0; i < added->contents.count; i++) {
        if (added->tokens[i].normalized != normalized || !added->sought[i].size)
            continue;
        texts[i] = added->sought[i];
        any = finder->starts[(unsigned char)texts[i].bytes[0]] = true;
        single_word |= added->tokens[i].single_word;
    }
    finder->added = added;
    finder->trie = trie_create(reader->pool, texts, added->contents.count);
    Pattern word = single_word ? pattern_compile(reader, text_of("[" PATTERN_WORD "]")) : (Pattern){0};
    if (any)
        chain_append(reader, chain, (Step){added_run, finder, word});
}

void added_chain(Reader *reader, Added *added, const Chain *normalizer, Chain *chain)
{
    Chain collecting = *normalizer;
    chain_append_collector(reader, &collecting);
    Flow flow = flow_begin(&collecting);
    for (int32_t i = 0; i < added->contents.count && !reader->failed; i++) {
        Text content = added->contents.texts[i];
        added->sought[i] = added->tokens[i].normalized ? text_copy(reader->pool, flow_run(&flow, content)) : content;
        reader_check_token(reader, added->sought[i]);
    }
    flow_end(&flow);
    finder_append(reader, added, false, chain);
    for (int i = 0; i < normalizer->count; i++)
        chain_append(reader, chain, normalizer->steps[i]);
    finder_append(reader, added, true, chain);
}
