/* Encodes words by BPE, with a heap of candidate merges and a cache of recent words. */
#include "data/tokenizers/models/bpe.h"

enum { NO_RANK = -1, CACHED_WORD_BYTES = 22 };
enum { WORK_SYMBOLS, WORK_QUEUE, WORK_CACHE };

/* A word is a doubly linked list of symbols, within an array. */
typedef struct {
    int32_t id, previous, next;
    int32_t rank, merged; /* the rank and result of its merge with the next symbol */
} BpeSymbol;

/* An entry of the word cache: where in the output the ids of a short word were last written. */
typedef struct {
    int64_t first;
    uint8_t count, size;
    char bytes[CACHED_WORD_BYTES];
} CachedWord;

static int32_t character_id(const Bpe *bpe, int32_t character)
{
    return character < bpe->character_end ? bpe->character_ids[character] - 1 : NO_TOKEN;
}

/* The queue is a binary min-heap of rank << 32 | position, so that of equal merges the leftmost is first. */
static void queue_push(Buffer *queue, uint64_t entry)
{
    int64_t at = BUFFER_COUNT(queue, uint64_t);
    uint64_t *heap = (uint64_t *)buffer_extend(queue, sizeof entry) - at;
    for (; at > 0 && heap[(at - 1) / 2] > entry; at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = entry;
}

static uint64_t queue_pop(Buffer *queue)
{
    uint64_t *heap = (uint64_t *)queue->bytes;
    uint64_t top = heap[0];
    queue->size -= (int64_t)sizeof top;
    int64_t count = BUFFER_COUNT(queue, uint64_t);
    int64_t at = 0;
    while (2 * at + 1 < count) {
        int64_t child = 2 * at + 1;
        bool right_is_smaller = child + 1 < count && heap[child + 1] < heap[child];
        child += right_is_smaller ? 1 : 0;
        if (heap[child] > heap[count])
            break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = heap[count];
    return top;
}

static void symbol_append(Buffer *symbols, int32_t id)
{
    int32_t at = (int32_t)BUFFER_COUNT(symbols, BpeSymbol);
    if (id != NO_TOKEN)
        BUFFER_PUSH(symbols, BpeSymbol, (BpeSymbol){.id = id, .previous = at - 1, .next = at + 1, .rank = NO_RANK});
}

/* Splits a word into one symbol for each character. A character without a token becomes its bytes, or else the unknown
 * token, or else is noted as unencodable. */
static void symbols_fill(StepRunner *runner, const Bpe *bpe, Text word)
{
    Buffer *symbols = &runner->model_buffers[WORK_SYMBOLS];
    int32_t pending_unk = NO_TOKEN;
    symbols->size = 0;
    for (int64_t at = 0, end = 0; at < word.size; at = end) {
        int32_t character = utf8_next(word, &end);
        int32_t id = character_id(bpe, character);
        bool as_bytes = id == NO_TOKEN && bpe->byte_fallback;
        for (int64_t i = at; as_bytes && i < end; i++)
            as_bytes = bpe->byte_ids[(unsigned char)word.bytes[i]] != NO_TOKEN;
        for (int64_t i = at; as_bytes && i < end; i++)
            symbol_append(symbols, bpe->byte_ids[(unsigned char)word.bytes[i]]);
        if (as_bytes)
            continue;
        if (id == NO_TOKEN && bpe->unk_id == NO_TOKEN)
            runner_note_unencodable(runner, character);
        if (id != NO_TOKEN || !bpe->fuse_unk)
            symbol_append(symbols, pending_unk);
        symbol_append(symbols, id);
        pending_unk = id == NO_TOKEN ? bpe->unk_id : NO_TOKEN;
    }
    symbol_append(symbols, pending_unk);
}

/* Queues the merge of a symbol with the next, if there is one. Any earlier entry for the symbol is then stale. */
static void merge_enqueue(const Bpe *bpe, BpeSymbol *symbols, int32_t count, int32_t at, Buffer *queue)
{
    BpeSymbol *symbol = &symbols[at];
    symbol->rank = NO_RANK;
    if (symbol->next == count)
        return;
    const PairEntry *merge = pair_map_entry(&bpe->merges, pair_key(symbol->id, symbols[symbol->next].id));
    if (!merge->key)
        return;
    symbol->rank = merge->index;
    symbol->merged = merge->token;
    queue_push(queue, (uint64_t)merge->index << 32 | (uint32_t)at);
}

static void word_merge(StepRunner *runner, const Bpe *bpe, Text word)
{
    Buffer *queue = &runner->model_buffers[WORK_QUEUE];
    symbols_fill(runner, bpe, word);
    BpeSymbol *symbols = (BpeSymbol *)runner->model_buffers[WORK_SYMBOLS].bytes;
    int32_t count = (int32_t)BUFFER_COUNT(&runner->model_buffers[WORK_SYMBOLS], BpeSymbol);
    for (int32_t at = 0; at < count; at++)
        merge_enqueue(bpe, symbols, count, at, queue);
    while (count && queue->size) {
        uint64_t top = queue_pop(queue);
        int32_t at = (int32_t)(uint32_t)top;
        BpeSymbol *left = &symbols[at];
        if (left->rank != (int32_t)(top >> 32))
            continue;
        symbols[left->next].rank = NO_RANK;
        left->id = left->merged;
        left->next = symbols[left->next].next;
        if (left->next < count)
            symbols[left->next].previous = at;
        merge_enqueue(bpe, symbols, count, at, queue);
        if (left->previous >= 0)
            merge_enqueue(bpe, symbols, count, left->previous, queue);
    }
    for (int32_t at = 0; at < count; at = symbols[at].next)
        runner_emit_id(runner, symbols[at].id);
}

/* Most words have occurred before, so their ids can be copied from earlier in the output. */
static void word_encode(StepRunner *runner, const Bpe *bpe, Text word)
{
    Buffer *cache = &runner->model_buffers[WORK_CACHE];
    if (!cache->size) {
        int64_t size = min_i64(runner->text_size / 16 + 1, 1 << 16) * (int64_t)sizeof(CachedWord);
        memset(buffer_extend(cache, size), 0, (size_t)size);
    }
    CachedWord *cached =
        (CachedWord *)cache->bytes + (uint32_t)text_hash(word) % (uint32_t)BUFFER_COUNT(cache, CachedWord);
    int64_t first = BUFFER_COUNT(&runner->output, int32_t);
    if (text_equal(word, (Text){cached->bytes, cached->size})) {
        for (int i = 0; i < cached->count; i++)
            runner_emit_id(runner, ((int32_t *)runner->output.bytes)[cached->first + i]);
        return;
    }
    word_merge(runner, bpe, word);
    if (word.size <= CACHED_WORD_BYTES) {
        int64_t count = BUFFER_COUNT(&runner->output, int32_t) - first;
        *cached = (CachedWord){.first = first, .count = (uint8_t)count, .size = (uint8_t)word.size};
        memcpy(cached->bytes, word.bytes, (size_t)word.size);
    }
}

/* Llama 2 has no pre-tokenizer, so a whole text is one word. It can be split, with the same ids, between characters
 * that no merge joins. Returns the first such offset after `first`. */
static int64_t word_split_point(const Bpe *bpe, Text word, int64_t first)
{
    int64_t at = first;
    int32_t left = utf8_next(word, &at);
    for (int64_t next = at; at < word.size && at - first < GIB; at = next) {
        int32_t right = utf8_next(word, &next);
        uint64_t bit = merge_filter_bit(left, right);
        bool may_merge = bpe->merge_filter[bit / 8] >> bit % 8 & 1;
        if (!may_merge && character_id(bpe, left) != NO_TOKEN && character_id(bpe, right) != NO_TOKEN)
            break;
        left = right;
    }
    return at;
}

void bpe_run(StepRunner *runner, const TokenizerStep *step, TextPiece piece)
{
    const Bpe *bpe = step->data;
    Text word = piece.text;
    int32_t whole = bpe->ignore_merges ? vocabulary_find(bpe->vocabulary, word) : NO_TOKEN;
    if (whole != NO_TOKEN) {
        runner_emit_id(runner, whole);
        return;
    }
    for (int64_t first = 0, end = 0; first < word.size; first = end) {
        end = word.size - first <= CACHED_WORD_BYTES ? word.size : word_split_point(bpe, word, first);
        word_encode(runner, bpe, text_slice(word, first, end));
    }
}
