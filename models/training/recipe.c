#include "models/training/recipe.h"

#include <string.h>

#include "core/json.h"
#include "core/yaml.h"

#define CONFIG_KEY "model.config"

const char *const shard_names[] = {"auto", "optimizer", "full", NULL};
static const char *const split_names[] = {"auto", "even", "balanced", NULL};
const char *const recompute_names[] = {"auto", "none", "full", NULL};

const Field parallel_fields[] = {
    {"data", FIELD_AUTO, offsetof(Parallel, ranks.data), .fallback = "auto", .least = 1, .most = 1e6},
    {"tensor", FIELD_AUTO, offsetof(Parallel, ranks.tensor), .fallback = "1", .least = 1, .most = 1e6},
    {"pipeline", FIELD_AUTO, offsetof(Parallel, ranks.pipeline), .fallback = "1", .least = 1, .most = 1e6},
    {"context", FIELD_AUTO, offsetof(Parallel, ranks.context), .fallback = "1", .least = 1, .most = 1e6},
    {"interleave", FIELD_AUTO, offsetof(Parallel, ranks.laps), .fallback = "auto", .least = 1, .most = 1e6},
    {"micro_batch", FIELD_AUTO, offsetof(Parallel, micro_batch), .fallback = "auto", .least = 1, .most = 1e9},
    {"shard", FIELD_CHOICE, offsetof(Parallel, shard), .fallback = "auto", .choices = shard_names},
    {"recompute", FIELD_CHOICE, offsetof(Parallel, recompute), .fallback = "auto", .choices = recompute_names},
    {"split", FIELD_CHOICE, offsetof(Parallel, ranks.split), .fallback = "auto", .choices = split_names},
    {0},
};

static const Field saving_fields[] = {
    {"every", FIELD_INTEGER, offsetof(Saving, every), .most = 1e15},
    {"every_minutes", FIELD_REAL, offsetof(Saving, every_minutes), .most = 1e9},
    {"keep", FIELD_INTEGER, offsetof(Saving, keep), .fallback = "3", .least = 1, .most = 1e15},
    {0},
};

static const Field evaluation_fields[] = {
    {"every", FIELD_INTEGER, offsetof(Evaluation, every), .most = 1e15},
    {"max_sequences", FIELD_INTEGER, offsetof(Evaluation, max_sequences), .least = 1, .most = 1e15},
    {0},
};

static const Field model_fields[] = {
    {"from", FIELD_TEXT, offsetof(Recipe, from)},
    {"config", FIELD_NODE, offsetof(Recipe, config)},
    {"freeze", FIELD_NODE, offsetof(Recipe, freeze)},
    {0},
};

static const Field recipe_fields[] = {
    {"output", FIELD_TEXT, offsetof(Recipe, output)},
    {"fork", FIELD_TEXT, offsetof(Recipe, fork)},
    {"seed", FIELD_INTEGER, offsetof(Recipe, seed), .fallback = "1", .most = 0x1p63},
    {"numerics", FIELD_CHOICE, offsetof(Recipe, numerics), .fallback = "auto", .choices = numerics_names},
    {"model", FIELD_NODE, offsetof(Recipe, model_node), .required = true},
    {"tokenizer", FIELD_TEXT, offsetof(Recipe, tokenizer)},
    {"data", FIELD_NODE, offsetof(Recipe, data_node), .required = true},
    {"curriculum", FIELD_NODE, offsetof(Recipe, curriculum_node), .required = true},
    {"optimizer", FIELD_NODE, offsetof(Recipe, optimizer_node)},
    {"parallel", FIELD_MAP, offsetof(Recipe, parallel), .fields = parallel_fields},
    {"hardware", FIELD_TEXT, offsetof(Recipe, hardware)},
    {"checkpoint", FIELD_MAP, offsetof(Recipe, saving), .fields = saving_fields},
    {"eval", FIELD_MAP, offsetof(Recipe, evaluation), .fields = evaluation_fields},
    {0},
};

static bool stages_check(const Curriculum *curriculum, Error *error)
{
    static const Field stage_model_fields[] = {
        {"rope_parameters", FIELD_NODE}, {"max_position_embeddings", FIELD_NODE}, {0}};
    for (const Stage *stage = curriculum->stages; stage < curriculum->stages + curriculum->count; stage++) {
        const Node *read_with_the_model = NULL;
        if (!fields_read(stage->parallel_node, parallel_fields, &(Parallel){0}, error) ||
            !fields_read(stage->model_node, stage_model_fields, (void *)&read_with_the_model, error))
            return false;
    }
    return true;
}

bool recipe_read(Pool *pool, const Node *root, Recipe *recipe, Error *error)
{
    *recipe = (Recipe){.root = root};
    if (!fields_read(root, recipe_fields, recipe, error) ||
        !fields_read(recipe->model_node, model_fields, recipe, error) ||
        !dataset_read(pool, recipe->data_node, &recipe->data, error) ||
        !curriculum_read(pool, recipe->curriculum_node, recipe->data.names, &recipe->curriculum, error) ||
        !stages_check(&recipe->curriculum, error) || !optimizer_read(recipe->optimizer_node, &recipe->optimizer, error))
        return false;
    if (!recipe->config && !recipe->from)
        return FAIL_NODE(recipe->model_node, error, "needs the key 'config' or 'from'");
    const Node *saving = node_get(root, "checkpoint");
    if (!node_get(saving, "every") && !node_get(saving, "every_minutes"))
        recipe->saving.every_minutes = 30.0;
    return !recipe->output || recipe->output[0] || FAIL_NODE(node_get(root, "output"), error, "must name a folder");
}

/* Where the model's config is a path, puts that file's content in its place. */
static bool config_inline(Pool *pool, Node *root, Error *error)
{
    const Node *config = node_get(node_get(root, "model"), "config");
    if (!config || config->kind != NODE_SCALAR)
        return true;
    const char *path = path_from_user(pool, config->folder, config->text);
    Node *content = NULL;
    if (config_load(pool, path, &content, error))
        return node_set(pool, root, CONFIG_KEY, content, error);
    node_blame(config, error);
    return false;
}

bool recipe_override(Pool *pool, Node *root, const char *override, Error *error)
{
    const char *equals = strchr(override, '=');
    if (!equals)
        return FAIL_INPUT(error, "--set %s has no value; write --set %s=VALUE", override, override);
    const char *path = pool_text(pool, override, (size_t)(equals - override));
    const char *origin = pool_format(pool, "--set %s", override);
    const char *text = equals + 1;
    if (!text[0])
        return FAIL_INPUT(error, "--set %s has no value; to remove the key, write --set %snull", override, override);
    /* A bare word is taken as it is, so that a path may hold the * or # that mean something in YAML. */
    bool is_yaml = strchr("[{\"'", text[0]) || strcmp(text, "null") == 0 || strcmp(text, "~") == 0;
    Node *value = node_create(pool, NODE_SCALAR, &(Node){.origin = origin, .folder = ""});
    value->text = text;
    if ((is_yaml && !yaml_parse_argument(pool, text, origin, &value, error)) ||
        (strncmp(path, CONFIG_KEY ".", strlen(CONFIG_KEY ".")) == 0 && !config_inline(pool, root, error)))
        return false;
    if (node_set(pool, root, path, value, error))
        return true;
    error_prefix(error, "%s: ", origin);
    return false;
}

static const char *output_default(Pool *pool, const char *recipe_path)
{
    const char *slash = strrchr(recipe_path, '/');
    const char *name = slash ? slash + 1 : recipe_path;
    const char *dot = strrchr(name, '.');
    return pool_format(pool, "runs/%.*s", (int)(dot && dot != name ? (size_t)(dot - name) : strlen(name)), name);
}

bool recipe_load(Pool *pool, const char *path, Names overrides, Recipe *recipe, Error *error)
{
    Node *root = NULL;
    if (!yaml_read(pool, path, &root, error))
        return false;
    if (root->kind != NODE_MAP)
        return FAIL_INPUT(error, "%s is %s; a recipe has the keys model, data and curriculum", path,
                          root->kind == NODE_NULL ? "empty" : "not a recipe");
    for (int i = 0; i < overrides.count; i++)
        if (!recipe_override(pool, root, overrides.items[i], error))
            return false;
    if (!config_inline(pool, root, error) || !recipe_read(pool, root, recipe, error))
        return false;
    recipe->output = recipe->output ? path_from_user(pool, "", recipe->output) : output_default(pool, path);
    if (recipe->fork)
        recipe->fork = path_from_user(pool, node_get(root, "fork")->folder, recipe->fork);
    return true;
}

static json_t *stages_write(const Recipe *recipe)
{
    json_t *stages = curriculum_write(&recipe->curriculum, recipe->data.names);
    for (int i = 0; i < recipe->curriculum.count; i++) {
        const Stage *stage = &recipe->curriculum.stages[i];
        json_t *written = json_array_get(stages, (size_t)i);
        if (stage->parallel_node)
            json_object_set_new(written, "parallel", json_from_node(stage->parallel_node));
        if (stage->model_node)
            json_object_set_new(written, "model", json_from_node(stage->model_node));
    }
    return stages;
}

json_t *recipe_write(const Recipe *recipe, json_t *config, const json_t *forked_from)
{
    Recipe resolved = *recipe;
    resolved.fork = json_string_value(json_object_get(forked_from, "checkpoint"));
    json_t *plain = fields_write(recipe_fields, &resolved);
    json_t *model = fields_write(model_fields, recipe);
    json_object_set(model, "config", config);
    if (recipe->freeze)
        json_object_set_new(model, "freeze", json_from_node(recipe->freeze));
    json_t *nested = json_pack("{s:o,s:o,s:o,s:o}", "model", model, "data", dataset_write(&recipe->data), "curriculum",
                               stages_write(recipe), "optimizer", optimizer_write(&recipe->optimizer));
    json_t *ordered = json_object();
    for (const Field *field = recipe_fields; field->key; field++)
        json_object_set(ordered, field->key, json_object_get(field->type == FIELD_NODE ? nested : plain, field->key));
    json_decref(plain);
    json_decref(nested);
    return ordered;
}

void recipe_locate(const Recipe *recipe, const char *key, Error *error)
{
    const Node *nearest = node_nearest(recipe->root, key);
    node_locate(nearest == recipe->root ? &(Node){.origin = nearest->origin} : nearest, error);
}

Parallel recipe_parallel(const Recipe *recipe, const Stage *stage)
{
    Parallel parallel = recipe->parallel;
    Error checked_on_reading;
    for (const Field *field = parallel_fields; field->key; field++) {
        const Node *given = node_get(stage->parallel_node, field->key);
        ASSERT(!given || field_read(given, field, &parallel, &checked_on_reading));
    }
    return parallel;
}

void recipe_locate_parallel(const Recipe *recipe, const Stage *stage, const char *key, Error *error)
{
    const Node *own = key ? node_get(stage->parallel_node, key) : stage->parallel_node;
    const Node *common = key ? node_get(node_get(recipe->root, "parallel"), key) : NULL;
    if (own || common)
        node_locate(own ? own : common, error);
    else
        recipe_locate(recipe, "parallel", error);
}
