/* LLaVA (Liu and others): a projector turns the rows of one layer of CLIP's tower into embeddings, which take the
 * places of the image tokens in a Llama. */
#include "core/config/json.h"
#include "models/families/llama.h"
#include "models/families/vit.h"

typedef struct {
    Linear up, down;
    Activation activation;
} Projector;

static HiddenStates projector_forward(Pass *pass, const void *self, HiddenStates in)
{
    const Projector *projector = self;
    Tensor inner = nn_activation(pass, nn_project(pass, in.tensors[0], projector->up), projector->activation);
    return hidden_states_of(nn_project(pass, inner, projector->down));
}

typedef struct {
    const Node *vision_node, *text_node, *unused;
    int64_t token, layer;
    int activation, strategy, text_type;
    bool biased, tied;
    VitConfig tower;
    LlamaConfig text;
} Config;

#define AT(member) offsetof(Config, member)

enum { WITHOUT_CLASS_ROW, WITH_CLASS_ROW };
static const char *const strategies[] = {"default", "full", NULL};

static const Field config_fields[] = {
    {FIELD("vision_config", FIELD_NODE, AT(vision_node))},
    {FIELD("text_config", FIELD_NODE, AT(text_node))},
    {FIELD("image_token_index", FIELD_INTEGER, AT(token)), .default_value = "32000", .max = 0x1p24},
    {FIELD("image_token_id", FIELD_NODE, AT(unused))},
    {FIELD("image_seq_length", FIELD_NODE, AT(unused))},
    {FIELD("vision_feature_layer", FIELD_INTEGER, AT(layer)), .default_value = "-2", .min = -1025, .max = 1024},
    {FIELD("vision_feature_select_strategy", FIELD_CHOICE, AT(strategy)), .choices = strategies},
    {FIELD("projector_hidden_act", FIELD_CHOICE, AT(activation)), .default_value = "gelu",
     .choices = family_activations},
    {FIELD("multimodal_projector_bias", FIELD_BOOLEAN, AT(biased)), .default_value = "true"},
    {FIELD("tie_word_embeddings", FIELD_BOOLEAN, AT(tied)), .default_value = "false"},
    {0},
};

static const char *const tower_types[] = {"clip_vision_model", NULL};
static const char *const text_types[] = {"llama", "mistral", "qwen2", "qwen3", NULL};

/* Published configs leave out the sizes that are transformers' defaults. */
#define SIZES_7B "\"vocab_size\": 32000, \"hidden_size\": 4096, \"num_hidden_layers\": 32, \"num_attention_heads\": 32"
static const struct {
    int variant;
    const char *defaults;
} text_models[] = {
    {LLAMA, "{\"model_type\": \"llama\", " SIZES_7B ", \"intermediate_size\": 11008}"},
    {MISTRAL, "{" SIZES_7B ", \"intermediate_size\": 14336, \"num_key_value_heads\": 8}"},
    {QWEN2, "{}"},
    {QWEN3, "{}"},
};
#define TOWER_TYPE "\"model_type\": \"clip_vision_model\""
#define ABSENT_TOWER                                                                                   \
    "{" TOWER_TYPE ", \"hidden_size\": 1024, \"intermediate_size\": 4096, \"num_hidden_layers\": 24, " \
    "\"num_attention_heads\": 16, \"image_size\": 336, \"patch_size\": 14}"

/* A copy of one of the two inner configs, with the keys of `defaults` that it lacks. */
static Node *inner_complete(Pool *pool, const Node *outer, const char *key, const char *defaults)
{
    const Node *given = node_get(outer, key);
    Node *inner = json_to_node(pool, json_own(pool, json_loads(defaults, 0, NULL)), given ? given : outer);
    inner->parent = (Node *)outer;
    inner->key = key;
    const Node fallbacks = *inner;
    for (int i = 0; given && i < given->count; i++) {
        Node *fallback = node_find(&fallbacks, given->children[i]->key);
        if (!fallback)
            POOL_APPEND(pool, inner->children, inner->count, given->children[i]);
        else if (given->children[i]->kind != NODE_NULL)
            *fallback = *given->children[i];
    }
    return inner;
}

static bool inner_type_read(const Node *inner, const char *const *choices, int *type, Error *error)
{
    const Field fields[] = {{.key = "model_type", .type = FIELD_CHOICE, .choices = choices}, {0}};
    return fields_read_lenient(inner, fields, type, error);
}

/* Each inner config is recorded in a model of its own. */
static Model inner_begin(Pool *pool)
{
    return (Model){.pool = pool, .config = json_own(pool, json_object())};
}

static void inner_record(Model *model, const char *key, const Model *inner)
{
    json_object_set(model->config, key, inner->config);
    json_object_set(model->settings, key, inner->settings);
}

static bool inner_configs_read(Model *model, const Node *node, Config *config, Error *error)
{
    Pool *pool = model->pool;
    Model tower = inner_begin(pool);
    Model text = inner_begin(pool);
    if (!inner_type_read(config->vision_node, tower_types, &(int){0}, error) ||
        !inner_type_read(config->text_node, text_types, &config->text_type, error))
        return false;
    const char *tower_defaults = config->vision_node ? "{" TOWER_TYPE "}" : ABSENT_TOWER;
    const Node *text_node = inner_complete(pool, node, "text_config", text_models[config->text_type].defaults);
    if (!vit_config_read(&tower, inner_complete(pool, node, "vision_config", tower_defaults), CLIP, &config->tower,
                         error) ||
        !llama_config_read(&text, text_node, text_models[config->text_type].variant, &config->text, error))
        return false;
    config->tied = config->text.tied = config->tied || config->text.tied;
    json_object_set_new(text.config, "tie_word_embeddings", json_boolean(config->tied));
    json_object_del(text.settings, "tie_word_embeddings");
    family_record_config(model, config_fields, config, json_object());
    inner_record(model, "vision_config", &tower);
    inner_record(model, "text_config", &text);
    return true;
}

static bool config_read(Model *model, const Node *node, Config *config, Error *error)
{
    const Node *layer = node_get(node, "vision_feature_layer");
    if (layer && layer->kind == NODE_LIST)
        return FAIL_NODE(layer, error, "must be one layer; a list of them is not supported");
    const Node *token = node_get(node, node_get(node, "image_token_id") ? "image_token_id" : "image_token_index");
    if (!family_read_config(model, node, config_fields, config, error) ||
        (token && !field_read(token, &config_fields[2], config, error)) ||
        !inner_configs_read(model, node, config, error))
        return false;
    long long layers = config->tower.layers;
    if (config->layer > layers || config->layer < -layers - 1)
        return FAIL_NODE(layer ? layer : node, error, "must be from %lld to %lld, for a tower of %lld layers",
                         -layers - 1, layers, layers);
    if (config->token >= config->text.vocabulary)
        return FAIL_NODE(token ? token : node, error,
                         "needs an image_token_index below the vocab_size of %lld, not %lld",
                         (long long)config->text.vocabulary, (long long)config->token);
    Vision *vision = &config->tower.vision;
    int64_t first = config->strategy == WITHOUT_CLASS_ROW;
    vision->spliced_rows = (Range){first, vision_rows(vision) - first};
    vision->image_token = (int32_t)config->token;
    json_object_set_new(model->config, "image_seq_length", json_integer(vision->spliced_rows.count));
    return true;
}

static void projector_add(Model *model, const Config *config)
{
    int64_t hidden = config->text.hidden;
    float deviation = (float)config->text.deviation;
    ParameterSpec up = {.parts = {{"multi_modal_projector.linear_1", hidden}},
                        .columns = config->tower.hidden,
                        .parallel_style = COLUMN_PARALLEL,
                        .init_std = deviation};
    ParameterSpec down = {.parts = {{"multi_modal_projector.linear_2", hidden}},
                          .columns = hidden,
                          .parallel_style = ROW_PARALLEL,
                          .init_std = deviation};
    Projector *projector = POOL_NEW(model->pool, Projector, 1);
    model_add_unit(model, (Unit){.forward = projector_forward, .self = projector, .in_encoder = true});
    projector->up = family_add_projection(model, up, config->biased);
    projector->down = family_add_projection(model, down, config->biased);
    projector->activation = family_activation(config->activation);
}

static int64_t common_divisor(int64_t a, int64_t b)
{
    return b ? common_divisor(b, a % b) : a;
}

bool llava_build(Model *model, const Node *node, int variant, Error *error)
{
    Config config = {0};
    if (!config_read(model, node, &config, error))
        return false;
    /* Layer 0 is the embedding, and -1 the last block. */
    int layers = (int)(config.layer < 0 ? config.tower.layers + 1 + config.layer : config.layer);
    vit_add_encoder(model, &config.tower, layers);
    projector_add(model, &config);
    vit_keep_rest(model, &config.tower, layers);
    if (!llama_add_units(model, &config.text, error))
        return false;
    /* A leaf has whole heads in both halves. */
    model->leaves = common_divisor(config.text.heads.kv_heads, config.tower.heads.heads);
    return model->leaves <= config.text.hidden ||
           FAIL_NODE(node, error, "has more KV heads than its text model's hidden_size; use fewer");
}
