/* Encodes each form of record: a document, a chat, a prompt with its completion, a labelled image, a preference
 * pair or a prompt alone. */
#include "data/records/record_encoder.h"

#include "core/config/json.h"
#include "core/text.h"
#include "data/chat/messages.h"
#include "data/formats/json_record.h"
#include "data/formats/rows.h"
#include "data/records/answer.h"
#include "data/records/prompt_encoder.h"

/* The state of one record's encoding. Each function below returns false once the record is dropped, and has then set
 * its result. */
typedef struct {
    const RecordEncoder *encoder;
    Pool pool;
    Record record;
    MaskedTokens encoded; /* a document has no loss mask */
    RecordImages images;
    bool adds_bos, adds_eos;
    int64_t key_tokens; /* if not 0, deduplication compares only so many of the first tokens */
    Error error;
} Encoding;

#define REJECT(encoding, ...) ((encoding)->record.result = RECORD_BAD, FAIL_INPUT(&(encoding)->error, __VA_ARGS__))

#define SEQ2SEQ_NEEDS \
    "this model's encoder reads a prompt, so it trains on records whose prompt and completion are strings"

RecordEncoder record_encoder_create(Pool *pool, const Tokenizer *tokenizer, const Vision *vision,
                                    const ReadOptions *options)
{
    RecordEncoder encoder = {.tokenizer = tokenizer,
                             .field = options->field,
                             .filters = &options->filters,
                             .columns = &options->columns,
                             .objective = options->objective,
                             .reward_matches = options->reward_matches,
                             .vision = vision};
    Error *error = POOL_NEW(pool, Error, 1);
    ASSERT(!vision || vision_is_classifier(vision) ||
           image_chat_open(pool, vision, tokenizer, &encoder.image_chat, error));
    if (!chat_format_open(pool, tokenizer, "the chat template", &encoder.chat, error))
        encoder.chat_error = error;
    if (!tokenizer->chat_template && !tokenizer->tool_use_template)
        error_append(error, "; give one as data.chat_template, such as chatml");
    return encoder;
}

/* Marks the record as bad unless `ok`, which it returns. The step that failed has set the error. */
static bool bad_unless(Encoding *encoding, bool ok)
{
    if (!ok)
        encoding->record.result = RECORD_BAD;
    return ok;
}

/* Counts the characters and applies the filters. The cache writer checks the length of a record in several pieces. */
static bool text_filter(Encoding *encoding, Text text)
{
    Record *record = &encoding->record;
    const Filters *filters = encoding->encoder->filters;
    for (int64_t at = 0; at < text.size; at++)
        record->characters += !utf8_is_continuation(text.bytes[at]);
    if (record->is_first_piece && record->is_last_piece) {
        bool is_empty = !text.size && !record->is_conversation;
        record->result = is_empty ? RECORD_EMPTY : filters_check_length(filters, record->characters);
    }
    if (record->result == RECORD_KEPT)
        record->result = filters_check_text(filters, text, &encoding->error);
    return record->result == RECORD_KEPT;
}

static bool document_encode(Encoding *encoding, Text text)
{
    Record *record = &encoding->record;
    const Tokenizer *tokenizer = encoding->encoder->tokenizer;
    if (encoding->encoder->is_seq2seq)
        return REJECT(encoding, SEQ2SEQ_NEEDS "; convert this text to such pairs");
    if (encoding->encoder->objective != OBJECTIVE_SFT) {
        record->result = RECORD_FATAL;
        return FAIL_INPUT(&encoding->error,
                          "this is plain text, and the objective %s takes records, as in a JSONL or CSV file; set the "
                          "source's format if it holds those, or else give it to an SFT stage",
                          objective_names[encoding->encoder->objective]);
    }
    if (!text_filter(encoding, text_slice(text, record->context_bytes, text.size)))
        return false;
    Tokens tokens;
    if (!bad_unless(encoding, tokenizer_encode(&encoding->pool, tokenizer, text, &tokens, &encoding->error)))
        return false;
    int64_t context = min_i64(record->context_tokens, tokens.count);
    encoding->encoded.tokens = (Tokens){tokens.ids + context, tokens.count - context};
    encoding->adds_bos = record->is_first_piece && tokens_lack_begin(tokenizer, tokens);
    encoding->adds_eos = record->is_last_piece && tokens_lack_end(tokenizer, tokens);
    if (record->is_json && encoding->encoder->filters->deduplicate)
        record->digest = sha256_of(text.bytes, text.size);
    return true;
}

/* Filters see the messages' texts, each on a new line. */
static bool messages_filter(Encoding *encoding, const json_t *messages)
{
    Buffer text = {0};
    buffer_extend(&text, 0);
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *content = json_object_get(json_array_get(messages, i), "content");
        buffer_append(&text, text_of(i ? "\n" : ""));
        buffer_append(&text, json_string_text(content));
        for (size_t part = 0; part < json_array_size(content); part++)
            buffer_append(&text, json_string_text(json_object_get(json_array_get(content, part), "text")));
    }
    bool ok = text_filter(encoding, buffer_text(&text));
    free(text.bytes);
    return ok;
}

static bool template_require(Encoding *encoding)
{
    if (!encoding->encoder->chat_error)
        return true;
    encoding->error = *encoding->encoder->chat_error;
    encoding->record.result = RECORD_FATAL;
    return false;
}

static bool chat_encode(Encoding *encoding, const Example *example)
{
    const RecordEncoder *encoder = encoding->encoder;
    Pool *pool = &encoding->pool;
    Error *error = &encoding->error;
    StringList *locations = &encoding->images.locations;
    Chat chat = example->chat;
    if (!messages_filter(encoding, chat.messages) || !template_require(encoding))
        return false;
    bool ok = messages_normalize(pool, &encoder->chat, encoder->vision != NULL, &chat, error);
    if (ok && encoder->vision)
        ok = image_chat_normalize(pool, encoder->image_chat, *locations, &chat.messages, locations, error);
    ok = ok && sft_encode_chat(pool, &encoder->chat, chat, example->train_flags, &encoding->encoded, error);
    return bad_unless(encoding, ok);
}

static bool completion_encode(Encoding *encoding, Text prompt, Text completion)
{
    Pool *pool = &encoding->pool;
    Buffer text = {0};
    buffer_append(&text, prompt);
    buffer_append(&text, completion);
    pool_defer(pool, free, text.bytes);
    encoding->record.has_plain_prompt = true;
    encoding->record.result = text.size ? RECORD_KEPT : RECORD_EMPTY;
    if (!text.size || !text_filter(encoding, buffer_text(&text)))
        return false;
    const Tokenizer *tokenizer = encoding->encoder->tokenizer;
    MaskedTokens *encoded = &encoding->encoded;
    Error *error = &encoding->error;
    if (encoding->encoder->is_seq2seq)
        return bad_unless(encoding, sft_encode_seq2seq(pool, tokenizer, prompt, completion, encoded, error));
    return bad_unless(encoding,
                      sft_encode_completion(pool, tokenizer, buffer_text(&text), prompt.size, encoded, error));
}

/* `object` is NULL for an image's own file. */
static bool labelled_image_encode(Encoding *encoding, const json_t *object)
{
    const char *key = encoding->encoder->field ? encoding->encoder->field : "label";
    encoding->record.is_conversation = true;
    encoding->record.form = FORM_LABELS;
    return bad_unless(encoding, record_images_read_labelled(&encoding->pool, &encoding->images, object, key,
                                                            &encoding->encoded, &encoding->error)) &&
           text_filter(encoding, text_of(encoding->images.label));
}

static FormSettings form_settings(const Encoding *encoding)
{
    const RecordEncoder *encoder = encoding->encoder;
    return (FormSettings){
        .columns = encoder->columns,
        .field = encoder->field,
        .is_seq2seq = encoder->is_seq2seq,
        .is_csv = encoding->record.is_csv,
    };
}

/* Filters see the prompt, then the chosen side, and the rejected one on a new line. */
static bool pair_filter(Encoding *encoding, const PairExample *pair)
{
    Pool *pool = &encoding->pool;
    if (pair->prompt.chat.messages) {
        json_t *all = json_own(pool, json_copy(pair->prompt.chat.messages));
        for (int side = 0; side < PAIR_SIDES; side++)
            json_array_extend(all, pair->messages[side]);
        return messages_filter(encoding, all) && template_require(encoding);
    }
    const Text pieces[] = {pair->prompt.prompt, pair->texts[0], text_of("\n"), pair->texts[1]};
    Buffer text = {0};
    for (int i = 0; i < COUNT_OF(pieces); i++)
        buffer_append(&text, pieces[i]);
    return text_filter(encoding, buffer_finish(pool, &text));
}

static bool pair_record_encode(Encoding *encoding, json_t *object)
{
    const RecordEncoder *encoder = encoding->encoder;
    Pool *pool = &encoding->pool;
    Error *error = &encoding->error;
    encoding->record.form = FORM_PREFERENCE;
    encoding->record.is_conversation = true;
    PairExample pair;
    bool is_identical = false;
    if (!bad_unless(encoding, pair_example_read(pool, form_settings(encoding), object, &pair, error)) ||
        !pair_filter(encoding, &pair) ||
        !bad_unless(encoding, pair_encode(pool, encoder, &pair, &encoding->encoded, &is_identical, error)))
        return false;
    encoding->record.has_plain_prompt = !pair.prompt.chat.messages;
    encoding->record.result = is_identical ? RECORD_IDENTICAL : RECORD_KEPT;
    return !is_identical;
}

static bool prompt_filter(Encoding *encoding, const Example *prompt)
{
    bool is_one_text = !prompt->chat.messages || prompt->form == FORM_ALPACA;
    if (is_one_text && !prompt->prompt.size) {
        encoding->record.result = RECORD_EMPTY;
        return false;
    }
    if (prompt->chat.messages)
        return messages_filter(encoding, prompt->chat.messages) && template_require(encoding);
    return text_filter(encoding, prompt->prompt);
}

static bool answers_check(int matches, const json_t *object, Error *error)
{
    for (RewardMatch match = 0; matches >> match; match++)
        if ((matches >> match & 1) && !answer_check(match, object, error))
            return false;
    return true;
}

static bool prompt_record_encode(Encoding *encoding, json_t *object)
{
    const RecordEncoder *encoder = encoding->encoder;
    Pool *pool = &encoding->pool;
    Error *error = &encoding->error;
    encoding->record.form = FORM_PROMPT;
    encoding->record.is_conversation = true;
    Example prompt;
    Tokens tokens = {0};
    if (!bad_unless(encoding, prompt_example_read(pool, form_settings(encoding), object, &prompt, error)) ||
        !prompt_filter(encoding, &prompt) ||
        !bad_unless(encoding, answers_check(encoder->reward_matches, object, error) &&
                                  prompt_encode(pool, encoder, &prompt, &tokens, error)))
        return false;
    /* A reward finds the conversation under one key, whatever form it came in. */
    if (prompt.chat.messages)
        json_object_set(object, "prompt", prompt.chat.messages);
    encoding->record.has_plain_prompt = !prompt.chat.messages;
    encoding->key_tokens = tokens.count;
    encoding->encoded = prompt_attach_record(pool, tokens, object);
    return true;
}

static bool object_encode(Encoding *encoding, json_t *object)
{
    const RecordEncoder *encoder = encoding->encoder;
    FormSettings settings = form_settings(encoding);
    for (ColumnId column = 0; encoder->field && column < COLUMN_COUNT; column++) {
        if (encoder->columns->names[column]) {
            encoding->record.result = RECORD_FATAL;
            return FAIL_INPUT(&encoding->error, "the source's field makes each record a document, so its columns would "
                                                "mean nothing; keep one of the two");
        }
    }
    Example example;
    if (!bad_unless(encoding, example_read(&encoding->pool, settings, object, &example, &encoding->error))) {
        if (encoder->is_seq2seq && example.form == FORM_TEXT)
            return REJECT(encoding,
                          SEQ2SEQ_NEEDS "; give this record those two keys, or name them in the source's columns");
        return false;
    }
    encoding->record.form = example.form;
    encoding->record.is_conversation = example.form != FORM_TEXT;
    if (encoder->is_seq2seq && (example.chat.messages || example.form == FORM_TEXT))
        return REJECT(encoding, SEQ2SEQ_NEEDS "; give this record those two keys%s",
                      example.chat.messages ? " in place of messages" : "");
    if (example.form == FORM_TEXT)
        return document_encode(encoding, example.text);
    if (example.chat.messages)
        return chat_encode(encoding, &example);
    return completion_encode(encoding, example.prompt, example.completion);
}

/* Images are read last, so that the filters save that work. */
static bool object_with_images_encode(Encoding *encoding, json_t *object)
{
    RecordImages *images = &encoding->images;
    if (!bad_unless(encoding, record_images_find(&encoding->pool, images, object, &encoding->error)) ||
        !object_encode(encoding, object))
        return false;
    if (!encoding->record.is_conversation)
        return !images->locations.count ||
               REJECT(encoding, "a record with images needs 'messages', or a 'prompt' with a 'completion'");
    return bad_unless(encoding, record_images_splice(&encoding->pool, images, encoding->encoder->tokenizer,
                                                     &encoding->encoded, &encoding->error));
}

static bool line_encode(Encoding *encoding, Text line)
{
    json_t *object = NULL;
    if (!bad_unless(encoding, json_record_parse(&encoding->pool, line, &object, &encoding->error)))
        return false;
    encoding->record.columns = column_mapping_bits(encoding->encoder->columns, object);
    object = column_mapping_apply(&encoding->pool, encoding->encoder->columns, object);
    if (encoding->encoder->objective == OBJECTIVE_DPO)
        return pair_record_encode(encoding, object);
    if (encoding->encoder->objective == OBJECTIVE_GRPO)
        return prompt_record_encode(encoding, object);
    if (vision_is_classifier(encoding->encoder->vision))
        return labelled_image_encode(encoding, object);
    if (encoding->encoder->vision && !encoding->encoder->field)
        return object_with_images_encode(encoding, object);
    return object_encode(encoding, object);
}

/* Appends the record with its payload: the ids, and for a conversation its loss mask and any pixels and label. */
static void encoded_append(Encoding *encoding, Buffer *output)
{
    const Tokenizer *tokenizer = encoding->encoder->tokenizer;
    Record *record = &encoding->record;
    Tokens tokens = encoding->encoded.tokens;
    Text pixels = encoding->images.pixels;
    Text label = text_of(encoding->images.label ? encoding->images.label : "");
    int64_t first = encoding->adds_bos ? 1 : 0;
    record->tokens = first + tokens.count + (encoding->adds_eos ? 1 : 0);
    record->pixel_bytes = pixels.size;
    int64_t mask_bytes = record->is_conversation ? record->tokens : 0;
    int64_t size = record->tokens * (int64_t)sizeof(int32_t) + mask_bytes + pixels.size + label.size;
    Record *appended = record_buffer_extend(output, *record, size);

    int32_t *ids = (int32_t *)record_payload(appended).bytes;
    if (encoding->adds_bos)
        ids[0] = tokenizer->prefix_token_id;
    if (tokens.count)
        memcpy(ids + first, tokens.ids, (size_t)tokens.count * sizeof *ids);
    if (encoding->adds_eos)
        ids[record->tokens - 1] = tokenizer->eos_token_id;
    if (!encoding->encoded.loss_mask)
        return;

    /* Nothing comes before the first token to predict it from. */
    encoding->encoded.loss_mask[0] = false;
    char *end = mempcpy(ids + record->tokens, encoding->encoded.loss_mask, (size_t)tokens.count);
    if (pixels.size) {
        end = mempcpy(end, pixels.bytes, (size_t)pixels.size);
        memcpy(end, label.bytes, (size_t)label.size);
    }
    if (encoding->encoder->filters->deduplicate)
        appended->digest = sha256_of(ids, encoding->key_tokens ? encoding->key_tokens * (int64_t)sizeof *ids : size);
}

static bool payload_encode(Encoding *encoding, Text text)
{
    Record *record = &encoding->record;
    if (encoding->encoder->vision && encoding->images.file->is_image)
        return labelled_image_encode(encoding, NULL);
    Text own = text_from(text, record->context_bytes);
    if (!bad_unless(encoding, text_check_utf8(own, &record->line, &encoding->error)))
        return false;
    return record->is_json ? line_encode(encoding, text) : document_encode(encoding, text);
}

static void record_encode(const RecordEncoder *encoder, const Record *record, Buffer *output)
{
    Text text = record->is_json ? row_text_trim(record_payload(record)) : record_payload(record);
    if (record->result != RECORD_KEPT) {
        record_buffer_append(output, *record, text);
        return;
    }
    if (record->is_json && !text.size)
        return;
    Encoding encoding = {.encoder = encoder, .record = *record};
    if (encoder->vision)
        encoding.images = (RecordImages){encoder->vision, &encoder->files.items[record->file]};
    if (payload_encode(&encoding, text))
        encoded_append(&encoding, output);
    else
        record_buffer_append(output, encoding.record, text_of(encoding.error.message));
    pool_free(&encoding.pool);
}

void record_buffer_encode(const RecordEncoder *encoder, const Buffer *records, int threads, Buffer *encoded)
{
    Pool pool = {0};
    const Record **inputs = NULL;
    int64_t count = 0;
    for (const Record *record = record_buffer_first(records); record; record = record_buffer_next(records, record))
        POOL_APPEND(&pool, inputs, count, record);
    Buffer *results = POOL_NEW(&pool, Buffer, count);
#pragma omp parallel for schedule(dynamic) num_threads(threads)
    for (int64_t i = 0; i < count; i++)
        record_encode(encoder, inputs[i], &results[i]);
    encoded->size = 0;
    for (int64_t i = 0; i < count; i++) {
        buffer_append(encoded, buffer_text(&results[i]));
        free(results[i].bytes);
    }
    pool_free(&pool);
}
