#include "launch/eval/input_file.h"

#include <string.h>

#include "core/number.h"
#include "launch/eval/pixel_values.h"

static bool integers_read(const InputFile *probe, const StoredTensor *tensor, int64_t **values, int64_t *count,
                          Error *error)
{
    const World *world = probe->inference.session->world;
    if (tensor->type != STORED_INTEGER || tensor->dimensions < 1 || tensor->dimensions > 2)
        return FAIL_INPUT(error, "%s: %s must be integers of the shape [sequences, length]", tensor->path,
                          tensor->name);
    *count = tensor->shape[0] * (tensor->dimensions == 2 ? tensor->shape[1] : 1);
    if (*count < 1 || *count > world->host_memory / 8 / probe->inference.model.vocab_size)
        return FAIL_INPUT(error, "%s: %s has %s ids; there must be some, and their logits must fit in memory",
                          tensor->path, tensor->name, number_format_count(*count).text);
    *values = POOL_NEW(probe->inference.session->pool, int64_t, *count);
    return stored_read_integers(tensor, *values, error);
}

static bool mask_check(const InputFile *probe, const StoredTensor *mask, Error *error)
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

static bool tokens_read(const InputFile *probe, const TensorFile *file, const char *name, Tokens *tokens, Error *error)
{
    const StoredTensor *ids = tensor_file_find(file, name);
    int64_t vocabulary = probe->inference.model.vocab_size;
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
static bool ids_read(InputFile *probe, const TensorFile *file, Error *error)
{
    bool encodes = encoder_reads_prompts(&probe->inference.model.encoder);
    const char *name = encodes ? "decoder_input_ids" : "input_ids";
    if (!mask_check(probe, tensor_file_find(file, "attention_mask"), error) ||
        !mask_check(probe, tensor_file_find(file, "decoder_attention_mask"), error) ||
        (encodes && !tokens_read(probe, file, "input_ids", &probe->encoder_ids, error)) ||
        !tokens_read(probe, file, name, &probe->ids, error))
        return false;
    const StoredTensor *ids = tensor_file_find(file, name);
    const StoredTensor *prompts = tensor_file_find(file, "input_ids");
    probe->length = ids->shape[ids->dimensions - 1];
    if (encodes &&
        probe->encoder_ids.count / prompts->shape[prompts->dimensions - 1] != probe->ids.count / probe->length)
        return FAIL_INPUT(error, "%s: input_ids and decoder_input_ids must have equally many rows", file->path);
    probe->logits_spec = (StoredTensor){.name = "logits",
                                        .type = STORED_F32,
                                        .dimensions = ids->dimensions + 1,
                                        .shape = {ids->shape[0], probe->length}};
    probe->logits_spec.shape[ids->dimensions] = probe->inference.model.vocab_size;
    return inference_check_length(&probe->inference, "a row of input_ids", probe->length, error);
}

/* A classifier's rows are one token each. */
static bool examples_begin(InputFile *probe, const TensorFile *file, Error *error)
{
    const Inference *inference = &probe->inference;
    int64_t count = 0;
    if (!pixel_values_count(inference, tensor_file_find(file, "pixel_values"), &count, error))
        return false;
    probe->ids = (Tokens){POOL_NEW(inference->session->pool, int32_t, count), count};
    probe->length = 1;
    probe->logits_spec = (StoredTensor){
        .name = "logits", .type = STORED_F32, .dimensions = 2, .shape = {count, inference->model.vocab_size}};
    return count || FAIL_INPUT(error, "%s lacks the tensor pixel_values", file->path);
}

bool input_file_read(InputFile *probe, Error *error)
{
    const Model *model = &probe->inference.model;
    const struct {
        const char *name;
        bool is_taken;
    } inputs[] = {{"input_ids", !vision_is_classifier(model->vision)},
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
    if (!(vision_is_classifier(model->vision) ? examples_begin : ids_read)(probe, &file, error) ||
        (model->vision && !pixel_values_read(&probe->inference, tensor_file_find(&file, "pixel_values"), probe->ids,
                                             probe->length, &probe->images, error)))
        return false;
    const StoredTensor *expected = probe->expected_logits = tensor_file_find(&file, "logits");
    if (expected &&
        (expected->dimensions != probe->logits_spec.dimensions || expected->type > STORED_F16 ||
         memcmp(expected->shape, probe->logits_spec.shape, (size_t)expected->dimensions * sizeof(int64_t)) != 0))
        return FAIL_INPUT(error, "%s: logits must be floats of the shape of %s, %lld", file.path,
                          vision_is_classifier(model->vision) ? "the images by the labels"
                          : probe->encoder_ids.count          ? "decoder_input_ids by the vocabulary"
                                                              : "input_ids by the vocabulary",
                          (long long)probe->inference.model.vocab_size);
    return true;
}
