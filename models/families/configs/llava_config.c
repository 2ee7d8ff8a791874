#include "models/families/configs/llava_config.h"

#include "core/config/json.h"

#define KEY(key, type, member) FIELD(key, type, offsetof(LlavaConfig, member))

enum { WITHOUT_CLASS_TOKEN, WITH_CLASS_TOKEN };
static const char *const select_strategies[] = {"default", "full", NULL};

enum { MAX_IMAGE_TOKEN = 1 << 24 };

static const Field fields[] = {
    {KEY("vision_config", FIELD_NODE, vision_config)},
    {KEY("text_config", FIELD_NODE, text_config)},
    {KEY("image_token_index", FIELD_INTEGER, image_token), .default_value = "32000", .max = MAX_IMAGE_TOKEN},
    {KEY("image_token_id", FIELD_NODE, unused)},
    {KEY("image_seq_length", FIELD_NODE, unused)},
    {KEY("vision_feature_layer", FIELD_INTEGER, feature_layer), .default_value = "-2", .min = -1025, .max = 1024},
    {KEY("vision_feature_select_strategy", FIELD_CHOICE, select_strategy), .choices = select_strategies},
    {KEY("projector_hidden_act", FIELD_CHOICE, projector_activation), .default_value = "gelu",
     .choices = activation_names},
    {KEY("multimodal_projector_bias", FIELD_BOOLEAN, projector_bias), .default_value = "true"},
    {KEY("tie_word_embeddings", FIELD_BOOLEAN, tie_embeddings), .default_value = "false"},
    {0},
};

typedef struct {
    LlamaConfigRead *read;
    LayerAdd *add_layer;
    const char *defaults; /* JSON: published configs leave out the sizes that are transformers' defaults */
} TextFamily;

#define SIZES_7B "\"vocab_size\": 32000, \"hidden_size\": 4096, \"num_hidden_layers\": 32, \"num_attention_heads\": 32"

static const char *const text_types[] = {"llama", "mistral", "qwen2", "qwen3", NULL};
static const TextFamily text_families[] = {
    {llama_config_read, llama_add_layer, "{\"model_type\": \"llama\", " SIZES_7B ", \"intermediate_size\": 11008}"},
    {mistral_config_read, llama_add_layer, "{" SIZES_7B ", \"intermediate_size\": 14336, \"num_key_value_heads\": 8}"},
    {qwen2_config_read, llama_add_layer, "{}"},
    {qwen3_config_read, qwen3_add_layer, "{}"},
};

static const char *const tower_types[] = {"clip_vision_model", NULL};

/* A vision_config takes CLIP's own defaults. Without one, the tower is ViT-L/14 at 336 pixels. */
static const char given_tower_defaults[] = "{\"model_type\": \"clip_vision_model\"}";
static const char absent_tower_defaults[] =
    "{\"model_type\": \"clip_vision_model\", \"hidden_size\": 1024, \"intermediate_size\": 4096, "
    "\"num_hidden_layers\": 24, \"num_attention_heads\": 16, \"image_size\": 336, \"patch_size\": 14}";

/* Returns a copy of the nested config at `key`, with the keys of `defaults` that it lacks or has as null. */
static Node *nested_with_defaults(Pool *pool, const Node *outer, const char *key, const char *defaults)
{
    const Node *given = node_get(outer, key);
    Node *nested = json_to_node(pool, json_own(pool, json_loads(defaults, 0, NULL)), given ? given : outer);
    nested->parent = (Node *)outer;
    nested->key = key;
    const Node default_keys = *nested;
    for (int i = 0; given && i < given->count; i++) {
        Node *child = given->children[i];
        Node *default_child = node_find(&default_keys, child->key);
        if (!default_child)
            POOL_APPEND(pool, nested->children, nested->count, child);
        else if (child->kind != NODE_NULL)
            *default_child = *child;
    }
    return nested;
}

static bool nested_type_read(const Node *nested, const char *const *choices, int *type, Error *error)
{
    const Field type_fields[] = {{FIELD("model_type", FIELD_CHOICE, 0), .choices = choices}, {0}};
    return fields_read_lenient(nested, type_fields, type, error);
}

/* Each nested config is first recorded in a model of its own, which has no units. */
static Model nested_begin(Pool *pool)
{
    return (Model){.pool = pool, .config = json_own(pool, json_object())};
}

static void nested_record(Model *model, const char *key, const Model *nested)
{
    json_object_set(model->config, key, nested->config);
    json_object_set(model->settings, key, nested->settings);
}

static bool nested_configs_read(Model *model, const Node *node, LlavaConfig *config, Error *error)
{
    Pool *pool = model->pool;
    int tower_type = 0;
    int text_type = 0;
    if (!nested_type_read(config->vision_config, tower_types, &tower_type, error) ||
        !nested_type_read(config->text_config, text_types, &text_type, error))
        return false;
    const TextFamily *family = &text_families[text_type];
    const char *tower_defaults = config->vision_config ? given_tower_defaults : absent_tower_defaults;
    const Node *tower_node = nested_with_defaults(pool, node, "vision_config", tower_defaults);
    const Node *text_node = nested_with_defaults(pool, node, "text_config", family->defaults);
    Model tower = nested_begin(pool);
    Model text = nested_begin(pool);
    if (!clip_config_read(&tower, tower_node, &config->tower, error) ||
        !family->read(&text, text_node, &config->text, error))
        return false;
    config->add_text_layer = family->add_layer;

    /* Either config may tie the embeddings, and the outer one records it among the settings. */
    config->tie_embeddings = config->tie_embeddings || config->text.tie_embeddings;
    config->text.tie_embeddings = config->tie_embeddings;
    json_object_set_new(text.config, "tie_word_embeddings", json_boolean(config->tie_embeddings));
    json_object_del(text.settings, "tie_word_embeddings");
    config_record(model, fields, config, json_object());
    nested_record(model, "vision_config", &tower);
    nested_record(model, "text_config", &text);
    return true;
}

bool llava_config_read(Model *model, const Node *node, LlavaConfig *config, Error *error)
{
    static const Field token_field = {.type = FIELD_INTEGER, .max = MAX_IMAGE_TOKEN};
    *config = (LlavaConfig){0};
    const Node *layer = node_get(node, "vision_feature_layer");
    if (layer && layer->kind == NODE_LIST)
        return FAIL_NODE(layer, error, "must be one layer; a list of them is not supported");
    /* image_token_id is the newer name, and wins. */
    const Node *token = node_get(node, node_get(node, "image_token_id") ? "image_token_id" : "image_token_index");
    if (!config_read(model, node, fields, config, error) ||
        (token && !field_read(token, &token_field, &config->image_token, error)) ||
        !nested_configs_read(model, node, config, error))
        return false;

    long long layers = config->tower.layer_count;
    if (config->feature_layer > layers || config->feature_layer < -layers - 1)
        return FAIL_NODE(layer ? layer : node, error, "must be from %lld to %lld, for a tower of %lld layers",
                         -layers - 1, layers, layers);
    if (config->image_token >= config->text.vocab_size)
        return FAIL_NODE(token ? token : node, error,
                         "needs an image_token_index below the vocab_size of %lld, not %lld",
                         (long long)config->text.vocab_size, (long long)config->image_token);

    Vision *vision = &config->tower.vision;
    int64_t first_row = config->select_strategy == WITHOUT_CLASS_TOKEN ? 1 : 0;
    vision->spliced_rows = (Range){first_row, vision_rows(vision) - first_row};
    vision->image_token = (int32_t)config->image_token;
    json_object_set_new(model->config, "image_seq_length", json_integer(vision->spliced_rows.count));
    return true;
}
