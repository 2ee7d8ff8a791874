#include "data/records/encoder.h"

#include "core/json.h"
#include "core/text.h"
#include "data/formats/json_record.h"
#include "data/formats/rows.h"
#include "data/messages.h"
#include "data/records/forms.h"

/* One record on its way. Each function below gives false once its fate is sealed. */
typedef struct {
    const RecordEncoder *encoder;
    Pool pool;
    Record record;
    Conversation encoded; /* a document has no flags */
    Pictures pictures;
    bool adds_begin, adds_end;
    Error error;
} Encoding;

#define REFUSE(encoding, ...) ((encoding)->record.fate = FATE_BAD, FAIL_INPUT(&(encoding)->error, __VA_ARGS__))

#define PAIRS_NEEDED \
    "this model's encoder reads a prompt, so it trains on records whose prompt and completion are strings"

RecordEncoder encoder_create(Pool *pool, const Tokenizer *tokenizer, const Vision *vision, const Reading *reading)
{
    RecordEncoder encoder = {tokenizer, reading->field, &reading->filters, .columns = &reading->columns,
                             .vision = vision};
    Error *error = POOL_NEW(pool, Error, 1);
    ASSERT(!vision || vision_classifies(vision) ||
           image_chat_open(pool, vision, tokenizer, &encoder.image_chat, error));
    encoder.no_chat = chat_format_open(pool, tokenizer, "the chat template", &encoder.chat, error) ? NULL : error;
    if (!tokenizer->chat_template && !tokenizer->tool_template)
        error_append(error, "; give one as data.chat_template, such as chatml");
    return encoder;
}

/* For a step that has set the error if it failed. */
static bool outcome_note(Encoding *encoding, bool ok)
{
    encoding->record.fate = ok ? encoding->record.fate : FATE_BAD;
    return ok;
}

/* The length of a record in pieces is judged once they are together. */
static bool text_admit(Encoding *encoding, Text text)
{
    Record *record = &encoding->record;
    const Filters *filters = encoding->encoder->filters;
    for (int64_t at = 0; at < text.size; at++)
        record->characters += (text.bytes[at] & 0xc0) != 0x80;
    if (record->opens && record->closes)
        record->fate =
            text.size || record->is_conversation ? filters_judge_length(filters, record->characters) : FATE_EMPTY;
    if (record->fate == FATE_KEPT)
        record->fate = filters_judge_text(filters, text, &encoding->error);
    return record->fate == FATE_KEPT;
}

static bool document_encode(Encoding *encoding, Text text)
{
    Record *record = &encoding->record;
    const Tokenizer *tokenizer = encoding->encoder->tokenizer;
    if (encoding->encoder->in_pairs)
        return REFUSE(encoding, PAIRS_NEEDED "; convert this text to such pairs");
    if (!text_admit(encoding, text_slice(text, record->context_bytes, text.size)))
        return false;
    Tokens tokens;
    if (!outcome_note(encoding, tokenizer_encode_checked(&encoding->pool, tokenizer, text, &tokens, &encoding->error)))
        return false;
    int64_t context = min_i64(record->context_tokens, tokens.count);
    encoding->encoded.tokens = (Tokens){tokens.ids + context, tokens.count - context};
    encoding->adds_begin = record->opens && tokens_lack_begin(tokenizer, tokens);
    encoding->adds_end = record->closes && tokens_lack_end(tokenizer, tokens);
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
        buffer_append(&text, string_text(content));
        for (size_t part = 0; part < json_array_size(content); part++)
            buffer_append(&text, string_text(json_object_get(json_array_get(content, part), "text")));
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
    Names *locations = &encoding->pictures.locations;
    Chat chat = example->chat;
    if (!messages_admit(encoding, chat.messages))
        return false;
    if (encoder->no_chat) {
        *error = *encoder->no_chat;
        encoding->record.fate = FATE_FATAL;
        return false;
    }
    return outcome_note(
        encoding, messages_normalize(pool, &encoder->chat, encoder->vision != NULL, &chat, error) &&
                      (!encoder->vision ||
                       image_chat_settle(pool, encoder->image_chat, *locations, &chat.messages, locations, error)) &&
                      conversation_of_chat(pool, &encoder->chat, chat, example->wishes, &encoding->encoded, error));
}

static bool completion_encode(Encoding *encoding, Text prompt, Text completion)
{
    Pool *pool = &encoding->pool;
    Buffer text = {0};
    buffer_append(&text, prompt);
    buffer_append(&text, completion);
    pool_defer(pool, free, text.bytes);
    encoding->record.fate = text.size ? FATE_KEPT : FATE_EMPTY;
    if (!text.size || !text_admit(encoding, buffer_text(&text)))
        return false;
    const Tokenizer *tokenizer = encoding->encoder->tokenizer;
    Conversation *encoded = &encoding->encoded;
    return outcome_note(
        encoding,
        encoding->encoder->in_pairs
            ? conversation_of_pair(pool, tokenizer, prompt, completion, encoded, &encoding->error)
            : conversation_of_completion(pool, tokenizer, buffer_text(&text), prompt.size, encoded, &encoding->error));
}

/* `object` is NULL for an image's own file. */
static bool example_encode(Encoding *encoding, const json_t *object)
{
    const char *key = encoding->encoder->field ? encoding->encoder->field : "label";
    encoding->record.is_conversation = true;
    encoding->record.form = FORM_LABELS;
    return outcome_note(encoding, pictures_read_example(&encoding->pool, &encoding->pictures, object, key,
                                                        &encoding->encoded, &encoding->error)) &&
           text_admit(encoding, text_of(encoding->pictures.label));
}

static bool object_encode(Encoding *encoding, json_t *object)
{
    const RecordEncoder *encoder = encoding->encoder;
    FormSettings settings = {
        .columns = encoder->columns,
        .field = encoder->field,
        .in_pairs = encoder->in_pairs,
        .has_cells = encoding->record.has_cells,
    };
    for (ColumnId column = 0; encoder->field && column < COLUMNS; column++) {
        if (encoder->columns->names[column]) {
            encoding->record.fate = FATE_FATAL;
            return FAIL_INPUT(&encoding->error, "the source's field makes each record a document, so its columns would "
                                                "mean nothing; keep one of the two");
        }
    }
    Example example;
    if (!outcome_note(encoding, example_read(&encoding->pool, settings, object, &example, &encoding->error))) {
        if (encoder->in_pairs && example.form == FORM_TEXT)
            return REFUSE(encoding,
                          PAIRS_NEEDED "; give this record those two keys, or name them in the source's columns");
        return false;
    }
    encoding->record.form = example.form;
    encoding->record.is_conversation = example.form != FORM_TEXT;
    if (encoder->in_pairs && (example.chat.messages || example.form == FORM_TEXT))
        return REFUSE(encoding, PAIRS_NEEDED "; give this record those two keys%s",
                      example.chat.messages ? " in place of messages" : "");
    return example.form == FORM_TEXT ? document_encode(encoding, example.text)
           : example.chat.messages   ? chat_encode(encoding, &example)
                                     : completion_encode(encoding, example.prompt, example.completion);
}

/* Images are read last, so that the filters save that work. */
static bool illustrated_encode(Encoding *encoding, json_t *object)
{
    Pictures *pictures = &encoding->pictures;
    if (!outcome_note(encoding, pictures_attach(&encoding->pool, pictures, object, &encoding->error)) ||
        !object_encode(encoding, object))
        return false;
    if (!encoding->record.is_conversation)
        return !pictures->locations.count ||
               REFUSE(encoding, "a record with images needs 'messages', or a 'prompt' with a 'completion'");
    return outcome_note(encoding, pictures_illustrate(&encoding->pool, pictures, encoding->encoder->tokenizer,
                                                      &encoding->encoded, &encoding->error));
}

static bool line_encode(Encoding *encoding, Text line)
{
    json_t *object = NULL;
    if (!outcome_note(encoding, json_record_parse(&encoding->pool, line, &object, &encoding->error)))
        return false;
    encoding->record.columns = columns_named(encoding->encoder->columns, object);
    object = columns_rename(&encoding->pool, encoding->encoder->columns, object);
    if (vision_classifies(encoding->encoder->vision))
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
    int32_t *ids = (int32_t *)parcel_extend(parcel, *record, size);
    if (encoding->adds_begin)
        ids[0] = tokenizer->begin_token;
    if (tokens.count)
        memcpy(ids + encoding->adds_begin, tokens.ids, (size_t)tokens.count * sizeof *ids);
    if (encoding->adds_end)
        ids[record->tokens - 1] = tokenizer->end_token;
    if (!encoding->encoded.counted)
        return;
    /* Nothing comes before the first token to predict it from. */
    encoding->encoded.counted[0] = false;
    memcpy(ids + record->tokens, encoding->encoded.counted, (size_t)tokens.count);
    if (pixels.size)
        memcpy(mempcpy((char *)(ids + record->tokens) + tokens.count, pixels.bytes, (size_t)pixels.size), label.bytes,
               (size_t)label.size);
    if (encoding->encoder->filters->deduplicate)
        ((Record *)ids - 1)->digest = sha256_of(ids, size);
}

static void record_encode(const RecordEncoder *encoder, const Record *record, Buffer *parcel)
{
    Text text = record->is_json ? row_text_trim(record_payload(record)) : record_payload(record);
    if (record->fate != FATE_KEPT)
        parcel_append(parcel, *record, text);
    if (record->fate != FATE_KEPT || (record->is_json && !text.size))
        return;
    Encoding encoding = {encoder, .record = *record};
    if (encoder->vision)
        encoding.pictures = (Pictures){encoder->vision, &encoder->files.items[record->file]};
    if (encoder->vision && encoding.pictures.file->is_image
            ? example_encode(&encoding, NULL)
            : outcome_note(&encoding, text_check_utf8(text_from(text, record->context_bytes), &encoding.record.line,
                                                      &encoding.error)) &&
                  (record->is_json ? line_encode : document_encode)(&encoding, text))
        encoded_append(&encoding, parcel);
    else
        parcel_append(parcel, encoding.record, text_of(encoding.error.message));
    pool_free(&encoding.pool);
}

void parcel_encode(const RecordEncoder *encoder, const Buffer *parcel, int threads, Buffer *encoded)
{
    Pool pool = {0};
    const Record **records = NULL;
    int64_t count = 0;
    for (const Record *record = NULL; (record = parcel_next(parcel, record));)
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
