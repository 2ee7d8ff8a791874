#include <math.h>

#include "core/config/json.h"
#include "core/number.h"
#include "launch/common/text/prompt.h"
#include "launch/eval/text_source.h"

/* The sums are of integers, so they have no order. */
typedef struct {
    __int128 loss; /* in steps of GRADIENT_RESOLUTION */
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
    return dataset_fill_validation_row(dataset, window, batch, 0, error) &&
           prompt_check_ids(inference, (Tokens){batch->input_ids, batch->lengths[0]}, error) &&
           prompt_check_ids(inference, (Tokens){batch->targets, batch->lengths[0]}, error) &&
           (!prompt_goes_to_encoder(inference) ||
            prompt_check_ids(inference, (Tokens){batch->encoder_inputs.content, batch->shape.encoder_length}, error));
}

/* Those of the row's images that lie in a document, with their places counted from its start. */
static EncoderInputs images_take(Pool *pool, const Batch *batch, Range document)
{
    const EncoderConfig *encoder = &batch->shape.encoder;
    EncoderInput *images = NULL;
    int count = 0;
    for (int64_t slot = 0; slot < batch_spliced_capacity(batch->shape); slot++) {
        EncoderInput image = {
            .rows = encoder->rows_per_input,
            .features =
                (const float *)batch->encoder_inputs.content + slot * encoder->rows_per_input * encoder->feature_size,
            .placeholder_offset = batch->encoder_inputs.placeholder_offsets[slot] - document.first,
        };
        if (range_contains(document, batch->encoder_inputs.placeholder_offsets[slot]))
            POOL_APPEND(pool, images, count, image);
    }
    return (EncoderInputs){images, count};
}

static void row_score(Inference *inference, const Batch *batch, Score *score)
{
    Pool pool = {0};
    Scorer *decoder = &inference->scorer;
    Range prompt = {0};
    EncoderInput attended = {0};
    for (Range document = {0}; batch_next_document(batch, 0, &document);) {
        decoder->encoder_inputs = images_take(&pool, batch, document);
        if (prompt_goes_to_encoder(inference)) {
            prompt = batch_next_prompt(batch, 0, prompt);
            attended = (EncoderInput){prompt.count, (const int32_t *)batch->encoder_inputs.content + prompt.first};
            decoder->encoder_inputs = (EncoderInputs){&attended, 1};
        }
        Tokens tokens = {batch->input_ids + document.first, document.count};
        score->faults += !scorer_add_loss(decoder, tokens, batch->targets + document.first, &score->loss);
    }
    decoder->encoder_inputs = (EncoderInputs){0};
    const Mesh *mesh = &inference->placement.mesh;
    if (mesh->tensor.index == 0 && mesh->pipeline.index == 0)
        score->targets += batch_count_trained_tokens(batch);
    pool_free(&pool);
}

/* The copies of the model take the rows in turn. */
static bool rows_score(Inference *inference, const Dataset *dataset, Batch *batch, Score *score, Error *error)
{
    const Session *session = inference->session;
    Axis copies = inference->placement.mesh.data;
    int64_t rows = dataset_validation_rows(dataset, batch->shape);
    for (int64_t first = 0; first < rows; first += copies.size) {
        int64_t row = first + copies.index;
        if (!world_all_ok(session->world, row >= rows || row_read(inference, dataset, row, batch, error), error))
            return false;
        if (row < rows)
            row_score(inference, batch, score);
        log_progress(session->log, false, "%s of %s rows", number_format_count(min_i64(rows, first + copies.size)).text,
                     number_format_count(rows).text);
    }
    world_all_reduce(session->world, score, sizeof *score, scores_add);
    return (!score->faults || FAIL_RUN(error, "the loss of %s is not finite", inference->source.folder)) &&
           (score->targets || FAIL_INPUT(error, "%s holds no token to predict", dataset->sources->name));
}

static bool model_load(Inference *inference, const Dataset *dataset, BatchShape shape, Error *error)
{
    const Column *images = dataset->sources->validation.token_cache->images.placeholder_offsets;
    bool encodes = prompt_goes_to_encoder(inference) || (images && column_size(images));
    return inference_load(inference,
                          (DecoderPlan){shape.sequence_length, YIELD_LOSS, encodes ? shape.encoder_length : 0}, error);
}

bool eval_perplexity(const Session *session, const EvalSettings *settings, Error *error)
{
    Inference *inference = POOL_NEW(session->pool, Inference, 1);
    Dataset dataset;
    BatchShape shape;
    if (!inference_open(session, &settings->inference, true, inference, error) ||
        !text_source_load(inference, settings, &dataset, &shape, error))
        return false;
    log_notice(session->log, "reading %s", source_files_describe(session->pool, dataset.sources, false));
    inference->host_reserve = batch_bytes(shape) + dataset_bytes(&dataset);
    if (!model_load(inference, &dataset, shape, error))
        return false;
    if (settings->inference.dry_run)
        return true;
    Batch batch = batch_create(session->pool, shape);
    Score score = {0};
    if (!rows_score(inference, &dataset, &batch, &score, error))
        return false;
    double loss = (double)score.loss * GRADIENT_RESOLUTION / (double)score.targets;
    log_progress(session->log, true, "%s tokens in rows of %lld", number_format_count(score.targets).text,
                 (long long)shape.sequence_length);
    if (session->json)
        session_print_json(session,
                           json_pack("{s:f,s:o,s:I,s:I}", "loss", loss, "perplexity", json_real_or_null(exp(loss)),
                                     "tokens", (json_int_t)score.targets, "length", (json_int_t)shape.sequence_length));
    else
        session_print(session, "loss %.4f, perplexity %.2f\n", loss, exp(loss));
    return true;
}
