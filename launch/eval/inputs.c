#include <math.h>
#include <string.h>
#include <unistd.h>

#include "core/json.h"
#include "core/number.h"
#include "launch/eval/eval.h"
#include "launch/eval/pixels.h"
#include "models/training/provenance.h"

typedef struct {
    const EvalSettings *settings;
    Inference inference;
    StoredTensor shape; /* of the logits */
    const StoredTensor *expected;
    int64_t length;
    Tokens ids;
    Tokens prompts;   /* for an encoder, as many rows as the ids have */
    Exhibits *images; /* of each row, for a model that reads them */
    float *logits;
} Probe;

static bool integers_read(const Probe *probe, const StoredTensor *tensor, int64_t **values, int64_t *count,
                          Error *error)
{
    const World *world = probe->inference.session->world;
    if (tensor->type != STORED_INTEGER || tensor->dimensions < 1 || tensor->dimensions > 2)
        return FAIL_INPUT(error, "%s: %s must be integers of the shape [sequences, length]", tensor->path,
                          tensor->name);
    *count = tensor->shape[0] * (tensor->dimensions == 2 ? tensor->shape[1] : 1);
    if (*count < 1 || *count > world->memory / 8 / probe->inference.model.vocabulary)
        return FAIL_INPUT(error, "%s: %s has %s ids; there must be some, and their logits must fit in memory",
                          tensor->path, tensor->name, number_as_count(*count).text);
    *values = POOL_NEW(probe->inference.session->pool, int64_t, *count);
    return stored_read_integers(tensor, *values, error);
}

static bool mask_check(const Probe *probe, const StoredTensor *mask, Error *error)
{
    int64_t *values = NULL;
    int64_t count = 0;
    if (mask && !integers_read(probe, mask, &values, &count, error))
        return false;
    for (int64_t i = 0; i < count; i++)
        if (values[i] != 1)
            return FAIL_INPUT(error, "%s: %s hides tokens, which is not supported; give sequences of one length",
                              mask->path, mask->name);
    return true;
}

static bool tokens_read(const Probe *probe, const TensorFile *file, const char *name, Tokens *tokens, Error *error)
{
    const StoredTensor *ids = tensor_file_find(file, name);
    int64_t vocabulary = probe->inference.model.vocabulary;
    int64_t *values = NULL;
    if (!ids)
        return FAIL_INPUT(error, "%s lacks the tensor %s", file->path, name);
    if (!integers_read(probe, ids, &values, &tokens->count, error))
        return false;
    tokens->ids = POOL_NEW(probe->inference.session->pool, int32_t, tokens->count);
    for (int64_t i = 0; i < tokens->count; i++) {
        if (values[i] < 0 || values[i] >= vocabulary)
            return FAIL_INPUT(error, "%s: %s holds %lld, and the model's ids go from 0 to %lld", ids->path, name,
                              (long long)values[i], (long long)vocabulary - 1);
        tokens->ids[i] = (int32_t)values[i];
    }
    return true;
}

/* As in transformers, input_ids go to an encoder that reads ids, and the logits then follow decoder_input_ids. */
static bool ids_read(Probe *probe, const TensorFile *file, Error *error)
{
    bool encodes = encoder_reads_prompts(&probe->inference.model.encoder);
    const char *name = encodes ? "decoder_input_ids" : "input_ids";
    if (!mask_check(probe, tensor_file_find(file, "attention_mask"), error) ||
        !mask_check(probe, tensor_file_find(file, "decoder_attention_mask"), error) ||
        (encodes && !tokens_read(probe, file, "input_ids", &probe->prompts, error)) ||
        !tokens_read(probe, file, name, &probe->ids, error))
        return false;
    const StoredTensor *ids = tensor_file_find(file, name);
    const StoredTensor *prompts = tensor_file_find(file, "input_ids");
    probe->length = ids->shape[ids->dimensions - 1];
    if (encodes && probe->prompts.count / prompts->shape[prompts->dimensions - 1] != probe->ids.count / probe->length)
        return FAIL_INPUT(error, "%s: input_ids and decoder_input_ids must have equally many rows", file->path);
    probe->shape = (StoredTensor){"logits", STORED_F32, ids->dimensions + 1, {ids->shape[0], probe->length}};
    probe->shape.shape[ids->dimensions] = probe->inference.model.vocabulary;
    return inference_check_length(&probe->inference, "a row of input_ids", probe->length, error);
}

static int64_t prompt_length(const Probe *probe)
{
    return probe->prompts.count / (probe->ids.count / probe->length);
}

/* A classifier's rows are one token each. */
static bool examples_begin(Probe *probe, const TensorFile *file, Error *error)
{
    const Inference *inference = &probe->inference;
    int64_t count = 0;
    if (!pixels_count(inference, tensor_file_find(file, "pixel_values"), &count, error))
        return false;
    probe->ids = (Tokens){POOL_NEW(inference->session->pool, int32_t, count), count};
    probe->length = 1;
    probe->shape = (StoredTensor){"logits", STORED_F32, 2, {count, inference->model.vocabulary}};
    return count || FAIL_INPUT(error, "%s lacks the tensor pixel_values", file->path);
}

/* The most that the encoder reads for one row. */
static int64_t encoder_rows(const Probe *probe)
{
    int64_t most = prompt_length(probe);
    for (int64_t row = 0; probe->images && row < probe->ids.count / probe->length; row++)
        most = max_i64(most, probe->images[row].count * probe->inference.model.encoder.exhibit_rows);
    return most;
}

/* Earlier logits may be replaced, but not the inputs or any weights. */
static bool save_check(Pool *pool, const char *path, Error *error)
{
    TensorFile old;
    if (path_is_folder(path) || !path_is_folder(path_parent(pool, path_absolute(pool, path))))
        return FAIL_INPUT(error, "--save must name a file in a folder that exists, not %s", path);
    return !tensor_file_open(pool, path, &old, &(Error){0}) || (old.count == 1 && tensor_file_find(&old, "logits")) ||
           FAIL_INPUT(error, "--save would replace %s, which holds more than logits; choose another name", path);
}

static bool inputs_read(Probe *probe, Error *error)
{
    const Model *model = &probe->inference.model;
    const struct {
        const char *name;
        bool is_taken;
    } inputs[] = {{"input_ids", !vision_classifies(model->vision)},
                  {"decoder_input_ids", encoder_reads_prompts(&model->encoder)},
                  {"pixel_values", model->vision != NULL},
                  {"position_ids"},
                  {"inputs_embeds"}};
    const EvalSettings *settings = probe->settings;
    TensorFile file;
    if (!tensor_file_open(probe->inference.session->pool, settings->inputs, &file, error))
        return false;
    for (int i = 0; i < COUNT_OF(inputs); i++)
        if (!inputs[i].is_taken && tensor_file_find(&file, inputs[i].name))
            return FAIL_INPUT(error, "%s holds %s, which this model does not take", file.path, inputs[i].name);
    if (!(vision_classifies(model->vision) ? examples_begin : ids_read)(probe, &file, error) ||
        (model->vision && !pixels_read(&probe->inference, tensor_file_find(&file, "pixel_values"), probe->ids,
                                       probe->length, &probe->images, error)))
        return false;
    const StoredTensor *expected = probe->expected = tensor_file_find(&file, "logits");
    if (expected && (expected->dimensions != probe->shape.dimensions || expected->type > STORED_F16 ||
                     memcmp(expected->shape, probe->shape.shape, (size_t)expected->dimensions * sizeof(int64_t)) != 0))
        return FAIL_INPUT(error, "%s: logits must be floats of the shape of %s, %lld", file.path,
                          vision_classifies(model->vision) ? "the images by the labels"
                          : probe->prompts.count           ? "decoder_input_ids by the vocabulary"
                                                           : "input_ids by the vocabulary",
                          (long long)probe->inference.model.vocabulary);
    return !settings->save || save_check(probe->inference.session->pool, settings->save, error);
}

static void logits_compute(Probe *probe)
{
    Decoder *decoder = &probe->inference.decoder;
    int64_t vocabulary = probe->inference.model.vocabulary;
    probe->logits = POOL_NEW(probe->inference.session->pool, float, probe->ids.count *vocabulary);
    for (int64_t at = 0; at < probe->ids.count;) {
        Tokens chunk = {probe->ids.ids + at, min_i64(DECODER_CHUNK, probe->length - at % probe->length)};
        Exhibit prompt = {prompt_length(probe)};
        prompt.ids = prompt.rows ? probe->prompts.ids + at / probe->length * prompt.rows : NULL;
        decoder->exhibits = probe->images ? probe->images[at / probe->length] : (Exhibits){&prompt, prompt.rows > 0};
        decoder->length = at % probe->length;
        memcpy(probe->logits + at * vocabulary, decoder_feed(decoder, chunk),
               (size_t)(chunk.count * vocabulary) * sizeof(float));
        at += chunk.count;
    }
}

static bool rows_produce(void *context, int index, Range rows, float *values, Error *error)
{
    const Probe *probe = context;
    int64_t vocabulary = probe->inference.model.vocabulary;
    memcpy(values, probe->logits + rows.first * vocabulary, (size_t)(rows.count * vocabulary) * sizeof(float));
    return true;
}

static bool logits_save(Probe *probe, const char *path, Error *error)
{
    const char *beside = pool_format(probe->inference.session->pool, "%s.partial-%d", path, getpid());
    bool ok =
        tensor_file_write(beside, FORMAT_SAFETENSORS, &(TensorStream){&probe->shape, 1, rows_produce, probe}, error) &&
        file_rename(beside, path, error);
    unlink(beside);
    return ok;
}

/* A difference that is not a number counts as infinite. */
static bool logits_compare(const Probe *probe, double *largest, Error *error)
{
    int64_t vocabulary = probe->inference.model.vocabulary;
    float *row = POOL_NEW(probe->inference.session->pool, float, vocabulary);
    *largest = 0.0;
    for (int64_t i = 0; i < probe->ids.count; i++) {
        if (!stored_read(probe->expected, (Range){i, 1}, (Range){0, vocabulary}, row, error))
            return false;
        for (int64_t j = 0; j < vocabulary; j++) {
            double difference = fabs((double)row[j] - probe->logits[i * vocabulary + j]);
            *largest = isnan(difference) ? INFINITY : fmax(*largest, difference);
        }
    }
    return true;
}

static bool probe_conclude(Probe *probe, Error *error)
{
    const EvalSettings *settings = probe->settings;
    const Session *session = probe->inference.session;
    double largest = NAN;
    if ((settings->save && !logits_save(probe, settings->save, error)) ||
        (probe->expected && !logits_compare(probe, &largest, error)))
        return false;
    bool passed = !(largest > settings->tolerance);
    json_t *shape = json_own(session->pool, json_array());
    for (int i = 0; i < probe->shape.dimensions; i++)
        json_array_append_new(shape, json_integer(probe->shape.shape[i]));
    if (session->json)
        session_print_json(session, json_pack("{s:O,s:s,s:o,s:f,s:o,s:o,s:o}", "shape", shape, "numerics",
                                              numerics_names[probe->inference.place.numerics.choice], "max_error",
                                              json_measured(largest), "tolerance", settings->tolerance, "passed",
                                              probe->expected ? json_boolean(passed) : json_null(), "hardware",
                                              provenance_hardware(session->world, session->backend),
                                              "operator_versions", provenance_operator_versions()));
    else if (probe->expected)
        session_print(session, "logits of the shape %s differ by at most %.2g\n", json_format(session->pool, shape, 0),
                      largest);
    else
        session_print(session, "logits of the shape %s\n", json_format(session->pool, shape, 0));
    return passed ||
           FAIL_RUN(error, "the logits differ from those in %s by %.3g, which is more than the --tolerance of %g",
                    settings->inputs, largest, settings->tolerance);
}

bool inputs_evaluate(const Session *session, const EvalSettings *settings, Error *error)
{
    Probe *probe = POOL_NEW(session->pool, Probe, 1);
    probe->settings = settings;
    if (!inference_open(session, &settings->inference, false, &probe->inference, error) ||
        !world_agree(session->world, inputs_read(probe, error), error))
        return false;
    probe->inference.reserve = (probe->ids.count * probe->inference.model.vocabulary + MIB) * (int64_t)sizeof(float);
    if (!inference_load(
            &probe->inference,
            (DecoderPlan){max_i64(probe->length, prompt_length(probe)), YIELD_ALL_LOGITS, encoder_rows(probe)}, error))
        return false;
    if (settings->inference.dry_run)
        return true;
    logits_compute(probe);
    return world_agree(session->world, session->world->rank != 0 || probe_conclude(probe, error), error);
}
