/* A SentencePiece model normalises and encodes by itself, so it is one step. */
#include <ctype.h>

#include "core/config/json.h"
#include "core/memory/meter.h"
#include "core/text.h"
#include "data/tokenizers/components/unicode.h"
#include "data/tokenizers/models/sentencepiece_shim.h"
#include "data/tokenizers/pipeline.h"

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

static void sentencepiece_run(StepRunner *runner, const TokenizerStep *step, TextPiece piece)
{
    const Models *models = step->data;
    Prefixing prefixing = models->prefixing;
    bool present = piece.text.bytes[0] == ' ' || text_starts_with(piece.text, SPACE_MARK);
    bool prefixed = (piece.is_first ? prefixing.opening : prefixing.following) && !(prefixing.if_absent && present);
    for (int64_t first = 0, end = 0; first < piece.text.size; first = end + 1) {
        end = part_end(models, piece.text, first);
        const Spm *spm = first || prefixed ? models->whole : models->unprefixed;
        bool encoded = ids_append(spm, text_slice(piece.text, first, end), &runner->output);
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
static void restart_run(StepRunner *runner, const TokenizerStep *step, TextPiece piece)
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

bool sentencepiece_find_split_point(const StepList *steps, Text text, int64_t least, Range *before)
{
    text.size = text_complete_utf8_size(text);
    if (steps->items[steps->count - 1].run != sentencepiece_run || !text_is_utf8(text))
        return false;
    Restart restart = {steps->items[steps->count - 1].data, text.bytes, least};
    StepList searching = *steps;
    searching.items[steps->count - 1] = (TokenizerStep){restart_run, &restart};
    StepRunner runner = runner_create(&searching);
    runner_run(&runner, text);
    runner_free(&runner);
    *before = restart.before;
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
static void frames_choose(TokenizerReader *reader, const json_t *config, SpmIds ids, PipelineBuilder *builder)
{
    bool t5 = strncmp(json_string_text(json_member(config, "tokenizer_class")).bytes, "T5", 2) == 0;
    builder->affixes = (Affixes){reader_bool(reader, config, "add_bos_token", true) ? ids.bos : NO_TOKEN,
                                 reader_bool(reader, config, "add_eos_token", t5) ? ids.eos : NO_TOKEN};
    builder->class_affixes = builder->affixes;
    if (builder->class && builder->class != CLASS_CODE_LLAMA && !json_member(config, "add_bos_token"))
        builder->class_affixes.prefix = NO_TOKEN;
}

/* `written` is what the settings say to SentencePiece itself. A model that drops leading spaces finds none present. */
static Prefixing prefixing_choose(TokenizerReader *reader, const TokenizerConfig *settings, const Spm *spm,
                                  Prefixing written, PipelineBuilder *builder)
{
    bool is_llama = builder->class == CLASS_LLAMA || builder->class == CLASS_CODE_LLAMA;
    bool legacy = class_is_legacy(reader, builder->class, settings);
    bool opening = written.opening || (builder->class && !is_llama);
    Prefixing used = {opening, opening && legacy,
                      builder->class && (is_llama || !legacy) && !model_splits(spm, " a", "", "a")};
    if (memcmp(&used, &written, sizeof used) != 0)
        builder->class_overrides =
            json_own(reader->pool, json_pack("[b,b,b]", used.opening, used.following, used.if_absent));
    return used;
}

void sentencepiece_read(TokenizerReader *reader, Text model, const TokenizerConfig *settings, PipelineBuilder *builder,
                        TokenizerPipeline *pipeline)
{
    Models *models = POOL_NEW(reader->pool, Models, 1);
    models->whole = model_open(reader, model);
    if (reader->failed)
        return;
    bool legacy = reader_bool(reader, settings->json, "legacy", true);
    bool prefixed = reader_bool(reader, settings->json, "add_prefix_space", true);
    Prefixing prefixing = models->prefixing =
        prefixing_choose(reader, settings, models->whole, (Prefixing){prefixed, prefixed && legacy}, builder);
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
    decoder_read(reader, json_own(reader->pool, decoder), &builder->decoder);
    step_list_append(reader, &builder->model_steps, (TokenizerStep){sentencepiece_run, models});
    builder->is_special = special;
    frames_choose(reader, settings->json, ids, builder);
    builder->eos_token_id = ids.eos;
    sha256_update(&builder->hash, model.bytes, model.size);
    sha256_update(&builder->hash, (bool[]){legacy, prefixed}, 2);
}
