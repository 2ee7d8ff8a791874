/* minx-eval --inputs: computes the logits for a file of inputs, and saves them or compares them with the file's own. */
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "core/config/json.h"
#include "core/io/temp_file.h"
#include "launch/eval/logits_inputs.h"
#include "models/weights/checkpoint/provenance.h"

typedef struct {
    const EvalSettings *settings;
    Inference inference;
    LogitsInputs inputs;
    float *logits; /* [sequences * length, vocab_size] */
} LogitsEval;

/* Returns the most rows that the encoder reads for any one sequence. */
static int64_t max_encoder_rows(const LogitsInputs *inputs, const Model *model)
{
    int64_t rows = inputs->encoder_length;
    for (int64_t i = 0; inputs->images && i < inputs->sequences; i++)
        rows = max_i64(rows, inputs->images[i].count * model->encoder.rows_per_input);
    return rows;
}

static void sequence_compute(LogitsEval *eval, Scorer *scorer, int64_t sequence)
{
    const LogitsInputs *inputs = &eval->inputs;
    int64_t vocab_size = eval->inference.model.vocab_size;
    EncoderInput encoder_ids = {.rows = inputs->encoder_length};
    scorer->num_computed_tokens = 0;
    if (inputs->images) {
        scorer->encoder_inputs = inputs->images[sequence];
    } else if (inputs->encoder_length) {
        encoder_ids.ids = inputs->encoder_ids.ids + sequence * inputs->encoder_length;
        scorer->encoder_inputs = (EncoderInputs){&encoder_ids, 1};
    }
    for (int64_t position = 0; position < inputs->length; position += SCORER_CHUNK_TOKENS) {
        int64_t first = sequence * inputs->length + position;
        Tokens chunk = {inputs->ids.ids + first, min_i64(SCORER_CHUNK_TOKENS, inputs->length - position)};
        const float *logits = scorer_logits(scorer, chunk);
        memcpy(eval->logits + first * vocab_size, logits, (size_t)(chunk.count * vocab_size) * sizeof *logits);
    }
    scorer->encoder_inputs = (EncoderInputs){0};
}

static bool logit_rows_produce(void *context, int index, Range rows, float *values, Error *error)
{
    const LogitsEval *eval = context;
    int64_t vocab_size = eval->inference.model.vocab_size;
    memcpy(values, eval->logits + rows.first * vocab_size, (size_t)(rows.count * vocab_size) * sizeof *values);
    return true;
}

static bool logits_save(LogitsEval *eval, const char *path, Error *error)
{
    TensorStream stream = {
        .tensors = &eval->inputs.logits_spec,
        .count = 1,
        .produce = logit_rows_produce,
        .context = eval,
    };
    const char *temporary = temp_file_name(eval->inference.session->pool, path);
    temp_file_remove_stale(path, false);
    bool ok = tensor_file_write(temporary, FORMAT_SAFETENSORS, &stream, error) && file_rename(temporary, path, error);
    unlink(temporary);
    return ok;
}

/* Finds the largest absolute difference from the expected logits. One that is NaN counts as infinite. */
static bool logits_compare(const LogitsEval *eval, double *max_error, Error *error)
{
    int64_t vocab_size = eval->inference.model.vocab_size;
    float *expected = POOL_NEW(eval->inference.session->pool, float, vocab_size);
    *max_error = 0.0;
    for (int64_t row = 0; row < eval->inputs.ids.count; row++) {
        if (!stored_read(eval->inputs.expected_logits, (Range){row, 1}, (Range){0, vocab_size}, expected, error))
            return false;
        for (int64_t id = 0; id < vocab_size; id++) {
            double difference = fabs((double)expected[id] - eval->logits[row * vocab_size + id]);
            *max_error = isnan(difference) ? INFINITY : fmax(*max_error, difference);
        }
    }
    return true;
}

/* `max_error` is NaN if the file has no logits to compare with. */
static void result_print(const LogitsEval *eval, double max_error)
{
    const Session *session = eval->inference.session;
    const StoredTensor *spec = &eval->inputs.logits_spec;
    double tolerance = eval->settings->tolerance;
    bool has_compared = eval->inputs.expected_logits != NULL;
    json_t *shape = json_own(session->pool, json_array());
    for (int i = 0; i < spec->dimensions; i++)
        json_array_append_new(shape, json_integer(spec->shape[i]));

    if (session->json) {
        json_t *result = json_object();
        json_object_set(result, "shape", shape);
        json_object_set_new(result, "numerics", json_string(numerics_names[eval->inference.placement.numerics.choice]));
        json_object_set_new(result, "max_error", json_real_or_null(max_error));
        json_object_set_new(result, "tolerance", json_real(tolerance));
        json_object_set_new(result, "passed", has_compared ? json_boolean(max_error <= tolerance) : json_null());
        json_object_set_new(result, "hardware", provenance_hardware(session->world, session->backend));
        json_object_set_new(result, "operator_versions", provenance_operator_versions());
        session_print_json(session, result);
        return;
    }
    session_print(session, "logits of the shape %s", json_format(session->pool, shape, 0));
    if (has_compared)
        session_print(session, " differ by at most %.2g", max_error);
    session_print(session, "\n");
}

static bool logits_report(LogitsEval *eval, Error *error)
{
    const EvalSettings *settings = eval->settings;
    double max_error = NAN;
    if (settings->save && !logits_save(eval, settings->save, error))
        return false;
    if (eval->inputs.expected_logits && !logits_compare(eval, &max_error, error))
        return false;
    result_print(eval, max_error);
    if (max_error > settings->tolerance)
        return FAIL_RUN(error, "the logits differ from those in %s by %.3g, which is more than the --tolerance of %g",
                        settings->inputs, max_error, settings->tolerance);
    return true;
}

bool eval_logits(const Session *session, const EvalSettings *settings, Error *error)
{
    LogitsEval *eval = POOL_NEW(session->pool, LogitsEval, 1);
    eval->settings = settings;
    Inference *inference = &eval->inference;
    LogitsInputs *inputs = &eval->inputs;
    if (!inference_open(session, &settings->inference, false, inference, error) ||
        !world_all_ok(session->world, logits_inputs_read(inference, settings->inputs, inputs, error), error))
        return false;

    int64_t logit_count = inputs->ids.count * inference->model.vocab_size;
    EngineConfig config = {
        .task = TASK_LOGITS,
        .max_model_len = max_i64(inputs->length, inputs->encoder_length),
        .max_encoder_rows = max_encoder_rows(inputs, &inference->model),
        /* The further Mi floats are for the buffers that saving and comparing go through. */
        .host_reserve = (logit_count + MIB) * (int64_t)sizeof(float),
    };
    Scorer scorer;
    if (!inference_start_scorer(inference, config, &scorer, error))
        return false;
    if (settings->inference.dry_run)
        return true;

    eval->logits = POOL_NEW(session->pool, float, logit_count);
    for (int64_t sequence = 0; sequence < inputs->sequences; sequence++)
        sequence_compute(eval, &scorer, sequence);
    return world_all_ok(session->world, session->world->rank != 0 || logits_report(eval, error), error);
}
