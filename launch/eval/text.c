#include <math.h>

#include "core/json.h"
#include "core/number.h"
#include "launch/common/prompt.h"
#include "launch/eval/source.h"

/* The sums are of integers, so they have no order. */
typedef struct {
    __int128 loss; /* in steps of GRADIENT_STEP */
    int64_t targets;
    int64_t faults; /* documents whose loss was not finite */
} Score;

static void scores_add(void *left, const void *right, int64_t bytes)
{
    Score *sum = left;
    const Score *other = right;
    *sum = (Score){sum->loss + other->loss, sum->targets + other->targets, sum->faults + other->faults};
}

static bool row_read(const Inference *inference, const Dataset *dataset, int64_t window, Batch *batch, Error *error)
{
    return validation_fill_row(dataset, window, batch, 0, error) &&
           prompt_check_ids(inference, (Tokens){batch->ids, batch->lengths[0]}, error) &&
           prompt_check_ids(inference, (Tokens){batch->targets, batch->lengths[0]}, error) &&
           (!prompt_is_encoded(inference) ||
            prompt_check_ids(inference, (Tokens){batch->exhibits.content, batch->shape.encoder_length}, error));
}

/* Those of the row's images that lie in a document, with their places counted from its start. */
static Exhibits images_take(Pool *pool, const Batch *batch, Range document)
{
    const Encoder *encoder = &batch->shape.encoder;
    Exhibit *images = NULL;
    int count = 0;
    for (int64_t slot = 0; slot < batch_exhibit_slots(batch->shape); slot++) {
        Exhibit image = {
            .rows = encoder->exhibit_rows,
            .features = (const float *)batch->exhibits.content + slot * encoder->exhibit_rows * encoder->feature_width,
            .place = batch->exhibits.places[slot] - document.first,
        };
        if (range_contains(document, batch->exhibits.places[slot]))
            POOL_APPEND(pool, images, count, image);
    }
    return (Exhibits){images, count};
}

static void row_score(Inference *inference, const Batch *batch, Score *score)
{
    Pool pool = {0};
    Decoder *decoder = &inference->decoder;
    Range prompt = {0};
    Exhibit attended = {0};
    for (Range document = {0}; batch_next_document(batch, 0, &document);) {
        decoder->exhibits = images_take(&pool, batch, document);
        if (prompt_is_encoded(inference)) {
            prompt = batch_next_prompt(batch, 0, prompt);
            attended = (Exhibit){prompt.count, (const int32_t *)batch->exhibits.content + prompt.first};
            decoder->exhibits = (Exhibits){&attended, 1};
        }
        Tokens tokens = {batch->ids + document.first, document.count};
        score->faults += !decoder_score(decoder, tokens, batch->targets + document.first, &score->loss);
    }
    decoder->exhibits = (Exhibits){0};
    const Mesh *mesh = &inference->place.mesh;
    if (mesh->tensor.index == 0 && mesh->pipeline.index == 0)
        score->targets += batch_count_targets(batch);
    pool_free(&pool);
}

/* The copies of the model take the rows in turn. */
static bool rows_score(Inference *inference, const Dataset *dataset, Batch *batch, Score *score, Error *error)
{
    const Session *session = inference->session;
    Axis copies = inference->place.mesh.data;
    int64_t rows = validation_windows(dataset, batch->shape);
    for (int64_t first = 0; first < rows; first += copies.size) {
        int64_t row = first + copies.index;
        if (!world_agree(session->world, row >= rows || row_read(inference, dataset, row, batch, error), error))
            return false;
        if (row < rows)
            row_score(inference, batch, score);
        log_progress(session->log, false, "%s of %s rows", number_as_count(min_i64(rows, first + copies.size)).text,
                     number_as_count(rows).text);
    }
    world_combine(session->world, score, sizeof *score, scores_add);
    return (!score->faults || FAIL_RUN(error, "the loss of %s is not finite", inference->source.folder)) &&
           (score->targets || FAIL_INPUT(error, "%s holds no token to predict", dataset->sources->name));
}

static bool model_load(Inference *inference, const Dataset *dataset, BatchShape shape, Error *error)
{
    const Column *images = dataset->sources->held_out.store->gallery.places;
    bool encodes = prompt_is_encoded(inference) || (images && column_size(images));
    return inference_load(inference, (DecoderPlan){shape.length, YIELD_LOSS, encodes ? shape.encoder_length : 0},
                          error);
}

bool text_evaluate(const Session *session, const EvalSettings *settings, Error *error)
{
    Inference *inference = POOL_NEW(session->pool, Inference, 1);
    Dataset dataset;
    BatchShape shape;
    if (!inference_open(session, &settings->inference, true, inference, error) ||
        !text_source_load(inference, settings, &dataset, &shape, error))
        return false;
    log_notice(session->log, "reading %s", source_reading_text(session->pool, dataset.sources, false));
    inference->reserve = batch_bytes(shape) + dataset_bytes(&dataset);
    if (!model_load(inference, &dataset, shape, error))
        return false;
    if (settings->inference.dry_run)
        return true;
    Batch batch = batch_create(session->pool, shape);
    Score score = {0};
    if (!rows_score(inference, &dataset, &batch, &score, error))
        return false;
    double loss = (double)score.loss * GRADIENT_STEP / (double)score.targets;
    log_progress(session->log, true, "%s tokens in rows of %lld", number_as_count(score.targets).text,
                 (long long)shape.length);
    if (session->json)
        session_print_json(session, json_pack("{s:f,s:o,s:I,s:I}", "loss", loss, "perplexity", json_measured(exp(loss)),
                                              "tokens", (json_int_t)score.targets, "length", (json_int_t)shape.length));
    else
        session_print(session, "loss %.4f, perplexity %.2f\n", loss, exp(loss));
    return true;
}
