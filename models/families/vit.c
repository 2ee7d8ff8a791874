/* ViT (Dosovitskiy and others): patches and a class token go through pre-norm encoder blocks, and a linear head reads
 * the class token's row. CLIP's tower (Radford and others) has no bias on the patches, and a norm before the blocks. */
#include "models/families/vit.h"

#include "models/families/blocks/gpt_layer.h"

typedef struct {
    Linear patches;
    Parameter class_token, positions;
    double dropout;
    bool normed;
    Norm norm;
} Embedding;

typedef struct {
    Norm norm;
    Linear classifier;
} Head;

static HiddenStates embedding_forward(Pass *pass, const void *self, HiddenStates in)
{
    const Embedding *embedding = self;
    Tensor patches = nn_project(pass, pass->inputs->encoder.features, embedding->patches);
    Tensor rows = nn_class_token(pass, patches, embedding->class_token);
    Tensor x =
        nn_dropout(pass, nn_add(pass, rows, nn_position_embedding(pass, embedding->positions)), embedding->dropout);
    return hidden_states_of(embedding->normed ? nn_norm(pass, x, &embedding->norm) : x);
}

static HiddenStates head_forward(Pass *pass, const void *self, HiddenStates in)
{
    const Head *head = self;
    Tensor class_rows = nn_splice(pass, (Tensor){0}, in.tensors[0]);
    return nn_classifier_head(pass, nn_norm(pass, class_rows, &head->norm), &head->classifier);
}

static Norm norm_add(Model *model, const VitConfig *config, const char *name)
{
    return family_add_layer_norm(model, (ParameterPart){name, config->hidden}, config->norm_epsilon);
}

static void embedding_add(Model *model, const VitConfig *config)
{
    int64_t hidden = config->hidden;
    int64_t rows = vision_rows(&config->vision);
    ImageSize patch = config->vision.patch_size;
    float deviation = (float)config->deviation;
    bool is_clip = config->variant == CLIP;
    ParameterSpec patches = {.parts = {{"vision.patches", hidden}},
                             .columns = image_values(patch),
                             .init_std = deviation,
                             .stored_shape = {hidden, IMAGE_CHANNELS, patch.height, patch.width}};
    ParameterSpec token = {
        .parts = {{"vision.class_token", 1}}, .columns = hidden, .init_std = deviation, .stored_shape = {1, 1, hidden}};
    ParameterSpec vector = {.parts = {{"vision.class_token", hidden}}, .init_std = deviation};
    ParameterSpec positions = {.parts = {{"vision.positions", rows}},
                               .columns = hidden,
                               .init_std = deviation,
                               .stored_shape = {is_clip ? 0 : 1, rows, hidden}};

    Embedding *embedding = POOL_NEW(model->pool, Embedding, 1);
    model_add_unit(model, (Unit){.forward = embedding_forward, .self = embedding, .in_encoder = true});
    *embedding = (Embedding){.dropout = config->dropout, .normed = is_clip};
    embedding->patches = family_add_projection(model, patches, !is_clip);
    embedding->class_token = model_add_parameter(model, is_clip ? vector : token);
    embedding->positions = model_add_parameter(model, positions);
    if (is_clip)
        embedding->norm = norm_add(model, config, "vision.first_norm");
}

static PlainBlock block_weights_add(Model *model, const VitConfig *config, int layer)
{
    PlainSpec spec = {
        .prefix = pool_format(model->pool, "vision.layers.%d.", layer),
        .names = {.attention_norm = "attention_norm", .mlp_norm = "mlp_norm", .attention = "", .mlp = ""},
        .heads = config->heads,
        .hidden = config->hidden,
        .inner = config->intermediate,
        .activation = family_activation(config->activation),
        .biases_qkv = config->qkv_bias,
        .dropout = config->dropout,
        .norm_epsilon = config->norm_epsilon,
        .deviation = config->deviation,
        .residual_deviation = config->deviation,
    };
    return plain_block_add(model, &spec);
}

void vit_add_encoder(Model *model, const VitConfig *config, int layers)
{
    Vision *vision = POOL_NEW(model->pool, Vision, 1);
    *vision = config->vision;
    model->vision = vision;
    model->encoder = vision_encoder_config(vision);
    embedding_add(model, config);
    for (int layer = 0; layer < layers; layer++) {
        PlainBlock *block = POOL_NEW(model->pool, PlainBlock, 1);
        model_add_unit(model,
                       (Unit){.forward = plain_block_forward, .self = block, .is_layer = true, .in_encoder = true});
        *block = block_weights_add(model, config, layer);
    }
}

void vit_keep_rest(Model *model, const VitConfig *config, int layers)
{
    int first = model->parameter_count;
    for (int layer = layers; layer < config->layers; layer++)
        block_weights_add(model, config, layer);
    norm_add(model, config, "vision.last_norm");
    for (int i = first; i < model->parameter_count; i++)
        model->parameters[i].frozen = true;
}

/* The classifier's parameters come last, which lets a fine-tune leave them out of what it reads. */
bool vit_build(Model *model, const Node *node, int variant, Error *error)
{
    VitConfig config;
    if (!vit_config_read(model, node, VIT, &config, error))
        return false;
    model->leaves = config.heads.heads;
    model->vocab_size = config.vision.labels.count;
    model->context_length = 1;
    config.vision.spliced_rows = (Range){0, 1};
    vit_add_encoder(model, &config, (int)config.layers);

    Head *head = POOL_NEW(model->pool, Head, 1);
    model_add_unit(model, (Unit){.forward = head_forward, .self = head});
    head->norm = norm_add(model, &config, "vision.last_norm");
    head->classifier = family_add_projection(model,
                                             (ParameterSpec){.parts = {{"classifier", model->vocab_size}},
                                                             .columns = config.hidden,
                                                             .init_std = (float)config.deviation},
                                             true);
    return true;
}
