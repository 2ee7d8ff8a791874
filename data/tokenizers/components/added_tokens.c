/* Matches added tokens in a text, longest first, with a trie. */
#include "data/tokenizers/components/added_tokens.h"

#include "data/tokenizers/components/unicode.h"

typedef struct {
    const AddedVocabulary *added;
    PairMap trie;
    bool starts[256]; /* whether some token starts with this byte */
} AddedTokenFinder;

AddedVocabulary added_vocabulary_create(Pool *pool, int64_t capacity, const Vocabulary *vocabulary)
{
    return (AddedVocabulary){.contents = vocabulary_create(pool, capacity),
                             .tokens = POOL_NEW(pool, AddedToken, capacity),
                             .match_texts = POOL_NEW(pool, Text, capacity),
                             .next_id = vocabulary->count};
}

void added_token_read(TokenizerReader *reader, const json_t *token, const Vocabulary *vocabulary,
                      AddedVocabulary *added)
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
    bool special = reader_bool(reader, token, "special", false);
    added->tokens[index] = (AddedToken){.id = id == NO_TOKEN ? added->next_id++ : id,
                                        .special = special,
                                        .normalized = reader_bool(reader, token, "normalized", !special),
                                        .lstrip = reader_bool(reader, token, "lstrip", false),
                                        .rstrip = reader_bool(reader, token, "rstrip", false),
                                        .single_word = reader_bool(reader, token, "single_word", false)};
}

/* Returns the longest token that starts at `at` and sets `*end`, or returns NULL. */
static const AddedToken *token_find(const AddedTokenFinder *finder, Text text, int64_t at, int64_t *end)
{
    const AddedToken *token = NULL;
    const PairEntry *node = NULL;
    for (; at < text.size; at++) {
        node = trie_follow(&finder->trie, node, text.bytes[at]);
        if (!node)
            break;
        if (node->token != NO_TOKEN) {
            token = &finder->added->tokens[node->token];
            *end = at + 1;
        }
    }
    return token;
}

/* Returns whether a word character comes right before or after [first, end). */
static bool word_touches(StepRunner *runner, const TokenizerStep *step, Text text, int64_t first, int64_t end)
{
    int64_t before = first;
    int64_t after = end;
    if (before > 0)
        utf8_previous(text, &before);
    if (after < text.size)
        utf8_next(text, &after);
    return pattern_search_next(&(PatternSearch){&step->pattern, &runner->matcher, text_slice(text, before, first)}) ||
           pattern_search_next(&(PatternSearch){&step->pattern, &runner->matcher, text_slice(text, end, after)});
}

static void added_tokens_run(StepRunner *runner, const TokenizerStep *step, TextPiece piece)
{
    const AddedTokenFinder *finder = step->data;
    Text text = piece.text;
    int64_t done = 0;
    for (int64_t at = 0, end = 0; at < text.size; at = end) {
        end = at + 1;
        const AddedToken *token =
            finder->starts[(unsigned char)text.bytes[at]] ? token_find(finder, text, at, &end) : NULL;
        if (!token || (token->special && finder->added->split_special_tokens) ||
            (token->single_word && word_touches(runner, step, text, at, end)))
            continue;
        Text before = text_slice(text, done, max_i64(done, at));
        int64_t kept = token->lstrip ? unicode_space_start(before, before.size) : before.size;
        runner_forward_slice(runner, step, piece, done, done + kept);
        /* An lstrip token vanishes if it lies within white space that the token before it has stripped. */
        if (!token->lstrip || end > done)
            runner_emit_id(runner, token->id);
        done = token->rstrip ? unicode_space_end(text, max_i64(done, end)) : end;
    }
    runner_forward_slice(runner, step, piece, done, text.size);
}

/* Appends a step that matches either the normalized added tokens or the others, if there are any. */
static void finder_append(TokenizerReader *reader, const AddedVocabulary *added, bool normalized, StepList *steps)
{
    AddedTokenFinder *finder = POOL_NEW(reader->pool, AddedTokenFinder, 1);
    Text *texts = POOL_NEW(reader->pool, Text, added->contents.count);
    bool any = false;
    bool single_word = false;
    for (int32_t i = 0; i < added->contents.count; i++) {
        if (added->tokens[i].normalized != normalized || !added->match_texts[i].size)
            continue;
        texts[i] = added->match_texts[i];
        finder->starts[(unsigned char)texts[i].bytes[0]] = true;
        any = true;
        single_word |= added->tokens[i].single_word;
    }
    finder->added = added;
    finder->trie = trie_create(reader->pool, texts, added->contents.count);
    Pattern word = single_word ? pattern_compile(reader, text_of("[" PATTERN_WORD "]")) : (Pattern){0};
    if (any)
        step_list_append(reader, steps, (TokenizerStep){added_tokens_run, finder, word});
}

void added_vocabulary_append_steps(TokenizerReader *reader, AddedVocabulary *added, const StepList *normalizer,
                                   StepList *steps)
{
    StepList collecting = *normalizer;
    step_list_append_collector(reader, &collecting);
    StepRunner runner = runner_create(&collecting);
    for (int32_t i = 0; i < added->contents.count && !reader->failed; i++) {
        Text content = added->contents.texts[i];
        added->match_texts[i] =
            added->tokens[i].normalized ? text_copy(reader->pool, runner_run(&runner, content)) : content;
        reader_check_token(reader, added->match_texts[i]);
    }
    runner_free(&runner);
    finder_append(reader, added, false, steps);
    for (int i = 0; i < normalizer->count; i++)
        step_list_append(reader, steps, normalizer->items[i]);
    finder_append(reader, added, true, steps);
}
