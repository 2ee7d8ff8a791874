#include <math.h>
#include <string.h>
#include <unistd.h>

#include "core/config/json.h"
#include "core/io/temp_file.h"
#include "launch/eval/input_file.h"
#include "models/weights/checkpoint/provenance.h"

/* The most that the encoder reads for one row. */
static int64_t encoder_rows(const InputFile *probe)
{
    int64_t most = input_file_encoder_length(probe);
    for (int64_t row = 0; probe->images && row < probe->ids.count / probe->length; row++)
        most = max_i64(most, probe->images[row].count * probe->inference.model.encoder.rows_per_input);
    return most;
}

static void logits_compute(InputFile *probe)
{
    Scorer *decoder = &probe->inference.scorer;
    int64_t vocabulary = probe->inference.model.vocab_size;
    probe->logits = POOL_NEW(probe->inference.session->pool, float, probe->ids.count *vocabulary);
    for (int64_t at = 0; at < probe->ids.count;) {
        Tokens chunk = {probe->ids.ids + at, min_i64(SCORER_CHUNK_TOKENS, probe->length - at % probe->length)};
        EncoderInput prompt = {input_file_encoder_length(probe)};
        prompt.ids = prompt.rows ? probe->encoder_ids.ids + at / probe->length * prompt.rows : NULL;
        decoder->encoder_inputs =
            probe->images ? probe->images[at / probe->length] : (EncoderInputs){&prompt, prompt.rows > 0};
        decoder->num_computed_tokens = at % probe->length;
        memcpy(probe->logits + at * vocabulary, scorer_logits(decoder, chunk),
               (size_t)(chunk.count * vocabulary) * sizeof(float));
        at += chunk.count;
    }
}

static bool rows_produce(void *context, int index, Range rows, float *values, Error *error)
{
    const InputFile *probe = context;
    int64_t vocabulary = probe->inference.model.vocab_size;
    memcpy(values, probe->logits + rows.first * vocabulary, (size_t)(rows.count * vocabulary) * sizeof(float));
    return true;
}

static bool logits_save(InputFile *probe, const char *path, Error *error)
{
    const char *beside = temp_file_name(probe->inference.session->pool, path);
    temp_file_remove_stale(path, false);
    bool ok =
        tensor_file_write(
            beside, FORMAT_SAFETENSORS,
            &(TensorStream){.tensors = &probe->logits_spec, .count = 1, .produce = rows_produce, .context = probe},
            error) &&
        file_rename(beside, path, error);
    unlink(beside);
    return ok;
}

/* A difference that is not a number counts as infinite. */
static bool logits_compare(const InputFile *probe, double *largest, Error *error)
{
    int64_t vocabulary = probe->inference.model.vocab_size;
    float *row = POOL_NEW(probe->inference.session->pool, float, vocabulary);
    *largest = 0.0;
    for (int64_t i = 0; i < probe->ids.count; i++) {
        if (!stored_read(probe->expected_logits, (Range){i, 1}, (Range){0, vocabulary}, row, error))
            return false;
        for (int64_t j = 0; j < vocabulary; j++) {
            double difference = fabs((double)row[j] - probe->logits[i * vocabulary + j]);
            *largest = isnan(difference) ? INFINITY : fmax(*largest, difference);
        }
    }
    return true;
}

static bool probe_conclude(InputFile *probe, Error *error)
{
    const EvalSettings *settings = probe->settings;
    const Session *session = probe->inference.session;
    double largest = NAN;
    if ((settings->save && !logits_save(probe, settings->save, error)) ||
        (probe->expected_logits && !logits_compare(probe, &largest, error)))
        return false;
    bool passed = !(largest > settings->tolerance);
    json_t *shape = json_own(session->pool, json_array());
    for (int i = 0; i < probe->logits_spec.dimensions; i++)
        json_array_append_new(shape, json_integer(probe->logits_spec.shape[i]));
    if (session->json)
        session_print_json(session, json_pack("{s:O,s:s,s:o,s:f,s:o,s:o,s:o}", "shape", shape, "numerics",
                                              numerics_names[probe->inference.placement.numerics.choice], "max_error",
                                              json_real_or_null(largest), "tolerance", settings->tolerance, "passed",
                                              probe->expected_logits ? json_boolean(passed) : json_null(), "hardware",
                                              provenance_hardware(session->world, session->backend),
                                              "operator_versions", provenance_operator_versions()));
    else if (probe->expected_logits)
        session_print(session, "logits of the shape %s differ by at most %.2g\n", json_format(session->pool, shape, 0),
                      largest);
    else
        session_print(session, "logits of the shape %s\n", json_format(session->pool, shape, 0));
    return passed ||
           FAIL_RUN(error, "the logits differ from those in %s by %.3g, which is more than the --tolerance of %g",
                    settings->inputs, largest, settings->tolerance);
}

bool eval_logits(const Session *session, const EvalSettings *settings, Error *error)
{
    InputFile *probe = POOL_NEW(session->pool, InputFile, 1);
    probe->settings = settings;
    if (!inference_open(session, &settings->inference, false, &probe->inference, error) ||
        !world_all_ok(session->world, input_file_read(probe, error), error))
        return false;
    probe->inference.host_reserve =
        (probe->ids.count * probe->inference.model.vocab_size + MIB) * (int64_t)sizeof(float);
    if (!inference_load(&probe->inference,
                        (DecoderPlan){max_i64(probe->length, input_file_encoder_length(probe)), YIELD_ALL_LOGITS,
                                      encoder_rows(probe)},
                        error))
        return false;
    if (settings->inference.dry_run)
        return true;
    logits_compute(probe);
    return world_all_ok(session->world, session->world->rank != 0 || probe_conclude(probe, error), error);
}
