/* Reads the keys of PEFT's LoraConfig, from its first release to 0.22. */
#include "models/weights/sources/peft_config.h"

#include <string.h>

#include "core/config/json.h"
#include "core/text.h"

/* The keys of lora_fields that PEFT names or defaults otherwise. */
static const struct {
    const char *ours, *theirs, *default_value;
} spellings[] = {
    {"rank", "r", "8"},
    {"alpha", "lora_alpha", "8"},
    {"dropout", "lora_dropout"},
    {"targets", "target_modules"},
};

typedef struct {
    const char *key;
    const char *accepted; /* its values that MINX can obey, between commas; NULL for any value */
    const char *refusal;  /* what any other value asks for */
} PeftKey;

/* A key that is neither here nor in lora_fields must be null, false or empty, which is how PEFT turns a feature off. */
static const PeftKey other_keys[] = {
    {"peft_type", ",LORA,", "another method than LoRA"},
    {"task_type", ",CAUSAL_LM,SEQ_2_SEQ_LM,", "another head than a language model's"},
    {"bias", ",none,", "trained biases"},
    {"init_lora_weights", ",true,false,gaussian,eva,orthogonal,nora,",
     "an initialization that changes the base, or how the adapter trains"},
    {"use_dora", ",false,", "DoRA"},
    {"lora_bias", ",false,", "a bias in B"},
    {"base_model_name_or_path"},
    {"revision"},

    /* These describe the program that saved the adapter. */
    {"auto_mapping"},
    {"inference_mode"},
    {"peft_version"},
    {"runtime_config"},
    {"merge_weights"},
    /* PEFT corrects the first from the module's class. The tensors' names are checked against the second's effect. */
    {"fan_in_fan_out"},
    {"layers_pattern"},
    /* These count only if another key turns their feature on, or only before the first step. */
    {"megatron_core"},
    {"qalora_group_size"},
    {"loftq_config"},
    {"eva_config"},
    {"corda_config"},
    {"astra_config"},
    {"lora_ga_config"},
};

const char *peft_config_key(const char *lora_key)
{
    for (int i = 0; i < COUNT_OF(spellings); i++)
        if (strcmp(lora_key, spellings[i].ours) == 0)
            return spellings[i].theirs;
    return lora_key;
}

/* Returns lora_fields in PEFT's spelling. */
static const Field *peft_fields(Pool *pool)
{
    int count = fields_keys(pool, lora_fields).count;
    Field *fields = POOL_NEW(pool, Field, count + 1);
    for (Field *field = fields; field < fields + count; field++) {
        *field = lora_fields[field - fields];
        for (int i = 0; i < COUNT_OF(spellings); i++)
            if (strcmp(field->key, spellings[i].ours) == 0 && spellings[i].default_value)
                field->default_value = spellings[i].default_value;
        field->key = peft_config_key(field->key);
    }
    return fields;
}

static bool node_is_off(const Node *node)
{
    return node->kind == NODE_SCALAR ? !node->quoted && strcmp(node->text, "false") == 0 : !node->count;
}

static bool other_key_check(Pool *pool, const Node *node, Error *error)
{
    const PeftKey *known = other_keys;
    while (known < other_keys + COUNT_OF(other_keys) && strcmp(known->key, node->key) != 0)
        known++;
    bool is_known = known < other_keys + COUNT_OF(other_keys);
    if (node->kind == NODE_NULL || (is_known ? !known->accepted : node_is_off(node)))
        return true;
    const char *remedy = "merge the adapter into its base with PEFT's merge_and_unload";
    if (!is_known)
        return FAIL_NODE(node, error, "is set, and MINX does not support it; %s", remedy);
    if (node->kind != NODE_SCALAR || strchr(node->text, ','))
        return FAIL_NODE(node, error, "must be one word");
    return strstr(known->accepted, pool_format(pool, ",%s,", node->text)) ||
           FAIL_NODE(node, error, "is %s, and MINX does not support %s; %s", node->text, known->refusal, remedy);
}

static bool base_read(const Node *root, const char *key, const char **text, Error *error)
{
    const Node *node = node_get(root, key);
    if (!node || (node->kind == NODE_SCALAR && !node->text[0]))
        return true;
    return field_read(node, &(Field){.type = FIELD_STRING}, (void *)text, error);
}

bool peft_config_read(Pool *pool, const Node *root, PeftConfig *config, Error *error)
{
    *config = (PeftConfig){.lora = {.node = root, .ignores_unmatched = true}};
    if (!node_get(root, "peft_type"))
        return FAIL_NODE(root, error, "needs the key 'peft_type', which PEFT always writes");
    /* Another method's keys would only hide the cause. */
    if (!other_key_check(pool, node_get(root, "peft_type"), error))
        return false;

    const Field *fields = peft_fields(pool);
    StringList obeyed_keys = fields_keys(pool, fields);
    Node *obeyed = node_create(pool, NODE_MAP, root);
    for (int i = 0; i < root->count; i++) {
        if (string_list_contains(obeyed_keys, root->children[i]->key))
            POOL_APPEND(pool, obeyed->children, obeyed->count, root->children[i]);
        else if (!other_key_check(pool, root->children[i], error))
            return false;
    }
    if (!fields_read(obeyed, fields, &config->lora, error))
        return false;
    /* A recipe's default is all-linear. PEFT saves the modules that its own default chose. */
    if (!config->lora.targets)
        config->lora.targets = node_create(pool, NODE_LIST, root);
    return base_read(root, "base_model_name_or_path", &config->base, error) &&
           base_read(root, "revision", &config->base_revision, error);
}
