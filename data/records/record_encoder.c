#include "data/records/record_encoder.h"

#include "core/config/json.h"
#include "core/text.h"
#include "data/chat/messages.h"
#include "data/formats/json_record.h"
#include "data/formats/rows.h"
#include "data/records/forms.h"

/* One record on its way. Each function below gives false once its fate is sealed. */
typedef struct {
    const RecordEncoder *encoder;
    Pool pool;
    Record record;
    MaskedTokens encoded; /* a document has no flags */
    RecordImages pictures;
    bool adds_begin, adds_end;
    Error error;
} Encoding;

#define REFUSE(encoding, ...) ((encoding)->record.result = RECORD_BAD, FAIL_INPUT(&(encoding)->error, __VA_ARGS__))

#define PAIRS_NEEDED \
    "this model's encoder reads a prompt, so it trains on records whose prompt and completion are strings"

RecordEncoder record_encoder_create(Pool *pool, const Tokenizer *tokenizer, const Vision *vision,
                                    const ReadOptions *reading)
{
    RecordEncoder encoder = {.tokenizer = tokenizer,
                             .field = reading->field,
                             .filters = &reading->filters,
                             .columns = &reading->columns,
                             .vision = vision};
    Error *error = POOL_NEW(pool, Error, 1);
    ASSERT(!vision || vision_is_classifier(vision) ||
           image_chat_open(pool, vision, tokenizer, &encoder.image_chat, error));
    encoder.chat_error = chat_format_open(pool, tokenizer, "the chat template", &encoder.chat, error) ? NULL : error;
    if (!tokenizer->chat_template && !tokenizer->tool_use_template)
        error_append(error, "; give one as data.chat_template, such as chatml");
    return encoder;
}

/* For a step that has set the error if it failed. */
static bool outcome_note(Encoding *encoding, bool ok)
{
    encoding->record.result = ok ? encoding->record.result : RECORD_BAD;
    return ok;
}

/* The length of a record in pieces is judged once they are together. */
static bool text_admit(Encoding *encoding, Text text)
{
    Record *record = &encoding->record;
    const Filters *filters = encoding->encoder->filters;
    for (int64_t at = 0; at < text.size; at++)
        record->characters += (text.bytes[at] & 0xc0) != 0x80;
    if (record->is_first_piece && record->is_last_piece)
        record->result =
            text.size || record->is_conversation ? filters_check_length(filters, record->characters) : RECORD_EMPTY;
    if (record->result == RECORD_KEPT)
        record->result = filters_check_text(filters, text, &encoding->error);
    return record->result == RECORD_KEPT;
}

static bool document_encode(Encoding *encoding, Text text)
{
    Record *record = &encoding->record;
    const Tokenizer *tokenizer = encoding->encoder->tokenizer;
    if (encoding->encoder->is_seq2seq)
        return REFUSE(encoding, PAIRS_NEEDED "; convert this text to such pairs");
    if (!text_admit(encoding, text_slice(text, record->context_bytes, text.size)))
        return false;
    Tokens tokens;
    if (!outcome_note(encoding, tokenizer_encode(&encoding->pool, tokenizer, text, &tokens, &encoding->error)))
        return false;
    int64_t context = min_i64(record->context_tokens, tokens.count);
    encoding->encoded.tokens = (Tokens){tokens.ids + context, tokens.count - context};
    encoding->adds_begin = record->is_first_piece && tokens_lack_begin(tokenizer, tokens);
    encoding->adds_end = record->is_last_piece && tokens_lack_end(tokenizer, tokens);
    if (record->is_json && encoding->encoder->filters->deduplicate)
        record->digest = sha256_of(text.bytes, text.size);
    return true;
}

/* Filters see the messages' texts, each on a new line. */
static bool messages_admit(Encoding *encoding, const json_t *messages)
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
    bool ok = text_admit(encoding, buffer_text(&text));
    free(text.bytes);
    return ok;
}

static bool chat_encode(Encoding *encoding, const Example *example)
{
    const RecordEncoder *encoder = encoding->encoder;
    Pool *pool = &encoding->pool;
    Error *error = &encoding->error;
    StringList *locations = &encoding->pictures.locations;
    Chat chat = example->chat;
    if (!messages_admit(encoding, chat.messages))
        return false;
    if (encoder->chat_error) {
        *error = *encoder->chat_error;
        encoding->record.result = RECORD_FATAL;
        return false;
    }
    return outcome_note(
        encoding, messages_normalize(pool, &encoder->chat, encoder->vision != NULL, &chat, error) &&
                      (!encoder->vision ||
                       image_chat_normalize(pool, encoder->image_chat, *locations, &chat.messages, locations, error)) &&
                      sft_encode_chat(pool, &encoder->chat, chat, example->train_flags, &encoding->encoded, error));
}

static bool completion_encode(Encoding *encoding, Text prompt, Text completion)
{
    Pool *pool = &encoding->pool;
    Buffer text = {0};
    buffer_append(&text, prompt);
    buffer_append(&text, completion);
    pool_defer(pool, free, text.bytes);
    encoding->record.result = text.size ? RECORD_KEPT : RECORD_EMPTY;
    if (!text.size || !text_admit(encoding, buffer_text(&text)))
        return false;
    const Tokenizer *tokenizer = encoding->encoder->tokenizer;
    MaskedTokens *encoded = &encoding->encoded;
    return outcome_note(
        encoding,
        encoding->encoder->is_seq2seq
            ? sft_encode_seq2seq(pool, tokenizer, prompt, completion, encoded, &encoding->error)
            : sft_encode_completion(pool, tokenizer, buffer_text(&text), prompt.size, encoded, &encoding->error));
}

/* `object` is NULL for an image's own file. */
static bool example_encode(Encoding *encoding, const json_t *object)
{
    const char *key = encoding->encoder->field ? encoding->encoder->field : "label";
    encoding->record.is_conversation = true;
    encoding->record.form = FORM_LABELS;
    return outcome_note(encoding, record_images_read_labelled(&encoding->pool, &encoding->pictures, object, key,
                                                              &encoding->encoded, &encoding->error)) &&
           text_admit(encoding, text_of(encoding->pictures.label));
}

static bool object_encode(Encoding *encoding, json_t *object)
{
    const RecordEncoder *encoder = encoding->encoder;
    FormSettings settings = {
        .columns = encoder->columns,
        .field = encoder->field,
        .is_seq2seq = encoder->is_seq2seq,
        .is_csv = encoding->record.is_csv,
    };
    for (ColumnId column = 0; encoder->field && column < COLUMN_COUNT; column++) {
        if (encoder->columns->names[column]) {
            encoding->record.result = RECORD_FATAL;
            return FAIL_INPUT(&encoding->error, "the source's field makes each record a document, so its columns would "
                                                "mean nothing; keep one of the two");
        }
    }
    Example example;
    if (!outcome_note(encoding, example_read(&encoding->pool, settings, object, &example, &encoding->error))) {
        if (encoder->is_seq2seq && example.form == FORM_TEXT)
            return REFUSE(encoding,
                          PAIRS_NEEDED "; give this record those two keys, or name them in the source's columns");
        return false;
    }
    encoding->record.form = example.form;
    encoding->record.is_conversation = example.form != FORM_TEXT;
    if (encoder->is_seq2seq && (example.chat.messages || example.form == FORM_TEXT))
        return REFUSE(encoding, PAIRS_NEEDED "; give this record those two keys%s",
                      example.chat.messages ? " in place of messages" : "");
    return example.form == FORM_TEXT ? document_encode(encoding, example.text)
           : example.chat.messages   ? chat_encode(encoding, &example)
                                     : completion_encode(encoding, example.prompt, example.completion);
}

/* Images are read last, so that the filters save that work. */
static bool illustrated_encode(Encoding *encoding, json_t *object)
{
    RecordImages *pictures = &encoding->pictures;
    if (!outcome_note(encoding, record_images_find(&encoding->pool, pictures, object, &encoding->error)) ||
        !object_encode(encoding, object))
        return false;
    if (!encoding->record.is_conversation)
        return !pictures->locations.count ||
               REFUSE(encoding, "a record with images needs 'messages', or a 'prompt' with a 'completion'");
    return outcome_note(encoding, record_images_splice(&encoding->pool, pictures, encoding->encoder->tokenizer,
                                                       &encoding->encoded, &encoding->error));
}

static bool line_encode(Encoding *encoding, Text line)
{
    json_t *object = NULL;
    if (!outcome_note(encoding, json_record_parse(&encoding->pool, line, &object, &encoding->error)))
        return false;
    encoding->record.columns = column_mapping_bits(encoding->encoder->columns, object);
    object = column_mapping_apply(&encoding->pool, encoding->encoder->columns, object);
    if (vision_is_classifier(encoding->encoder->vision))
        return example_encode(encoding, object);
    return (encoding->encoder->vision && !encoding->encoder->field ? illustrated_encode : object_encode)(encoding,
                                                                                                         object);
}

static void encoded_append(Encoding *encoding, Buffer *parcel)
{
    const Tokenizer *tokenizer = encoding->encoder->tokenizer;
    Record *record = &encoding->record;
    Tokens tokens = encoding->encoded.tokens;
    record->tokens = encoding->adds_begin + tokens.count + encoding->adds_end;
    Text pixels = encoding->pictures.pixels;
    Text label = text_of(encoding->pictures.label ? encoding->pictures.label : "");
    record->pixel_bytes = pixels.size;
    int64_t size = record->tokens * ((int64_t)sizeof(int32_t) + record->is_conversation) + pixels.size + label.size;
    int32_t *ids = (int32_t *)record_buffer_extend(parcel, *record, size);
    if (encoding->adds_begin)
        ids[0] = tokenizer->prefix_token_id;
    if (tokens.count)
        memcpy(ids + encoding->adds_begin, tokens.ids, (size_t)tokens.count * sizeof *ids);
    if (encoding->adds_end)
        ids[record->tokens - 1] = tokenizer->eos_token_id;
    if (!encoding->encoded.loss_mask)
        return;
    /* Nothing comes before the first token to predict it from. */
    encoding->encoded.loss_mask[0] = false;
    memcpy(ids + record->tokens, encoding->encoded.loss_mask, (size_t)tokens.count);
    if (pixels.size)
        memcpy(mempcpy((char *)(ids + record->tokens) + tokens.count, pixels.bytes, (size_t)pixels.size), label.bytes,
               (size_t)label.size);
    if (encoding->encoder->filters->deduplicate)
        ((Record *)ids - 1)->digest = sha256_of(ids, size);
}

static void record_encode(const RecordEncoder *encoder, const Record *record, Buffer *parcel)
{
    Text text = record->is_json ? row_text_trim(record_payload(record)) : record_payload(record);
    if (record->result != RECORD_KEPT)
        record_buffer_append(parcel, *record, text);
    if (record->result != RECORD_KEPT || (record->is_json && !text.size))
        return;
    Encoding encoding = {.encoder = encoder, .record = *record};
    if (encoder->vision)
        encoding.pictures = (RecordImages){encoder->vision, &encoder->files.items[record->file]};
    if (encoder->vision && encoding.pictures.file->is_image
            ? example_encode(&encoding, NULL)
            : outcome_note(&encoding, text_check_utf8(text_from(text, record->context_bytes), &encoding.record.line,
                                                      &encoding.error)) &&
                  (record->is_json ? line_encode : document_encode)(&encoding, text))
        encoded_append(&encoding, parcel);
    else
        record_buffer_append(parcel, encoding.record, text_of(encoding.error.message));
    pool_free(&encoding.pool);
}

void record_buffer_encode(const RecordEncoder *encoder, const Buffer *parcel, int threads, Buffer *encoded)
{
    Pool pool = {0};
    const Record **records = NULL;
    int64_t count = 0;
    for (const Record *record = NULL; (record = record_buffer_next(parcel, record));)
        POOL_APPEND(&pool, records, count, record);
    Buffer *results = POOL_NEW(&pool, Buffer, count);
#pragma omp parallel for schedule(dynamic) num_threads(threads)
    for (int64_t i = 0; i < count; i++)
        record_encode(encoder, records[i], &results[i]);
    encoded->size = 0;
    for (int64_t i = 0; i < count; i++) {
        buffer_append(encoded, buffer_text(&results[i]));
        free(results[i].bytes);
    }
    pool_free(&pool);
}
