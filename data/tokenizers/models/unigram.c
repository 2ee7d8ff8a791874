/* The unigram model (Kudo): a word becomes the tokens whose scores have the highest sum, by Viterbi's algorithm. */
#include <math.h>

#include "data/tokenizers/components/components.h"

typedef struct {
    const Vocabulary *vocabulary;
    PairMap trie;
    double *scores;
    double unknown_score;
    int32_t unknown;
    int32_t bytes[256];
    bool byte_fallback;
} Unigram;

/* The best way to one position, by its last token. */
typedef struct {
    double score;
    int32_t size; /* 0 until one is found */
    int32_t id;
} Way;

static void way_offer(Buffer *ways, int64_t from, int32_t size, int32_t id, double score)
{
    int64_t missing = (from + size + 1) * (int64_t)sizeof(Way) - ways->size;
    if (missing > 0)
        memset(buffer_extend(ways, missing), 0, (size_t)missing);
    Way *start = (Way *)ways->bytes + from;
    if (!start[size].size || start->score + score > start[size].score)
        start[size] = (Way){start->score + score, size, id};
}

/* Emits backwards, for a run of unknown characters. */
static void unknown_emit(StepRunner *runner, const Unigram *unigram, Text text)
{
    int32_t id = vocabulary_find(unigram->vocabulary, text);
    bool as_bytes = id == NO_TOKEN && unigram->byte_fallback;
    for (int64_t i = 0; as_bytes && i < text.size; i++)
        as_bytes = unigram->bytes[(unsigned char)text.bytes[i]] != NO_TOKEN;
    for (int64_t i = text.size; as_bytes && i--;)
        runner_emit_id(runner, unigram->bytes[(unsigned char)text.bytes[i]]);
    if (!as_bytes && (id != NO_TOKEN || unigram->unknown != NO_TOKEN))
        runner_emit_id(runner, id != NO_TOKEN ? id : unigram->unknown);
    else if (!as_bytes)
        runner_note_unencodable(runner, utf8_next(text, &(int64_t){0}));
}

static void path_emit(StepRunner *runner, const Unigram *unigram, const Way *ways, Text text)
{
    int64_t first = BUFFER_COUNT(&runner->output, int32_t);
    for (int64_t end = text.size, start = end; end > 0; end = start) {
        while (start > 0 && ways[start].id == unigram->unknown)
            start -= ways[start].size;
        if (start < end) {
            unknown_emit(runner, unigram, text_slice(text, start, end));
        } else {
            runner_emit_id(runner, ways[end].id);
            start -= ways[end].size;
        }
    }
    int32_t *ids = (int32_t *)runner->output.bytes;
    for (int64_t last = BUFFER_COUNT(&runner->output, int32_t) - 1; first < last; first++, last--) {
        int32_t id = ids[first];
        ids[first] = ids[last];
        ids[last] = id;
    }
}

static void unigram_run(StepRunner *runner, const TokenizerStep *step, TextPiece piece)
{
    const Unigram *unigram = step->data;
    Text word = piece.text;
    Buffer *ways = runner->model_buffers;
    ways->size = 0;
    for (int64_t first = 0, at = 0, next = 0; at < word.size; at = next) {
        utf8_next(word, &next);
        bool known = false;
        const PairEntry *node = NULL;
        for (int64_t end = at; end < word.size && (node = trie_follow(&unigram->trie, node, word.bytes[end++]));) {
            if (node->token != NO_TOKEN)
                way_offer(ways, at - first, (int32_t)(end - at), node->token, unigram->scores[node->token]);
            known |= node->token != NO_TOKEN && end == next;
        }
        if (!known)
            way_offer(ways, at - first, (int32_t)(next - at), unigram->unknown, unigram->unknown_score);

        /* Where no token reaches further, the path so far is settled, and a long word needs no more memory. */
        Way *way = (Way *)ways->bytes;
        bool settled = BUFFER_COUNT(ways, Way) == next - first + 1 && way[next - first].id != unigram->unknown;
        if (settled || next == word.size) {
            path_emit(runner, unigram, way, text_slice(word, first, next));
            way[0] = way[next - first];
            ways->size = sizeof(Way);
            first = next;
        }
    }
}

/* The tokenizers library reads a score by rounding its digits to a double and then dividing, which can miss the last
 * bit. That bit decides between paths that would tie, so the digits are found again and read in the same way. */
static double score_misread(double score)
{
    long double scale = 1;
    for (int decimals = 0; decimals <= 22 && fabsl(score * scale) < 1e17L; decimals++) {
        long double digits = rintl(score * scale);
        if ((double)(digits / scale) == score)
            return (double)digits / (double)scale;
        scale *= 10;
    }
    return score;
}

TokenizerStep unigram_read(TokenizerReader *reader, const json_t *component, const json_t *options,
                           Vocabulary *vocabulary, Sha256 *hash)
{
    enum { UNKNOWN_PENALTY = 10 };
    const json_t *entries = reader_list(reader, component, "vocab");
    int32_t count = (int32_t)json_array_size(entries);
    if (!count || count > TOKENIZER_MAX_IDS)
        reader_fail(reader, "vocab must hold 1 to %d tokens", TOKENIZER_MAX_IDS);
    *vocabulary = vocabulary_create(reader->pool, count);
    Unigram *unigram = POOL_NEW(reader->pool, Unigram, 1);
    *unigram =
        (Unigram){.vocabulary = vocabulary, .scores = POOL_NEW(reader->pool, double, count), .unknown_score = INFINITY};
    bool is_exact = json_is_true(json_member(options, "exact_scores"));
    for (int32_t id = 0; id < count && !reader->failed; id++) {
        const json_t *text = json_array_get(json_array_get(entries, (size_t)id), 0);
        const json_t *score = json_array_get(json_array_get(entries, (size_t)id), 1);
        if (!json_is_string(text) || !json_is_number(score))
            reader_fail(reader, "vocab[%d] must be a token and its score", id);
        else if (reader_check_token(reader, json_string_text(text)))
            vocabulary_put(reader->pool, vocabulary, json_string_text(text), id);
        sha256_update(hash, &(double){json_number_value(score)}, sizeof(double));
        unigram->scores[id] = is_exact ? json_number_value(score) : score_misread(json_number_value(score));
        unigram->unknown_score = fmin(unigram->unknown_score, unigram->scores[id] - UNKNOWN_PENALTY);
    }
    const json_t *unknown = json_member(component, "unk_id");
    unigram->unknown = unknown ? reader_id(reader, unknown, "unk_id") : NO_TOKEN;
    if (unigram->unknown >= count)
        reader_fail(reader, "unk_id is %d, but vocab has %d tokens", unigram->unknown, count);
    unigram->byte_fallback = reader_bool(reader, component, "byte_fallback", false);
    unigram->trie = trie_create(reader->pool, vocabulary->texts, vocabulary->end);
    vocabulary_find_bytes(vocabulary, unigram->bytes);
    const int32_t settings[] = {unigram->byte_fallback, unigram->unknown};
    sha256_update(hash, settings, sizeof settings);
    return (TokenizerStep){unigram_run, unigram};
}
