/* The keys of each objective. */
#include "optim/objective.h"

#include "core/config/json.h"

const char *const objective_names[] = {"sft", "dpo", "grpo", NULL};
static const char *const match_names[] = {"contains", "exact", "regex", NULL};

#define NAME_FIELD                                                                                           \
    {                                                                                                        \
        FIELD("name", FIELD_CHOICE, offsetof(Objective, kind)), .required = true, .choices = objective_names \
    }

static const Field sft_fields[] = {NAME_FIELD, {0}};

static const Field dpo_fields[] = {
    NAME_FIELD,
    {FIELD("beta", FIELD_REAL, offsetof(Objective, beta)), .default_value = "0.1", .min = 1e-9, .max = 1e3},
    {0},
};

static const Field grpo_fields[] = {
    NAME_FIELD,
    {FIELD("group_size", FIELD_INTEGER, offsetof(Objective, group_size)), .default_value = "8", .min = 2, .max = 4096},
    {FIELD("max_tokens", FIELD_INTEGER, offsetof(Objective, max_tokens)), .default_value = "256", .min = 1,
     .max = 0x1p24},
    {FIELD("temperature", FIELD_REAL, offsetof(Objective, temperature)), .default_value = "1", .min = 0.01, .max = 100},
    {FIELD("beta", FIELD_REAL, offsetof(Objective, beta)), .default_value = "0", .max = 1e3},
    {FIELD("reward", FIELD_NODE, offsetof(Objective, reward_node)), .required = true},
    {0},
};

static const Field *const objective_fields[OBJECTIVE_KIND_COUNT] = {sft_fields, dpo_fields, grpo_fields};

static const Field reward_fields[] = {
    {FIELD("match", FIELD_CHOICE, offsetof(RewardConfig, match)), .choices = match_names},
    {FIELD("command", FIELD_NODE, offsetof(RewardConfig, command))},
    {FIELD("directory", FIELD_NODE, offsetof(RewardConfig, directory))},
    {FIELD("timeout", FIELD_REAL, offsetof(RewardConfig, timeout)), .default_value = "600", .min = 0.1, .max = 1e7},
    {0},
};

static bool is_list_of_words(const Node *node)
{
    bool is_list = node->kind == NODE_LIST && node->count > 0;
    for (int i = 0; is_list && i < node->count; i++)
        is_list = node->children[i]->kind == NODE_SCALAR;
    return is_list;
}

static bool reward_read(const Node *node, RewardConfig *reward, Error *error)
{
    if (!fields_read(node, reward_fields, reward, error))
        return false;
    if (!node_get(node, "match") == !reward->command)
        return FAIL_NODE(node, error, "needs exactly one of match and command");
    if (!reward->command && (reward->directory || node_get(node, "timeout")))
        return FAIL_NODE(node, error, "has a directory or a timeout, which are only for a command");
    if (reward->directory && reward->directory->kind != NODE_SCALAR)
        return FAIL_NODE(reward->directory, error, "must be a folder's path");
    return !reward->command || is_list_of_words(reward->command) ||
           FAIL_NODE(reward->command, error, "must be a list of a program and its arguments, such as [./score.py]");
}

bool objective_read(const Node *node, Objective *objective, Error *error)
{
    *objective = (Objective){0};
    if (!node)
        return true;
    const Node *name = node->kind == NODE_MAP ? node_get(node, "name") : node;
    if (!name)
        return FAIL_NODE(node, error, "needs the key 'name', which is sft, dpo or grpo");
    if (!field_read(name, &sft_fields[0], objective, error) ||
        !fields_read(name == node ? NULL : node, objective_fields[objective->kind], objective, error))
        return false;
    if (objective->kind != OBJECTIVE_GRPO)
        return true;
    if (!objective->reward_node)
        return FAIL_NODE(node, error, "needs a reward, as in {name: grpo, reward: {match: contains}}");
    return reward_read(objective->reward_node, &objective->reward, error);
}

const char *reward_directory(Pool *pool, const RewardConfig *reward)
{
    const Node *given = reward->directory;
    const char *path = given ? path_expand_user(pool, given->folder, given->text) : reward->command->folder;
    return path_resolve(pool, path_absolute(pool, path));
}

static json_t *reward_write(const RewardConfig *reward)
{
    if (!reward->command)
        return json_pack("{s:s}", "match", match_names[reward->match]);
    json_t *words = json_array();
    for (int i = 0; i < reward->command->count; i++)
        json_array_append_new(words, json_string_lossy(reward->command->children[i]->text));
    Pool pool = {0};
    json_t *directory = json_string_lossy(reward_directory(&pool, reward));
    pool_free(&pool);
    return json_pack("{s:o,s:o,s:f}", "command", words, "directory", directory, "timeout", reward->timeout);
}

json_t *objective_write(const Objective *objective)
{
    if (objective->kind == OBJECTIVE_SFT)
        return NULL;
    json_t *object = fields_to_json(objective_fields[objective->kind], objective);
    if (objective->kind == OBJECTIVE_GRPO)
        json_object_set_new(object, "reward", reward_write(&objective->reward));
    return object;
}

const char *objective_differing_key(const Objective *a, const Objective *b)
{
    const char *key = fields_first_difference(objective_fields[a->kind], a, b);
    bool same_reward = !a->reward.command == !b->reward.command && a->reward.match == b->reward.match;
    return key || same_reward ? key : "reward";
}

void objective_json_drop_command(json_t *objective)
{
    if (json_object_get(json_object_get(objective, "reward"), "command"))
        json_object_set_new(objective, "reward", json_string("command"));
}

int64_t objective_sequences_per_record(const Objective *objective)
{
    if (objective->kind == OBJECTIVE_GRPO)
        return objective->group_size;
    return objective->kind == OBJECTIVE_DPO ? 2 : 1;
}
