/* Decodes a batch's rows for the terminal, and marks the trained tokens and the special ones. */
#include "launch/data/batch_view.h"

#include <utf8proc.h>

#include "core/buffer.h"
#include "core/number.h"
#include "kernels/ops.h"

#define TRAINED_OPEN "«"
#define TRAINED_CLOSE "»"
#define SPECIAL_OPEN "⟦"
#define SPECIAL_CLOSE "⟧"
#define TRAINED_LEGEND TRAINED_OPEN "these tokens" TRAINED_CLOSE " count in the loss"
#define SPECIAL_LEGEND SPECIAL_OPEN "this" SPECIAL_CLOSE " is a special token"

enum { MIN_COLLAPSED = 4 }; /* repeats of a special token, as for an image, that are shown as a count */

typedef struct {
    const Session *session;
    const Tokenizer *tokenizer;
    const Dataset *dataset;
    StringList labels; /* of a classifier */
    const Batch *batch;
    Buffer text; /* of tokens that are not yet printed, since a character may span several */
} BatchView;

static bool character_is_mark(Text character)
{
    static const char *const marks[] = {"\\", TRAINED_OPEN, TRAINED_CLOSE, SPECIAL_OPEN, SPECIAL_CLOSE};
    for (int i = 0; i < COUNT_OF(marks); i++)
        if (text_equal(character, text_of(marks[i])))
            return true;
    return false;
}

static bool character_is_invisible(int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);
    return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_ZL ||
           category == UTF8PROC_CATEGORY_ZP;
}

static void text_print(const Session *session, Text text)
{
    for (int64_t at = 0, size = 0; at < text.size; at += max_i64(1, size)) {
        const uint8_t *bytes = (const uint8_t *)text.bytes + at;
        int32_t character = 0;
        size = utf8proc_iterate(bytes, text.size - at, &character);
        if (size <= 0)
            session_print(session, "\\x%02x", *bytes);
        else if (character == '\n' || character == '\t')
            session_print(session, "\\%c", character == '\n' ? 'n' : 't');
        else if (character_is_invisible(character))
            session_print(session, "\\u{%x}", (unsigned)character);
        else
            session_print(session, "%s%.*s", character_is_mark(text_slice(text, at, at + size)) ? "\\" : "", (int)size,
                          bytes);
    }
}

void view_print_text(const Session *session, const char *text)
{
    text_print(session, text_of(text));
}

static void text_flush(BatchView *view)
{
    text_print(view->session, buffer_text(&view->text));
    view->text.size = 0;
}

static void special_print(BatchView *view, int32_t id, int64_t repeats)
{
    Text name = tokenizer_id_to_token(view->tokenizer, id);
    text_flush(view);
    session_print(view->session, SPECIAL_OPEN);
    if (name.size)
        text_print(view->session, name);
    else
        session_print(view->session, "id %d", id);
    if (repeats > 1)
        session_print(view->session, " x %lld", (long long)repeats);
    session_print(view->session, SPECIAL_CLOSE);
}

/* Prints tokens that are all trained on, or of which none is. */
static void span_print(BatchView *view, const int32_t *ids, int64_t count, bool trained)
{
    session_print(view->session, "%s", trained ? TRAINED_OPEN : "");
    for (int64_t at = 0, repeats = 1; at < count; at += repeats) {
        Text bytes = tokenizer_token_bytes(view->tokenizer, ids[at]);
        repeats = 1;
        while (!bytes.size && at + repeats < count && ids[at + repeats] == ids[at])
            repeats++;
        if (repeats < MIN_COLLAPSED)
            repeats = 1;
        if (bytes.size)
            buffer_append(&view->text, bytes);
        else
            special_print(view, ids[at], repeats);
    }
    text_flush(view);
    session_print(view->session, "%s", trained ? TRAINED_CLOSE : "");
}

/* A token is trained on if it is the target of the one before. The last target may be a token that the model does not
 * read. */
static void document_print(BatchView *view, Range document)
{
    Pool pool = {0};
    const int32_t *targets = view->batch->targets + document.first;
    int32_t *ids = POOL_NEW(&pool, int32_t, document.count + 1);
    memcpy(ids, view->batch->input_ids + document.first, (size_t)document.count * sizeof *ids);
    ids[document.count] = targets[document.count - 1];
    int64_t count = document.count + (ids[document.count] != IGNORE_INDEX);
    for (int64_t first = 0, end = 0; first < count; first = end) {
        bool trained = first && targets[first - 1] != IGNORE_INDEX;
        end = first + 1;
        while (end < count && (targets[end - 1] != IGNORE_INDEX) == trained)
            end++;
        span_print(view, ids + first, end - first, trained);
    }
    session_print(view->session, "\n");
    pool_free(&pool);
}

static void documents_print(BatchView *view, int64_t row)
{
    const Batch *batch = view->batch;
    Range prompt = {row * batch->shape.encoder_length};
    Range document = {.first = row * batch->shape.sequence_length};
    while (batch_next_document(batch, row, &document)) {
        session_print(view->session, "  ");
        if (encoder_reads_prompts(&batch->shape.encoder)) {
            prompt = batch_next_prompt(batch, row, prompt);
            session_print(view->session, "encoder: ");
            span_print(view, (const int32_t *)batch->encoder_inputs.content + prompt.first, prompt.count, false);
            session_print(view->session, "\n  decoder: ");
        }
        document_print(view, document);
    }
}

static void heading_print(const BatchView *view, int64_t row)
{
    const Batch *batch = view->batch;
    int64_t length = batch->shape.sequence_length;
    int64_t trained = 0;
    for (int64_t at = row * length; at < (row + 1) * length; at++)
        trained += batch->targets[at] != IGNORE_INDEX;
    session_print(view->session, "row %lld from '", (long long)row + 1);
    view_print_text(view->session, view->dataset->names.items[batch->sources[row]]);
    if (view->labels.count) {
        session_print(view->session, "': " TRAINED_OPEN);
        view_print_text(view->session, view->labels.items[batch->targets[row]]);
        session_print(view->session, TRAINED_CLOSE);
    } else {
        session_print(view->session, "': %s tokens, %s counted, %s of padding",
                      number_format_count(batch->lengths[row]).text, number_format_count(trained).text,
                      number_format_count(length - batch->lengths[row]).text);
    }
    int64_t capacity = batch_spliced_capacity(batch->shape);
    for (int64_t slot = row * capacity;
         slot < (row + 1) * capacity && batch->encoder_inputs.placeholder_offsets[slot] != NO_PLACEHOLDER; slot++)
        session_print(view->session, "; image %lld at token %d", (long long)batch->encoder_inputs.indices[slot],
                      batch->encoder_inputs.placeholder_offsets[slot]);
    session_print(view->session, "\n");
}

void batch_view_print(const Session *session, const TrainJob *job, const Batch *batch)
{
    const Vision *vision = job->model.vision;
    BatchView view = {
        .session = session,
        .tokenizer = &job->assets.tokenizer,
        .dataset = &job->recipe.data,
        .labels = vision ? vision->labels : (StringList){0},
        .batch = batch,
    };
    log_notice(session->log, "%s",
               view.labels.count ? "a row is an image, and " TRAINED_OPEN "its label" TRAINED_CLOSE
                                 : "attention stays within a line; " TRAINED_LEGEND ", and " SPECIAL_LEGEND);
    for (int64_t row = 0; row < batch->shape.batch_size; row++) {
        heading_print(&view, row);
        if (!view.labels.count)
            documents_print(&view, row);
    }
    free(view.text.bytes);
}

static void tokens_line_print(BatchView *view, const char *label, Tokens tokens, bool trained)
{
    session_print(view->session, "  %-10s", label);
    span_print(view, tokens.ids, tokens.count, trained);
    session_print(view->session, "\n");
}

static Tokens completion_tokens(PromptCompletion sequence)
{
    return (Tokens){sequence.tokens.ids + sequence.prompt_length, completion_length(sequence)};
}

static void pair_print(BatchView *view, PreferencePair pair)
{
    session_print(view->session, "': %s tokens of prompt, %s chosen, %s rejected\n",
                  number_format_count(pair.chosen.prompt_length).text,
                  number_format_count(completion_length(pair.chosen)).text,
                  number_format_count(completion_length(pair.rejected)).text);
    tokens_line_print(view, "prompt", (Tokens){pair.chosen.tokens.ids, pair.chosen.prompt_length}, false);
    tokens_line_print(view, "chosen", completion_tokens(pair.chosen), true);
    tokens_line_print(view, "rejected", completion_tokens(pair.rejected), true);
}

static void prompt_print(BatchView *view, PromptRecord prompt)
{
    session_print(view->session, "': %s tokens\n", number_format_count(prompt.tokens.count).text);
    tokens_line_print(view, "prompt", prompt.tokens, false);
    session_print(view->session, "  %-10s%s\n", "record", text_sanitize_json(view->session->pool, prompt.record));
}

void batch_view_print_records(const Session *session, const TrainJob *job, const RecordBatch *batch)
{
    BatchView view = {.session = session, .tokenizer = &job->assets.tokenizer};
    log_notice(session->log, "%s, and " SPECIAL_LEGEND,
               batch->pairs ? TRAINED_LEGEND : "the model continues each prompt, the reward sees its record");
    for (int64_t i = 0; i < batch->count; i++) {
        session_print(session, "%s %lld from '", batch->pairs ? "pair" : "prompt", (long long)i + 1);
        view_print_text(session, job->recipe.data.names.items[batch->sources[i]]);
        if (batch->pairs)
            pair_print(&view, batch->pairs[i]);
        else
            prompt_print(&view, batch->prompts[i]);
    }
    free(view.text.bytes);
}
