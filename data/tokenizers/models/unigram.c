/* The Unigram model (Kudo). A word becomes the tokens whose scores have the highest sum, found by Viterbi's algorithm.
 */
#include <math.h>

#include "data/tokenizers/components/components.h"

typedef struct {
    const Vocabulary *vocabulary;
    PairMap trie;
    double *scores;
    double unk_score;
    int32_t unk_id;
    int32_t bytes[256];
    bool byte_fallback;
} Unigram;

/* A node of the lattice: the best path to one byte offset, given by its score and its last token. */
typedef struct {
    double score;
    int32_t size; /* the last token's bytes; 0 until a path is found */
    int32_t id;
} LatticeNode;

/* Extends the best path to `from` by a token, if that beats the best path to where it ends. */
static void lattice_relax(Buffer *lattice, int64_t from, int32_t size, int32_t id, double score)
{
    int64_t missing = (from + size + 1) * (int64_t)sizeof(LatticeNode) - lattice->size;
    if (missing > 0)
        memset(buffer_extend(lattice, missing), 0, (size_t)missing);
    LatticeNode *start = (LatticeNode *)lattice->bytes + from;
    if (!start[size].size || start->score + score > start[size].score)
        start[size] = (LatticeNode){start->score + score, size, id};
}

/* Emits the ids for a run of unknown characters, last first. */
static void unknown_emit(StepRunner *runner, const Unigram *unigram, Text text)
{
    int32_t id = vocabulary_find(unigram->vocabulary, text);
    bool as_bytes = id == NO_TOKEN && unigram->byte_fallback;
    for (int64_t i = 0; as_bytes && i < text.size; i++)
        as_bytes = unigram->bytes[(unsigned char)text.bytes[i]] != NO_TOKEN;
    if (as_bytes) {
        for (int64_t i = text.size - 1; i >= 0; i--)
            runner_emit_id(runner, unigram->bytes[(unsigned char)text.bytes[i]]);
    } else if (id != NO_TOKEN) {
        runner_emit_id(runner, id);
    } else if (unigram->unk_id != NO_TOKEN) {
        runner_emit_id(runner, unigram->unk_id);
    } else {
        runner_note_unencodable(runner, utf8_next(text, &(int64_t){0}));
    }
}

/* Walks the best path back from its end, and then reverses the ids that it emitted. */
static void path_emit(StepRunner *runner, const Unigram *unigram, const LatticeNode *lattice, Text text)
{
    int64_t first = BUFFER_COUNT(&runner->output, int32_t);
    for (int64_t end = text.size, start = end; end > 0; end = start) {
        while (start > 0 && lattice[start].id == unigram->unk_id)
            start -= lattice[start].size;
        if (start < end) {
            unknown_emit(runner, unigram, text_slice(text, start, end));
        } else {
            runner_emit_id(runner, lattice[end].id);
            start -= lattice[end].size;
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
    Buffer *lattice = runner->model_buffers;
    lattice->size = 0;
    for (int64_t first = 0, at = 0, next = 0; at < word.size; at = next) {
        utf8_next(word, &next);
        bool has_token = false;
        const PairEntry *node = NULL;
        for (int64_t end = at + 1; end <= word.size; end++) {
            node = trie_follow(&unigram->trie, node, word.bytes[end - 1]);
            if (!node)
                break;
            if (node->token == NO_TOKEN)
                continue;
            lattice_relax(lattice, at - first, (int32_t)(end - at), node->token, unigram->scores[node->token]);
            has_token |= end == next;
        }
        if (!has_token)
            lattice_relax(lattice, at - first, (int32_t)(next - at), unigram->unk_id, unigram->unk_score);

        /* Where no token reaches further, the path so far is final. Emitting it now bounds the memory for a long word.
         */
        LatticeNode *nodes = (LatticeNode *)lattice->bytes;
        bool is_final =
            BUFFER_COUNT(lattice, LatticeNode) == next - first + 1 && nodes[next - first].id != unigram->unk_id;
        if (is_final || next == word.size) {
            path_emit(runner, unigram, nodes, text_slice(word, first, next));
            nodes[0] = nodes[next - first];
            lattice->size = sizeof(LatticeNode);
            first = next;
        }
    }
}

/* The tokenizers library reads a score by rounding its digits to a double and then dividing, which can miss the last
 * bit. That bit decides between paths that would tie, so the digits are found again and read in the same way. */
static double score_as_library_reads(double score)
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

TokenizerStep unigram_read(TokenizerReader *reader, const json_t *component, const json_t *overrides,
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
        (Unigram){.vocabulary = vocabulary, .scores = POOL_NEW(reader->pool, double, count), .unk_score = INFINITY};
    bool is_exact = json_is_true(json_member(overrides, "exact_scores"));
    for (int32_t id = 0; id < count && !reader->failed; id++) {
        const json_t *text = json_array_get(json_array_get(entries, (size_t)id), 0);
        const json_t *score = json_array_get(json_array_get(entries, (size_t)id), 1);
        if (!json_is_string(text) || !json_is_number(score))
            reader_fail(reader, "vocab[%d] must be a token and its score", id);
        else if (reader_check_token(reader, json_string_text(text)))
            vocabulary_put(reader->pool, vocabulary, json_string_text(text), id);
        sha256_update(hash, &(double){json_number_value(score)}, sizeof(double));
        unigram->scores[id] = is_exact ? json_number_value(score) : score_as_library_reads(json_number_value(score));
        unigram->unk_score = fmin(unigram->unk_score, unigram->scores[id] - UNKNOWN_PENALTY);
    }
    const json_t *unk_id = json_member(component, "unk_id");
    unigram->unk_id = unk_id ? reader_id(reader, unk_id, "unk_id") : NO_TOKEN;
    if (unigram->unk_id >= count)
        reader_fail(reader, "unk_id is %d, but vocab has %d tokens", unigram->unk_id, count);
    unigram->byte_fallback = reader_bool(reader, component, "byte_fallback", false);
    unigram->trie = trie_create(reader->pool, vocabulary->texts, vocabulary->end);
    vocabulary_find_bytes(vocabulary, unigram->bytes);
    const int32_t settings[] = {unigram->byte_fallback, unigram->unk_id};
    sha256_update(hash, settings, sizeof settings);
    return (TokenizerStep){unigram_run, unigram};
}
