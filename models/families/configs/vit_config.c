#include "models/families/configs/vit_config.h"

#include "core/config/json.h"
#include "core/number.h"

#define KEY(key, type, member) FIELD(key, type, offsetof(VitConfig, member))

enum { DEFAULT_IMAGE_SIDE = 224, VIT_PATCH_SIDE = 16, CLIP_PATCH_SIDE = 32, MAX_PATCHES = 1 << 16 };

static const char *const problem_types[] = {"single_label_classification", NULL};

static const Field shared_fields[] = {
    {KEY("hidden_size", FIELD_INTEGER, hidden_size), .default_value = "768", .min = 1, .max = 0x1p17},
    {KEY("intermediate_size", FIELD_INTEGER, intermediate_size), .default_value = "3072", .min = 1, .max = 0x1p20},
    {KEY("num_hidden_layers", FIELD_INTEGER, layer_count), .default_value = "12", .min = 1, .max = 1024},
    {KEY("num_attention_heads", FIELD_INTEGER, attention.heads), .default_value = "12", .min = 1, .max = MAX_HEADS},
    {KEY("image_size", FIELD_NODE, image_size)},
    {KEY("patch_size", FIELD_NODE, patch_size)},
    {KEY("num_channels", FIELD_INTEGER, channels), .default_value = "3", .min = 1, .max = 1e6},
    {KEY("initializer_range", FIELD_REAL, init_std), .default_value = "0.02", .min = 1e-30, .max = 1e30},
    {0},
};

static const Field vit_fields[] = {
    {KEY("hidden_act", FIELD_CHOICE, activation), .default_value = "gelu", .choices = activation_names},
    {KEY("layer_norm_eps", FIELD_REAL, norm_eps), .default_value = "1e-12", .max = 1},
    {KEY("hidden_dropout_prob", FIELD_REAL, dropout), .default_value = "0", .max = 0.999},
    {KEY("attention_probs_dropout_prob", FIELD_REAL, attention.dropout), .default_value = "0", .max = 0.999},
    {KEY("qkv_bias", FIELD_BOOLEAN, qkv_bias)},
    {KEY("problem_type", FIELD_CHOICE, problem_type), .choices = problem_types},
    {KEY("num_labels", FIELD_INTEGER, label_count), .min = 1, .max = MAX_LABELS},
    {KEY("id2label", FIELD_NODE, id2label)},
    {KEY("label2id", FIELD_NODE, unused)},
    {0},
};

static const Field clip_fields[] = {
    {KEY("hidden_act", FIELD_CHOICE, activation), .default_value = "quick_gelu", .choices = activation_names},
    {KEY("layer_norm_eps", FIELD_REAL, norm_eps), .default_value = "1e-5", .max = 1},
    {KEY("attention_dropout", FIELD_REAL, attention.dropout), .default_value = "0", .max = 0.999},
    {KEY("projection_dim", FIELD_NODE, unused)},
    {0},
};

/* A size is one number, or [height, width]. */
static bool size_read(const Node *node, int64_t default_side, ImageSize *size, Error *error)
{
    static const Field side = {FIELD("side", FIELD_INTEGER, 0), .min = 1, .max = PROCESSOR_MAX_SIDE};
    *size = (ImageSize){default_side, default_side};
    if (!node)
        return true;
    bool is_pair = node->kind == NODE_LIST && node->count == 2;
    return field_read(is_pair ? node->children[0] : node, &side, &size->height, error) &&
           field_read(is_pair ? node->children[1] : node, &side, &size->width, error);
}

static json_t *size_write(ImageSize size)
{
    if (size.height == size.width)
        return json_integer(size.height);
    return json_pack("[I,I]", (json_int_t)size.height, (json_int_t)size.width);
}

static bool vision_resolve(const Node *node, ProcessorKind processor, int64_t patch_side, VitConfig *config,
                           Error *error)
{
    Vision *vision = &config->vision;
    ImageSize size;
    if (!size_read(config->image_size, DEFAULT_IMAGE_SIDE, &size, error) ||
        !size_read(config->patch_size, patch_side, &vision->patch_size, error))
        return false;
    vision->processor = image_processor_default(processor, size);
    if (config->channels != IMAGE_CHANNELS)
        return FAIL_NODE(node_get(node, "num_channels"), error, "must be 3, since images are read as RGB");
    long long patches = vision_rows(vision) - 1; /* all rows but the class token's */
    if (patches < 1 || patches > MAX_PATCHES)
        return FAIL_NODE(node, error, "cuts an image into %lld patches; choose image_size and patch_size for 1 to %d",
                         patches, MAX_PATCHES);
    return true;
}

static bool heads_resolve(const Node *node, VitConfig *config, Error *error)
{
    AttentionConfig *attention = &config->attention;
    if (config->hidden_size % attention->heads)
        return FAIL_NODE(node, error, "needs hidden_size (%lld) to be a multiple of num_attention_heads (%lld)",
                         (long long)config->hidden_size, (long long)attention->heads);
    attention->kv_heads = attention->heads;
    attention->head_dim = config->hidden_size / attention->heads;
    return config_check_alias(node, "head_dim", "hidden_size / num_attention_heads", attention->head_dim, error) &&
           config_check_heads(node, *attention, config->intermediate_size, error);
}

/* id2label is a map from ids, or in a recipe also a list. */
static bool id2label_read(const Node *id2label, StringList labels, Error *error)
{
    for (int i = 0; i < labels.count; i++) {
        const Node *label = id2label->children[i];
        int64_t id = i;
        if (label->key && (!number_parse_integer(label->key, &id) || id < 0 || id >= labels.count || labels.items[id]))
            return FAIL_NODE(id2label, error, "must have each id from 0 to %d once, and has '%s'", labels.count - 1,
                             label->key);
        if (label->kind != NODE_SCALAR)
            return FAIL_NODE(label, error, "must be a label's name");
        labels.items[id] = label->text;
    }
    return true;
}

/* Without id2label, the labels are transformers' LABEL_0, LABEL_1 and so on, and by default two. */
static bool labels_resolve(Pool *pool, const Node *node, VitConfig *config, Error *error)
{
    const Node *id2label = config->id2label;
    int count = config->label_count ? (int)config->label_count : 2;
    if (id2label)
        count = id2label->count;
    if (count < 1 || count > MAX_LABELS)
        return FAIL_NODE(id2label, error, "must name 1 to %d labels, as in {0: cat, 1: dog}", MAX_LABELS);
    StringList labels = {POOL_NEW(pool, const char *, count), count};
    if (id2label && !id2label_read(id2label, labels, error))
        return false;
    for (int i = 0; !id2label && i < count; i++)
        labels.items[i] = pool_format(pool, "LABEL_%d", i);
    config->vision.labels = labels;
    /* The recorded config has id2label in place of num_labels. */
    config->label_count = 0;
    return config_check_alias(node, "num_labels", "the size of id2label", count, error);
}

json_t *labels_write(StringList labels)
{
    Pool pool = {0};
    json_t *object = json_object();
    for (int i = 0; i < labels.count; i++)
        json_object_set_new(object, pool_format(&pool, "%d", i), json_string_lossy(labels.items[i]));
    pool_free(&pool);
    return object;
}

static json_t *label2id_write(StringList labels)
{
    json_t *object = json_object();
    for (int i = 0; i < labels.count; i++)
        json_object_set_new(object, labels.items[i], json_integer(i));
    return object;
}

static json_t *sizes_write(const Vision *vision)
{
    return json_pack("{s:o,s:o}", "image_size", size_write(vision->processor.model_size), "patch_size",
                     size_write(vision->patch_size));
}

bool vit_config_read(Model *model, const Node *node, VitConfig *config, Error *error)
{
    *config = (VitConfig){.qkv_bias = true};
    const Field *fields = config_fields_join(model->pool, shared_fields, vit_fields);
    if (!config_read(model, node, fields, config, error) ||
        !vision_resolve(node, PROCESSOR_VIT, VIT_PATCH_SIDE, config, error) ||
        !labels_resolve(model->pool, node, config, error) || !heads_resolve(node, config, error))
        return false;
    json_t *more = sizes_write(&config->vision);
    json_object_set_new(more, "id2label", labels_write(config->vision.labels));
    config_record(model, fields, config, more);
    json_object_set_new(model->config, "label2id", label2id_write(config->vision.labels));
    return true;
}

bool clip_config_read(Model *model, const Node *node, VitConfig *config, Error *error)
{
    *config = (VitConfig){.qkv_bias = true};
    const Field *fields = config_fields_join(model->pool, shared_fields, clip_fields);
    if (!config_read(model, node, fields, config, error) ||
        !vision_resolve(node, PROCESSOR_CLIP, CLIP_PATCH_SIDE, config, error) || !heads_resolve(node, config, error))
        return false;
    config_record(model, fields, config, sizes_write(&config->vision));
    return true;
}
