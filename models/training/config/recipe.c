/* The tables of a recipe's keys, and the reading, overriding and writing that they drive. */
#include "models/training/config/recipe.h"

#include <string.h>

#include "core/config/json.h"
#include "core/config/yaml.h"
#include "data/tokenizers/special_tokens.h"
#include "models/training/config/eval_prompts.h"

#define CONFIG_KEY "model.config"
#define DEFAULT_CHECKPOINT_MINUTES 30.0

const char *const shard_names[] = {"auto", "optimizer", "full", NULL};
static const char *const split_names[] = {"auto", "even", "balanced", NULL};
const char *const activation_checkpoint_names[] = {"auto", "none", "selective", "full", NULL};

const Field parallel_fields[] = {
    {FIELD("data", FIELD_AUTO, offsetof(ParallelConfig, mesh.data)), .default_value = "auto", .min = 1, .max = 1e6},
    {FIELD("tensor", FIELD_AUTO, offsetof(ParallelConfig, mesh.tensor)), .default_value = "1", .min = 1, .max = 1e6},
    {FIELD("pipeline", FIELD_AUTO, offsetof(ParallelConfig, mesh.pipeline)), .default_value = "1", .min = 1,
     .max = 1e6},
    {FIELD("context", FIELD_AUTO, offsetof(ParallelConfig, mesh.context)), .default_value = "1", .min = 1, .max = 1e6},
    {FIELD("replicate", FIELD_AUTO, offsetof(ParallelConfig, mesh.replicate)), .default_value = "1", .min = 1,
     .max = 1e6},
    {FIELD("expert", FIELD_AUTO, offsetof(ParallelConfig, mesh.expert)), .default_value = "1", .min = 1, .max = 1e6},
    {FIELD("sequence", FIELD_TOGGLE, offsetof(ParallelConfig, mesh.sequence)), .default_value = "auto"},
    {FIELD("interleave", FIELD_AUTO, offsetof(ParallelConfig, mesh.virtual_stages)), .default_value = "auto", .min = 1,
     .max = 1e6},
    {FIELD("micro_batch", FIELD_AUTO, offsetof(ParallelConfig, micro_batch_size)), .default_value = "auto", .min = 1,
     .max = 1e9},
    {FIELD("shard", FIELD_CHOICE, offsetof(ParallelConfig, shard)), .default_value = "auto", .choices = shard_names},
    {FIELD("recompute", FIELD_CHOICE, offsetof(ParallelConfig, activation_checkpointing)), .default_value = "auto",
     .choices = activation_checkpoint_names},
    {FIELD("split", FIELD_CHOICE, offsetof(ParallelConfig, mesh.split)), .default_value = "auto",
     .choices = split_names},
    {0},
};

static const Field checkpoint_fields[] = {
    {FIELD("every", FIELD_INTEGER, offsetof(CheckpointConfig, every)), .max = 1e15},
    {FIELD("every_minutes", FIELD_REAL, offsetof(CheckpointConfig, every_minutes)), .max = 1e9},
    {FIELD("keep", FIELD_INTEGER, offsetof(CheckpointConfig, keep)), .default_value = "3", .min = 1, .max = 1e15},
    {0},
};

static const Field validation_fields[] = {
    {FIELD("every", FIELD_INTEGER, offsetof(ValidationConfig, every)), .max = 1e15},
    {FIELD("max_sequences", FIELD_INTEGER, offsetof(ValidationConfig, max_sequences)), .min = 1, .max = 1e15},
    {FIELD("patience", FIELD_INTEGER, offsetof(ValidationConfig, patience)), .min = 1, .max = 1e15},
    {FIELD("prompts", FIELD_NODE, offsetof(ValidationConfig, prompts))},
    {FIELD("max_tokens", FIELD_INTEGER, offsetof(ValidationConfig, max_tokens)), .min = 1, .max = MAX_REPLY_TOKENS},
    {0},
};

static const Field model_fields[] = {
    {FIELD("from", FIELD_STRING, offsetof(Recipe, from))},
    {FIELD("base", FIELD_STRING, offsetof(Recipe, base))},
    {FIELD("config", FIELD_NODE, offsetof(Recipe, config))},
    {FIELD("freeze", FIELD_NODE, offsetof(Recipe, freeze))},
    {FIELD("add_tokens", FIELD_NODE, offsetof(Recipe, add_tokens_node))},
    {FIELD("lora", FIELD_NODE, offsetof(Recipe, lora_node))},
    {0},
};

static const Field recipe_fields[] = {
    {FIELD("output", FIELD_STRING, offsetof(Recipe, output))},
    {FIELD("fork", FIELD_STRING, offsetof(Recipe, fork))},
    {FIELD("seed", FIELD_INTEGER, offsetof(Recipe, seed)), .default_value = "1", .max = 0x1p63},
    {FIELD("numerics", FIELD_CHOICE, offsetof(Recipe, numerics)), .default_value = "auto", .choices = numerics_names},
    {FIELD("model", FIELD_NODE, offsetof(Recipe, model_node)), .required = true},
    {FIELD("tokenizer", FIELD_STRING, offsetof(Recipe, tokenizer))},
    {FIELD("data", FIELD_NODE, offsetof(Recipe, data_node)), .required = true},
    {FIELD("curriculum", FIELD_NODE, offsetof(Recipe, curriculum_node)), .required = true},
    {FIELD("optimizer", FIELD_NODE, offsetof(Recipe, optimizer_node))},
    {FIELD("parallel", FIELD_MAP, offsetof(Recipe, parallel)), .fields = parallel_fields},
    {FIELD("hardware", FIELD_STRING, offsetof(Recipe, hardware))},
    {FIELD("checkpoint", FIELD_MAP, offsetof(Recipe, checkpoint)), .fields = checkpoint_fields},
    {FIELD("eval", FIELD_MAP, offsetof(Recipe, validation)), .fields = validation_fields},
    {0},
};

/* Only the keys are checked here. recipe_parallel and stage_model_build read the values. */
static bool stage_overrides_check(const Curriculum *curriculum, Error *error)
{
    static const Field stage_model_fields[] = {
        {"rope_parameters", FIELD_NODE}, {"max_position_embeddings", FIELD_NODE}, {0}};
    for (const CurriculumStage *stage = curriculum->stages; stage < curriculum->stages + curriculum->count; stage++) {
        const Node *ignored = NULL;
        if (!fields_read(stage->parallel_node, parallel_fields, &(ParallelConfig){0}, error) ||
            !fields_read(stage->model_node, stage_model_fields, (void *)&ignored, error))
            return false;
    }
    return true;
}

static bool lora_read(Pool *pool, Recipe *recipe, Error *error)
{
    if (!recipe->lora_node)
        return true;
    if (recipe->freeze)
        return FAIL_NODE(recipe->freeze, error,
                         "cannot be used with `lora`, which freezes all but the adapter; choose its `targets` instead");
    LoraConfig *lora = POOL_NEW(pool, LoraConfig, 1);
    recipe->lora = lora;
    return lora_config_read(recipe->lora_node, lora, error);
}

bool recipe_read(Pool *pool, const Node *root, Recipe *recipe, Error *error)
{
    *recipe = (Recipe){.root = root};
    if (!fields_read(root, recipe_fields, recipe, error) ||
        !fields_read(recipe->model_node, model_fields, recipe, error) || !lora_read(pool, recipe, error) ||
        !special_tokens_read_list(pool, recipe->add_tokens_node, &recipe->add_tokens, error) ||
        !dataset_read(pool, recipe->data_node, &recipe->data, error) ||
        !curriculum_read(pool, recipe->curriculum_node, recipe->data.names, &recipe->curriculum, error) ||
        !stage_overrides_check(&recipe->curriculum, error) || !eval_prompts_check(recipe->validation.prompts, error) ||
        !optimizer_read(recipe->optimizer_node, &recipe->optimizer, error))
        return false;
    if (!recipe->config && !recipe->from)
        return FAIL_NODE(recipe->model_node, error, "needs the key 'config' or 'from'");
    if (recipe->base && !recipe->from)
        return FAIL_NODE(node_get(recipe->model_node, "base"), error, "needs an adapter as `from`");
    const Node *checkpoint_node = node_get(root, "checkpoint");
    if (!node_get(checkpoint_node, "every") && !node_get(checkpoint_node, "every_minutes"))
        recipe->checkpoint.every_minutes = DEFAULT_CHECKPOINT_MINUTES;
    return !recipe->output || recipe->output[0] || FAIL_NODE(node_get(root, "output"), error, "must name a folder");
}

/* If `model.config` is a path, this puts that file's content in its place. */
static bool config_inline(Pool *pool, Node *root, Error *error)
{
    const Node *config = node_get(node_get(root, "model"), "config");
    if (!config || config->kind != NODE_SCALAR)
        return true;
    const char *path = path_expand_user(pool, config->folder, config->text);
    Node *content = NULL;
    if (hf_config_load(pool, path, &content, error))
        return node_set(pool, root, CONFIG_KEY, content, error);
    node_prefix_path(config, error);
    return false;
}

bool recipe_override(Pool *pool, Node *root, const char *override, Error *error)
{
    const char *equals = strchr(override, '=');
    if (!equals)
        return FAIL_INPUT(error, "--set %s has no value; write --set %s=VALUE", override, override);
    const char *path = pool_strndup(pool, override, (size_t)(equals - override));
    const char *origin = pool_format(pool, "--set %s", override);
    const char *text = equals + 1;
    if (!text[0])
        return FAIL_INPUT(error, "--set %s has no value; to remove the key, write --set %snull", override, override);
    /* A bare word is taken as it is, so that a path may hold the * or # that mean something in YAML. */
    bool is_yaml = strchr("[{\"'", text[0]) || strcmp(text, "null") == 0 || strcmp(text, "~") == 0;
    Node *value = node_create(pool, NODE_SCALAR, &(Node){.origin = origin, .folder = ""});
    value->text = text;
    if (is_yaml && !yaml_parse_argument(pool, text, origin, &value, error))
        return false;
    bool is_inside_config = strncmp(path, CONFIG_KEY ".", strlen(CONFIG_KEY ".")) == 0;
    if (is_inside_config && !config_inline(pool, root, error))
        return false;
    if (node_set(pool, root, path, value, error))
        return true;
    error_prefix(error, "%s: ", origin);
    return false;
}

/* Returns runs/NAME for a recipe at any/folder/NAME.yaml. */
static const char *output_default(Pool *pool, const char *recipe_path)
{
    const char *slash = strrchr(recipe_path, '/');
    const char *name = slash ? slash + 1 : recipe_path;
    const char *dot = strrchr(name, '.');
    size_t stem_length = dot && dot != name ? (size_t)(dot - name) : strlen(name);
    return pool_format(pool, "runs/%.*s", (int)stem_length, name);
}

bool recipe_load(Pool *pool, const char *path, StringList overrides, Recipe *recipe, Error *error)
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
    recipe->output = recipe->output ? path_expand_user(pool, "", recipe->output) : output_default(pool, path);
    if (recipe->fork)
        recipe->fork = path_expand_user(pool, node_get(root, "fork")->folder, recipe->fork);
    return true;
}

static json_t *stages_write(const Recipe *recipe)
{
    json_t *stages = curriculum_write(&recipe->curriculum, recipe->data.names);
    for (int i = 0; i < recipe->curriculum.count; i++) {
        const CurriculumStage *stage = &recipe->curriculum.stages[i];
        json_t *written = json_array_get(stages, (size_t)i);
        if (stage->parallel_node)
            json_object_set_new(written, "parallel", json_from_node(stage->parallel_node));
        if (stage->model_node)
            json_object_set_new(written, "model", json_from_node(stage->model_node));
    }
    return stages;
}

static json_t *add_tokens_write(const Recipe *recipe)
{
    json_t *tokens = json_array();
    for (int i = 0; i < recipe->add_tokens.count; i++)
        json_array_append_new(tokens, json_string(recipe->add_tokens.items[i]));
    return tokens;
}

json_t *recipe_write(const Recipe *recipe, json_t *config, const json_t *forked_from)
{
    Recipe resolved = *recipe;
    resolved.fork = json_string_value(json_object_get(forked_from, "checkpoint"));
    json_t *plain = fields_to_json(recipe_fields, &resolved);
    json_t *model = fields_to_json(model_fields, recipe);
    json_object_set(model, "config", config);
    if (recipe->freeze)
        json_object_set_new(model, "freeze", json_from_node(recipe->freeze));
    if (recipe->add_tokens.count)
        json_object_set_new(model, "add_tokens", add_tokens_write(recipe));
    if (recipe->lora)
        json_object_set_new(model, "lora", lora_config_write(recipe->lora));
    if (recipe->validation.prompts)
        json_object_set_new(json_object_get(plain, "eval"), "prompts", eval_prompts_write(recipe->validation.prompts));
    json_t *nested = json_pack("{s:o,s:o,s:o,s:o}", "model", model, "data", dataset_write(&recipe->data), "curriculum",
                               stages_write(recipe), "optimizer", optimizer_write(&recipe->optimizer));
    /* The keys come in the table's order, whichever of the two objects has them. */
    json_t *ordered = json_object();
    for (const Field *field = recipe_fields; field->key; field++)
        json_object_set(ordered, field->key, json_object_get(field->type == FIELD_NODE ? nested : plain, field->key));
    json_decref(plain);
    json_decref(nested);
    return ordered;
}

void recipe_locate_error(const Recipe *recipe, const char *key, Error *error)
{
    const Node *nearest = node_find_nearest(recipe->root, key);
    node_prefix_location(nearest == recipe->root ? &(Node){.origin = nearest->origin} : nearest, error);
}

ParallelConfig recipe_parallel(const Recipe *recipe, const CurriculumStage *stage)
{
    ParallelConfig parallel = recipe->parallel;
    Error ignored;
    for (const Field *field = parallel_fields; field->key; field++) {
        const Node *given = node_get(stage->parallel_node, field->key);
        /* recipe_read has already checked it. */
        ASSERT(!given || field_read(given, field, &parallel, &ignored));
    }
    return parallel;
}

void recipe_locate_parallel_error(const Recipe *recipe, const CurriculumStage *stage, const char *key, Error *error)
{
    const Node *own = key ? node_get(stage->parallel_node, key) : stage->parallel_node;
    const Node *common = key ? node_get(node_get(recipe->root, "parallel"), key) : NULL;
    if (own || common)
        node_prefix_location(own ? own : common, error);
    else
        recipe_locate_error(recipe, "parallel", error);
}
