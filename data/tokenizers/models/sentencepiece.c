/* Runs a SentencePiece model through libsentencepiece. The model normalizes and encodes by itself, so it is one step.
 */
#include "data/tokenizers/models/sentencepiece.h"

#include <ctype.h>

#include "core/config/json.h"
#include "core/memory/meter.h"
#include "core/text.h"
#include "data/tokenizers/components/unicode.h"
#include "data/tokenizers/models/sentencepiece_shim.h"

/* Says where the dummy prefix, a space, goes before a piece of text. */
typedef struct {
    bool at_start, after_added_token;
    bool if_absent; /* only if the piece does not start with a space */
} DummyPrefix;

typedef struct {
    const Spm *whole;
    const Spm *unprefixed; /* the same model without add_dummy_prefix; NULL if it is not needed */
    DummyPrefix dummy_prefix;
    bool is_splittable; /* encoding the words of a text separately gives the same ids */
} SentencePiece;

/* Returns a bound on what the library allocates. With the models of Llama 2, T5 and XLM-R it took up to 382 bytes for
 * each byte of text, and up to 2,520 for a character from U+F000 on, which normalizing may turn into 18. */
static int64_t library_memory_bound(Text text)
{
    int64_t bytes = 16 * KIB;
    for (int64_t i = 0; i < text.size; i++)
        bytes += text.bytes[i] == '\xef' ? 2000 : 400;
    return bytes;
}

static bool ids_append(const Spm *spm, Text text, Buffer *ids)
{
    int64_t before = ids->size;
    int64_t charged = library_memory_bound(text);
    int64_t count = text.size + 1;
    /* Only normalization can make more ids than bytes, and then a second try has the capacity for them. */
    for (int64_t capacity = 0; capacity < count;) {
        capacity = count;
        ids->size = before;
        int32_t *new_ids = buffer_extend(ids, capacity * (int64_t)sizeof *new_ids);
        meter_charge(charged);
        count = spm_encode(spm, text.bytes, (size_t)text.size, new_ids, (size_t)capacity);
        meter_refund(charged);
    }
    ids->size = before + max_i64(count, 0) * (int64_t)sizeof(int32_t);
    return count >= 0;
}

/* Returns the end of the chunk that starts at `first`. The library takes some hundred bytes for each id, so a long text
 * goes to it in chunks. A chunk ends at a space between two letters, which the model puts back as the next one's dummy
 * prefix. */
static int64_t chunk_end(const SentencePiece *sentencepiece, Text text, int64_t first)
{
    enum { CHUNK_BYTES = 16 * KIB };
    for (int64_t at = first + CHUNK_BYTES; sentencepiece->is_splittable && at + 1 < text.size; at++)
        if (text.bytes[at] == ' ' && isalpha((unsigned char)text.bytes[at - 1]) &&
            isalpha((unsigned char)text.bytes[at + 1]))
            return at;
    return text.size;
}

static void sentencepiece_run(StepRunner *runner, const TokenizerStep *step, TextPiece piece)
{
    const SentencePiece *sentencepiece = step->data;
    DummyPrefix dummy_prefix = sentencepiece->dummy_prefix;
    bool present = piece.text.bytes[0] == ' ' || text_starts_with(piece.text, SPACE_MARK);
    bool wants_prefix = piece.is_first ? dummy_prefix.at_start : dummy_prefix.after_added_token;
    bool prefixed = wants_prefix && !(dummy_prefix.if_absent && present);
    for (int64_t first = 0, end = 0; first < piece.text.size; first = end + 1) {
        end = chunk_end(sentencepiece, piece.text, first);
        const Spm *spm = first || prefixed ? sentencepiece->whole : sentencepiece->unprefixed;
        bool encoded = ids_append(spm, text_slice(piece.text, first, end), &runner->output);
        ASSERT(encoded);
    }
}

typedef struct {
    const SentencePiece *sentencepiece;
    const char *text;
    int64_t min_offset;
    Range before; /* empty until one is found */
} SplitPointSearch;

/* This step takes the model's place, and notes the first offset where the model would start afresh. */
static void split_point_run(StepRunner *runner, const TokenizerStep *step, TextPiece piece)
{
    SplitPointSearch *search = (SplitPointSearch *)step->data;
    int64_t offset = piece.text.bytes - search->text;
    if (!search->before.count && offset >= search->min_offset)
        search->before = (Range){offset - 1, 1};
    for (int64_t first = 0, end = 0; !search->before.count && first < piece.text.size; first = end + 1) {
        end = chunk_end(search->sentencepiece, piece.text, first);
        if (first && end < piece.text.size && offset + end >= search->min_offset)
            search->before = (Range){offset + first, end - first};
    }
}

bool sentencepiece_find_split_point(const StepList *steps, Text text, int64_t min_offset, Range *before)
{
    text.size = text_complete_utf8_size(text);
    if (steps->items[steps->count - 1].run != sentencepiece_run || !text_is_utf8(text))
        return false;
    SplitPointSearch search = {steps->items[steps->count - 1].data, text.bytes, min_offset};
    StepList searching = *steps;
    searching.items[steps->count - 1] = (TokenizerStep){split_point_run, &search};
    StepRunner runner = runner_create(&searching);
    runner_run(&runner, text);
    runner_free(&runner);
    *before = search.before;
    return before->count > 0;
}

static const Spm *model_open(TokenizerReader *reader, Text bytes)
{
    Spm *spm = spm_open(bytes.bytes, (size_t)bytes.size);
    if (spm)
        pool_defer(reader->pool, spm_close, spm);
    else
        reader_fail(reader, "this is not a SentencePiece model, or it is cut short; download it again, or use the "
                            "model's " TOKENIZER_JSON_FILE);
    return spm;
}

/* In a protocol buffer the last value of a field wins, and these bytes say normalizer_spec.add_dummy_prefix = false. */
static const Spm *model_open_unprefixed(TokenizerReader *reader, Text bytes)
{
    Buffer changed = {0};
    buffer_append(&changed, bytes);
    buffer_append(&changed, (Text){"\x1a\x02\x18\x00", 4});
    const Spm *spm = model_open(reader, buffer_text(&changed));
    free(changed.bytes);
    return spm;
}

/* Returns whether `whole` has the ids of `left` followed by those of `right`. */
static bool model_splits(const Spm *spm, const char *whole, const char *left, const char *right)
{
    Buffer together = {0};
    Buffer apart = {0};
    bool same = ids_append(spm, text_of(whole), &together) && ids_append(spm, text_of(left), &apart) &&
                ids_append(spm, text_of(right), &apart) && text_equal(buffer_text(&together), buffer_text(&apart));
    free(together.bytes);
    free(apart.bytes);
    return same;
}

static bool piece_spans_words(Text piece)
{
    for (int64_t at = 1; at + 3 <= piece.size; at++)
        if (isalpha((unsigned char)piece.bytes[at - 1]) && memcmp(piece.bytes + at, SPACE_MARK, 3) == 0)
            return true;
    return false;
}

/* Unless the config says otherwise, a model that has a BOS adds it, and T5 adds EOS. But a tokenizer class adds BOS
 * only if it is told to. */
static void affixes_choose(TokenizerReader *reader, const json_t *config, SpmIds ids, PipelineBuilder *builder)
{
    bool t5 = strncmp(json_string_text(json_member(config, "tokenizer_class")).bytes, "T5", 2) == 0;
    builder->affixes = (Affixes){reader_bool(reader, config, "add_bos_token", true) ? ids.bos : NO_TOKEN,
                                 reader_bool(reader, config, "add_eos_token", t5) ? ids.eos : NO_TOKEN};
    builder->class_affixes = builder->affixes;
    if (builder->class && builder->class != CLASS_CODE_LLAMA && !json_member(config, "add_bos_token"))
        builder->class_affixes.prefix = NO_TOKEN;
}

/* Returns where the class puts the dummy prefix, given what the config asks of SentencePiece itself. If the model
 * strips leading spaces, none ever counts as present. */
static DummyPrefix dummy_prefix_choose(TokenizerReader *reader, const TokenizerConfig *config, const Spm *spm,
                                       DummyPrefix configured, PipelineBuilder *builder)
{
    bool is_llama = builder->class == CLASS_LLAMA || builder->class == CLASS_CODE_LLAMA;
    bool legacy = class_is_legacy(reader, builder->class, config);
    bool at_start = configured.at_start || (builder->class && !is_llama);
    DummyPrefix used = {.at_start = at_start, .after_added_token = at_start && legacy};
    used.if_absent = builder->class && (is_llama || !legacy) && !model_splits(spm, " a", "", "a");
    if (memcmp(&used, &configured, sizeof used) != 0)
        builder->class_overrides =
            json_own(reader->pool, json_pack("[b,b,b]", used.at_start, used.after_added_token, used.if_absent));
    return used;
}

void sentencepiece_read(TokenizerReader *reader, Text model, const TokenizerConfig *config, PipelineBuilder *builder,
                        TokenizerPipeline *pipeline)
{
    SentencePiece *sentencepiece = POOL_NEW(reader->pool, SentencePiece, 1);
    sentencepiece->whole = model_open(reader, model);
    if (reader->failed)
        return;
    bool legacy = reader_bool(reader, config->json, "legacy", true);
    bool prefixed = reader_bool(reader, config->json, "add_prefix_space", true);
    DummyPrefix configured = {.at_start = prefixed, .after_added_token = prefixed && legacy};
    DummyPrefix dummy_prefix = dummy_prefix_choose(reader, config, sentencepiece->whole, configured, builder);
    sentencepiece->dummy_prefix = dummy_prefix;
    sentencepiece->unprefixed =
        dummy_prefix.after_added_token && !dummy_prefix.if_absent ? NULL : model_open_unprefixed(reader, model);
    sentencepiece->is_splittable = model_splits(sentencepiece->whole, "a a", "a", "a");
    pipeline->trim = sentencepiece->is_splittable && dummy_prefix.at_start ? TRIM_ONE_SPACE : TRIM_NOTHING;

    SpmIds ids = spm_ids(sentencepiece->whole);
    bool *special = POOL_NEW(reader->pool, bool, ids.count);
    pipeline->vocabulary = vocabulary_create(reader->pool, ids.count);
    for (int32_t id = 0; id < ids.count; id++) {
        SpmPiece piece = spm_piece(sentencepiece->whole, id);
        vocabulary_put(reader->pool, &pipeline->vocabulary, (Text){(char *)piece.bytes, (int64_t)piece.size}, id);
        special[id] = piece.special;
        sentencepiece->is_splittable &= !piece_spans_words(pipeline->vocabulary.texts[id]);
    }
    json_t *decoder = json_pack("{s:s,s:[{s:s,s:s},{s:s}]}", "type", "Sequence", "decoders", "type", "Metaspace",
                                "replacement", SPACE_MARK, "type", "ByteFallback");
    decoder_read(reader, json_own(reader->pool, decoder), &builder->decoder);
    step_list_append(reader, &builder->model_steps, (TokenizerStep){sentencepiece_run, sentencepiece});
    builder->is_special = special;
    affixes_choose(reader, config->json, ids, builder);
    builder->eos_token_id = ids.eos;
    sha256_update(&builder->hash, model.bytes, model.size);
    sha256_update(&builder->hash, (bool[]){legacy, prefixed}, 2);
}
