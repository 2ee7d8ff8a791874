#include "models/families/vit_config.h"

#include "core/config/json.h"
#include "core/number.h"

#define AT(member) offsetof(VitConfig, member)
enum { BOTH = VIT | CLIP, USUAL_SIDE = 224, MAX_ROWS = 1 << 16 };

static const char *const problems[] = {"single_label_classification", NULL};

static const VariantField config_keys[] = {
    {BOTH, {FIELD("hidden_size", FIELD_INTEGER, AT(hidden)), .default_value = "768", .min = 1, .max = 0x1p17}},
    {BOTH,
     {FIELD("intermediate_size", FIELD_INTEGER, AT(intermediate)), .default_value = "3072", .min = 1, .max = 0x1p20}},
    {BOTH, {FIELD("num_hidden_layers", FIELD_INTEGER, AT(layers)), .default_value = "12", .min = 1, .max = 1024}},
    {BOTH,
     {FIELD("num_attention_heads", FIELD_INTEGER, AT(heads.heads)), .default_value = "12", .min = 1, .max = MAX_HEADS}},
    {BOTH, {FIELD("image_size", FIELD_NODE, AT(image_size))}},
    {BOTH, {FIELD("patch_size", FIELD_NODE, AT(patch_size))}},
    {BOTH, {FIELD("num_channels", FIELD_INTEGER, AT(channels)), .default_value = "3", .min = 1, .max = 1e6}},
    {BOTH, {FIELD("initializer_range", FIELD_REAL, AT(deviation)), .default_value = "0.02", .min = 1e-30, .max = 1e30}},
    {VIT, {FIELD("hidden_act", FIELD_CHOICE, AT(activation)), .default_value = "gelu", .choices = family_activations}},
    {VIT, {FIELD("layer_norm_eps", FIELD_REAL, AT(norm_epsilon)), .default_value = "1e-12", .max = 1}},
    {VIT, {FIELD("hidden_dropout_prob", FIELD_REAL, AT(dropout)), .default_value = "0", .max = 0.999}},
    {VIT, {FIELD("attention_probs_dropout_prob", FIELD_REAL, AT(heads.dropout)), .default_value = "0", .max = 0.999}},
    {VIT, {FIELD("qkv_bias", FIELD_BOOLEAN, AT(qkv_bias))}},
    {VIT, {FIELD("problem_type", FIELD_CHOICE, AT(problem)), .choices = problems}},
    {VIT, {FIELD("num_labels", FIELD_INTEGER, AT(label_count)), .min = 1, .max = MAX_LABELS}},
    {VIT, {FIELD("id2label", FIELD_NODE, AT(labels))}},
    {VIT, {FIELD("label2id", FIELD_NODE, AT(unused))}},
    {CLIP,
     {FIELD("hidden_act", FIELD_CHOICE, AT(activation)), .default_value = "quick_gelu", .choices = family_activations}},
    {CLIP, {FIELD("layer_norm_eps", FIELD_REAL, AT(norm_epsilon)), .default_value = "1e-5", .max = 1}},
    {CLIP, {FIELD("attention_dropout", FIELD_REAL, AT(heads.dropout)), .default_value = "0", .max = 0.999}},
    {CLIP, {FIELD("projection_dim", FIELD_NODE, AT(unused))}},
};

/* One number, or [height, width]. */
static bool size_read(const Node *node, int64_t usual, ImageSize *size, Error *error)
{
    static const Field side = {.key = "side", .type = FIELD_INTEGER, .min = 1, .max = PROCESSOR_MAX_SIDE};
    bool is_pair = node && node->kind == NODE_LIST && node->count == 2;
    *size = (ImageSize){usual, usual};
    return !node || (field_read(is_pair ? node->children[0] : node, &side, &size->height, error) &&
                     field_read(is_pair ? node->children[1] : node, &side, &size->width, error));
}

static json_t *size_write(ImageSize size)
{
    return size.height == size.width ? json_integer(size.height)
                                     : json_pack("[I,I]", (json_int_t)size.height, (json_int_t)size.width);
}

static bool vision_read(const Node *node, VitConfig *config, Error *error)
{
    Vision *vision = &config->vision;
    ImageSize size;
    if (!size_read(config->image_size, USUAL_SIDE, &size, error) ||
        !size_read(config->patch_size, config->variant == VIT ? 16 : 32, &vision->patch_size, error))
        return false;
    vision->processor = image_processor_default(config->variant == VIT ? PROCESSOR_VIT : PROCESSOR_CLIP, size);
    if (config->channels != IMAGE_CHANNELS)
        return FAIL_NODE(node_get(node, "num_channels"), error, "must be 3, since images are read as RGB");
    long long patches = vision_rows(vision) - 1;
    return (patches >= 1 && patches <= MAX_ROWS) ||
           FAIL_NODE(node, error, "cuts an image into %lld patches; choose image_size and patch_size for 1 to %d",
                     patches, MAX_ROWS);
}

/* A map from ids, or in a recipe also a list. Without either they are transformers' LABEL_0, LABEL_1 and so on. */
static bool labels_read(Pool *pool, const Node *node, VitConfig *config, Error *error)
{
    const Node *given = config->labels;
    int count = given ? given->count : config->label_count ? (int)config->label_count : 2;
    if (count < 1 || count > MAX_LABELS)
        return FAIL_NODE(given, error, "must name 1 to %d labels, as in {0: cat, 1: dog}", MAX_LABELS);
    StringList labels = config->vision.labels = (StringList){POOL_NEW(pool, const char *, count), count};
    for (int i = 0; i < count; i++) {
        const Node *label = given ? given->children[i] : NULL;
        int64_t id = i;
        if (label && label->key &&
            (!number_parse_integer(label->key, &id) || id < 0 || id >= count || labels.items[id]))
            return FAIL_NODE(given, error, "must have each id from 0 to %d once, and has '%s'", count - 1, label->key);
        if (label && label->kind != NODE_SCALAR)
            return FAIL_NODE(label, error, "must be a label's name");
        labels.items[id] = label ? label->text : pool_format(pool, "LABEL_%d", i);
    }
    config->label_count = 0;
    return family_check_alias(node, "num_labels", "the size of id2label", count, error);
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

static void config_record(Model *model, const Field *fields, const VitConfig *config)
{
    const Vision *vision = &config->vision;
    family_record_config(model, fields, config,
                         json_pack("{s:o,s:o,s:o*}", "image_size", size_write(vision->processor.model_size),
                                   "patch_size", size_write(vision->patch_size), "id2label",
                                   config->variant == VIT ? labels_write(vision->labels) : NULL));
    json_t *ids = json_own(model->pool, json_object());
    for (int i = 0; i < vision->labels.count; i++)
        json_object_set_new(ids, vision->labels.items[i], json_integer(i));
    if (config->variant == VIT)
        json_object_set(model->config, "label2id", ids);
}

bool vit_config_read(Model *model, const Node *node, int variant, VitConfig *config, Error *error)
{
    *config = (VitConfig){.variant = variant, .qkv_bias = true};
    const Field *fields = family_select_fields(model->pool, config_keys, COUNT_OF(config_keys), variant);
    if (!family_read_config(model, node, fields, config, error) || !vision_read(node, config, error) ||
        (variant == VIT && !labels_read(model->pool, node, config, error)))
        return false;
    AttentionConfig *heads = &config->heads;
    if (config->hidden % heads->heads)
        return FAIL_NODE(node, error, "needs hidden_size (%lld) to be a multiple of num_attention_heads (%lld)",
                         (long long)config->hidden, (long long)heads->heads);
    heads->kv_heads = heads->heads;
    heads->head_dim = config->hidden / heads->heads;
    config_record(model, fields, config);
    return family_check_alias(node, "head_dim", "hidden_size / num_attention_heads", heads->head_dim, error) &&
           family_check_heads(node, *heads, config->intermediate, error);
}
