/* Reads input_ids, decoder_input_ids, attention masks, pixel_values and the expected logits. */
#include "launch/eval/logits_inputs.h"

#include <string.h>

#include "core/number.h"
#include "launch/eval/pixel_values.h"

static int64_t last_dimension(const StoredTensor *tensor)
{
    return tensor->shape[tensor->dimensions - 1];
}

static bool integers_read(const Inference *inference, const StoredTensor *tensor, int64_t **values, int64_t *count,
                          Error *error)
{
    if (tensor->type != STORED_INTEGER || tensor->dimensions < 1 || tensor->dimensions > 2)
        return FAIL_INPUT(error, "%s: %s must be integers of the shape [sequences, length]", tensor->path,
                          tensor->name);
    /* The logits may take half of the host's memory. */
    int64_t max_floats = inference->session->world->host_memory / 2 / (int64_t)sizeof(float);
    *count = tensor->shape[0] * (tensor->dimensions == 2 ? tensor->shape[1] : 1);
    if (*count < 1 || *count > max_floats / inference->model.vocab_size)
        return FAIL_INPUT(error, "%s: %s has %s ids; there must be some, and their logits must fit in memory",
                          tensor->path, tensor->name, number_format_count(*count).text);
    *values = POOL_NEW(inference->session->pool, int64_t, *count);
    return stored_read_integers(tensor, *values, error);
}

/* A file may have an attention mask only if that hides nothing. */
static bool attention_mask_check(const Inference *inference, const TensorFile *file, const char *name, Error *error)
{
    const StoredTensor *mask = tensor_file_find(file, name);
    int64_t *values = NULL;
    int64_t count = 0;
    if (mask && !integers_read(inference, mask, &values, &count, error))
        return false;
    for (int64_t i = 0; i < count; i++)
        if (values[i] != 1)
            return FAIL_INPUT(error, "%s: %s hides tokens, which is not supported; give sequences of one length",
                              mask->path, mask->name);
    return true;
}

static bool tokens_read(const Inference *inference, const TensorFile *file, const char *name, Tokens *tokens,
                        Error *error)
{
    const StoredTensor *ids = tensor_file_find(file, name);
    int64_t vocab_size = inference->model.vocab_size;
    int64_t *values = NULL;
    if (!ids)
        return FAIL_INPUT(error, "%s lacks the tensor %s", file->path, name);
    if (!integers_read(inference, ids, &values, &tokens->count, error))
        return false;
    tokens->ids = POOL_NEW(inference->session->pool, int32_t, tokens->count);
    for (int64_t i = 0; i < tokens->count; i++) {
        if (values[i] < 0 || values[i] >= vocab_size)
            return FAIL_INPUT(error, "%s: %s holds %lld, and the model's ids go from 0 to %lld", ids->path, name,
                              (long long)values[i], (long long)vocab_size - 1);
        tokens->ids[i] = (int32_t)values[i];
    }
    return true;
}

/* As in transformers, an encoder-decoder model's encoder reads input_ids, and its logits follow decoder_input_ids. */
static bool language_inputs_read(const Inference *inference, const TensorFile *file, LogitsInputs *inputs, Error *error)
{
    bool is_encoder_decoder = encoder_reads_prompts(&inference->model.encoder);
    const char *name = is_encoder_decoder ? "decoder_input_ids" : "input_ids";
    if (!attention_mask_check(inference, file, "attention_mask", error) ||
        !attention_mask_check(inference, file, "decoder_attention_mask", error))
        return false;
    if (is_encoder_decoder && !tokens_read(inference, file, "input_ids", &inputs->encoder_ids, error))
        return false;
    if (!tokens_read(inference, file, name, &inputs->ids, error))
        return false;

    const StoredTensor *ids = tensor_file_find(file, name);
    inputs->length = last_dimension(ids);
    inputs->sequences = inputs->ids.count / inputs->length;
    if (is_encoder_decoder) {
        inputs->encoder_length = last_dimension(tensor_file_find(file, "input_ids"));
        if (inputs->encoder_ids.count / inputs->encoder_length != inputs->sequences)
            return FAIL_INPUT(error, "%s: input_ids and decoder_input_ids must have equally many rows", file->path);
    }
    inputs->logits_spec = (StoredTensor){
        .name = "logits",
        .type = STORED_F32,
        .dimensions = ids->dimensions + 1,
        .shape = {ids->shape[0], inputs->length},
    };
    inputs->logits_spec.shape[ids->dimensions] = inference->model.vocab_size;
    return inference_check_length(inference, "a row of input_ids", inputs->length, error);
}

/* To a classifier, each image is a sequence of one token. */
static bool classifier_inputs_read(const Inference *inference, const TensorFile *file, LogitsInputs *inputs,
                                   Error *error)
{
    int64_t images = 0;
    if (!pixel_values_count(inference, tensor_file_find(file, "pixel_values"), &images, error))
        return false;
    if (!images)
        return FAIL_INPUT(error, "%s lacks the tensor pixel_values", file->path);
    inputs->sequences = images;
    inputs->length = 1;
    inputs->ids = (Tokens){POOL_NEW(inference->session->pool, int32_t, images), images};
    inputs->logits_spec = (StoredTensor){
        .name = "logits",
        .type = STORED_F32,
        .dimensions = 2,
        .shape = {images, inference->model.vocab_size},
    };
    return true;
}

static bool unused_inputs_check(const Model *model, const TensorFile *file, Error *error)
{
    const struct {
        const char *name;
        bool is_used;
    } known[] = {
        {"input_ids", !vision_is_classifier(model->vision)},
        {"decoder_input_ids", encoder_reads_prompts(&model->encoder)},
        {"pixel_values", model->vision != NULL},
        {"position_ids", false},
        {"inputs_embeds", false},
    };
    for (int i = 0; i < COUNT_OF(known); i++)
        if (!known[i].is_used && tensor_file_find(file, known[i].name))
            return FAIL_INPUT(error, "%s holds %s, which this model does not take", file->path, known[i].name);
    return true;
}

static bool expected_logits_check(const Model *model, const char *path, const LogitsInputs *inputs, Error *error)
{
    const StoredTensor *expected = inputs->expected_logits;
    const StoredTensor *spec = &inputs->logits_spec;
    if (expected->type <= STORED_F16 && expected->dimensions == spec->dimensions &&
        memcmp(expected->shape, spec->shape, (size_t)spec->dimensions * sizeof *spec->shape) == 0)
        return true;
    const char *shape = inputs->encoder_length ? "decoder_input_ids by the vocabulary" : "input_ids by the vocabulary";
    if (vision_is_classifier(model->vision))
        shape = "the images by the labels";
    return FAIL_INPUT(error, "%s: logits must be floats of the shape of %s, %lld", path, shape,
                      (long long)model->vocab_size);
}

bool logits_inputs_read(const Inference *inference, const char *path, LogitsInputs *inputs, Error *error)
{
    const Model *model = &inference->model;
    TensorFile file;
    *inputs = (LogitsInputs){0};
    if (!tensor_file_open(inference->session->pool, path, &file, error) || !unused_inputs_check(model, &file, error))
        return false;
    bool ok = vision_is_classifier(model->vision) ? classifier_inputs_read(inference, &file, inputs, error)
                                                  : language_inputs_read(inference, &file, inputs, error);
    if (!ok)
        return false;
    const StoredTensor *pixel_values = tensor_file_find(&file, "pixel_values");
    if (model->vision &&
        !pixel_values_read(inference, pixel_values, inputs->ids, inputs->length, &inputs->images, error))
        return false;
    inputs->expected_logits = tensor_file_find(&file, "logits");
    return !inputs->expected_logits || expected_logits_check(model, file.path, inputs, error);
}
