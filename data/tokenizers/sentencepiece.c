/* A SentencePiece model normalises and encodes by itself, so it is one step. */
#include <ctype.h>

#include "core/json.h"
#include "core/meter.h"
#include "core/text.h"
#include "data/tokenizers/pipeline.h"
#include "data/tokenizers/sentencepiece_shim.h"
#include "data/tokenizers/unicode.h"

/* Where a space goes before a text. */
typedef struct {
    bool opening, following; /* at its start, and after an added token */
    bool if_absent;          /* only if there is none */
} Prefixing;

typedef struct {
    const Spm *whole, *unprefixed;
    Prefixing prefixing;
    bool cuttable; /* the words of a text can be encoded apart */
} Models;

/* The most that the library allocates. With the models of Llama 2, T5 and XLM-R it took up to 382 bytes for each of
 * the text's, and up to 2,520 for a character from U+F000 on, of which normalising may make 18. */
static int64_t library_bytes(Text text)
{
    int64_t bytes = 16 * KIB;
    for (int64_t i = 0; i < text.size; i++)
        bytes += text.bytes[i] == '\xef' ? 2000 : 400;
    return bytes;
}

static bool ids_append(const Spm *spm, Text text, Buffer *ids)
{
    int64_t before = ids->size;
    int64_t charged = library_bytes(text);
    int64_t count = text.size + 1;
    /* Only normalising can make more ids than bytes. */
    for (int64_t room = 0; room < count;) {
        room = count;
        ids->size = before;
        int32_t *fresh = buffer_extend(ids, room * (int64_t)sizeof *fresh);
        meter_charge(charged);
        count = spm_encode(spm, text.bytes, (size_t)text.size, fresh, (size_t)room);
        meter_refund(charged);
    }
    ids->size = before + max_i64(count, 0) * (int64_t)sizeof(int32_t);
    return count >= 0;
}

/* The library takes some hundred bytes for each id, so a long text goes to it in parts. A part ends at a space between
 * two letters, which the model itself puts back before the next part. */
static int64_t part_end(const Models *models, Text text, int64_t first)
{
    enum { PART_BYTES = 16 * KIB };
    for (int64_t at = first + PART_BYTES; models->cuttable && at + 1 < text.size; at++)
        if (text.bytes[at] == ' ' && isalpha((unsigned char)text.bytes[at - 1]) &&
            isalpha((unsigned char)text.bytes[at + 1]))
            return at;
    return text.size;
}

static void sentencepiece_run(Flow *flow, const Step *step, Piece piece)
{
    const Models *models = step->data;
    Prefixing prefixing = models->prefixing;
    bool present = piece.text.bytes[0] == ' ' || text_starts_with(piece.text, SPACE_MARK);
    bool prefixed = (piece.first ? prefixing.opening : prefixing.following) && !(prefixing.if_absent && present);
    for (int64_t first = 0, end = 0; first < piece.text.size; first = end + 1) {
        end = part_end(models, piece.text, first);
        const Spm *spm = first || prefixed ? models->whole : models->unprefixed;
        bool encoded = ids_append(spm, text_slice(piece.text, first, end), &flow->output);
        ASSERT(encoded);
    }
}

typedef struct {
    const Models *models;
    const char *text;
    int64_t least;
    Range before; /* empty until one is found */
} Restart;

/* Stands in for the model, and notes the first place where that would begin afresh. */
static void restart_run(Flow *flow, const Step *step, Piece piece)
{
    Restart *restart = (Restart *)step->data;
    int64_t offset = piece.text.bytes - restart->text;
    if (!restart->before.count && offset >= restart->least)
        restart->before = (Range){offset - 1, 1};
    for (int64_t first = 0, end = 0; !restart->before.count && first < piece.text.size; first = end + 1) {
        end = part_end(restart->models, piece.text, first);
        if (first && end < piece.text.size && offset + end >= restart->least)
            restart->before = (Range){offset + first, end - first};
    }
}

bool sentencepiece_find_restart(const Chain *chain, Text text, int64_t least, Range *before)
{
    text.size = text_settled_size(text);
    if (chain->steps[chain->count - 1].run != sentencepiece_run || !text_is_utf8(text))
        return false;
    Restart restart = {chain->steps[chain->count - 1].data, text.bytes, least};
    Chain searching = *chain;
    searching.steps[chain->count - 1] = (Step){restart_run, &restart};
    Flow flow = flow_begin(&searching);
    flow_run(&flow, text);
    flow_end(&flow);
    *before = restart.before;
    return before->count > 0;
}

static const Spm *model_open(Reader *reader, Text bytes)
{
    Spm *spm = spm_open(bytes.bytes, (size_t)bytes.size);
    if (spm)
        pool_defer(reader->pool, spm_close, spm);
    else
        reader_fail(reader, "this is not a SentencePiece model, or it is cut short; download it again, or use the "
                            "model's " FILE_TOKENIZER);
    return spm;
}

/* In a protocol buffer the last value of a field wins, and these bytes say normalizer_spec.add_dummy_prefix = false. */
static const Spm *model_open_unprefixed(Reader *reader, Text bytes)
{
    Buffer changed = {0};
    buffer_append(&changed, bytes);
    buffer_append(&changed, (Text){"\x1a\x02\x18\x00", 4});
    const Spm *spm = model_open(reader, buffer_text(&changed));
    free(changed.bytes);
    return spm;
}

/* Whether a text has the ids of two others, one after the other. */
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

/* Without a word from the settings, a model that has a BOS adds it, and T5 adds its end token. A class in transformers
 * adds only what it is told to. */
static void frames_choose(Reader *reader, const json_t *config, SpmIds ids, Draft *draft)
{
    bool t5 = strncmp(string_text(member_get(config, "tokenizer_class")).bytes, "T5", 2) == 0;
    draft->frame = (Frame){reader_flag(reader, config, "add_bos_token", true) ? ids.begin : NO_TOKEN,
                           reader_flag(reader, config, "add_eos_token", t5) ? ids.end : NO_TOKEN};
    draft->class_frame = draft->frame;
    if (draft->class && draft->class != CLASS_CODE_LLAMA && !member_get(config, "add_bos_token"))
        draft->class_frame.before = NO_TOKEN;
}

/* `written` is what the settings say to SentencePiece itself. A model that drops leading spaces finds none present. */
static Prefixing prefixing_choose(Reader *reader, const Settings *settings, const Spm *spm, Prefixing written,
                                  Draft *draft)
{
    bool is_llama = draft->class == CLASS_LLAMA || draft->class == CLASS_CODE_LLAMA;
    bool legacy = class_is_legacy(reader, draft->class, settings);
    bool opening = written.opening || (draft->class && !is_llama);
    Prefixing used = {opening, opening && legacy,
                      draft->class && (is_llama || !legacy) && !model_splits(spm, " a", "", "a")};
    if (memcmp(&used, &written, sizeof used) != 0)
        draft->rebuilt = json_own(reader->pool, json_pack("[b,b,b]", used.opening, used.following, used.if_absent));
    return used;
}

void sentencepiece_read(Reader *reader, Text model, const Settings *settings, Draft *draft, Pipeline *pipeline)
{
    Models *models = POOL_NEW(reader->pool, Models, 1);
    models->whole = model_open(reader, model);
    if (reader->failed)
        return;
    bool legacy = reader_flag(reader, settings->config, "legacy", true);
    bool prefixed = reader_flag(reader, settings->config, "add_prefix_space", true);
    Prefixing prefixing = models->prefixing =
        prefixing_choose(reader, settings, models->whole, (Prefixing){prefixed, prefixed && legacy}, draft);
    models->unprefixed = prefixing.following && !prefixing.if_absent ? NULL : model_open_unprefixed(reader, model);
    models->cuttable = model_splits(models->whole, "a a", "a", "a");
    pipeline->trim = models->cuttable && prefixing.opening ? TRIM_ONE_SPACE : TRIM_NOTHING;

    SpmIds ids = spm_ids(models->whole);
    bool *special = POOL_NEW(reader->pool, bool, ids.count);
    pipeline->vocabulary = vocabulary_create(reader->pool, ids.count);
    for (int32_t id = 0; id < ids.count; id++) {
        SpmPiece piece = spm_piece(models->whole, id);
        vocabulary_put(reader->pool, &pipeline->vocabulary, (Text){(char *)piece.bytes, (int64_t)piece.size}, id);
        special[id] = piece.special;
        models->cuttable &= !piece_spans_words(pipeline->vocabulary.texts[id]);
    }
    json_t *decoder = json_pack("{s:s,s:[{s:s,s:s},{s:s}]}", "type", "Sequence", "decoders", "type", "Metaspace",
                                "replacement", SPACE_MARK, "type", "ByteFallback");
    decoder_read(reader, json_own(reader->pool, decoder), &draft->decoder);
    chain_append(reader, &draft->words, (Step){sentencepiece_run, models});
    draft->special = special;
    frames_choose(reader, settings->config, ids, draft);
    draft->end_token = ids.end;
    sha256_add(&draft->hash, model.bytes, model.size);
    sha256_add(&draft->hash, (bool[]){legacy, prefixed}, 2);
}
