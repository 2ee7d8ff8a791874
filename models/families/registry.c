#include "models/families/registry.h"

#include <string.h>

#include "core/config/fields.h"
#include "core/config/json.h"
#include "core/text.h"
#include "models/families/schemas/embedded.h"

typedef struct {
    const char *model_type, *architecture;
    FamilyBuild *build;
    const char *schema;
} Family;

#define FAMILY_ROW(type, class, function, text) \
    {.model_type = (type), .architecture = (class), .build = (function), .schema = (text)},
static const Family families[] = {FAMILY_LIST(FAMILY_ROW)};

/* transformers obeys these two keys in every family. */
static bool config_check_general_keys(const Node *config, Error *error)
{
    const Node *is_causal = node_get(config, "is_causal");
    bool causal = true;
    if (is_causal && !field_read(is_causal, &(Field){.type = FIELD_BOOLEAN}, &causal, error))
        return false;
    if (!causal)
        return FAIL_NODE(is_causal, error, "is false, and attention to later tokens is not supported");

    const Node *quantization = node_get(config, "quantization_config");
    const Node *method = node_get(quantization, "quant_method");
    bool is_fp8 = method && method->kind == NODE_SCALAR && strcmp(method->text, "fp8") == 0;
    if (quantization && !is_fp8)
        return FAIL_NODE(quantization, error,
                         "is not supported unless its quant_method is fp8; use the model's f32, bf16 or f16 weights");
    return true;
}

bool model_from_config(Pool *pool, const Node *config, Model *model, Error *error)
{
    static const Field type_fields[] = {{FIELD("model_type", FIELD_STRING, 0), .required = true}, {0}};
    const char *model_type = "";
    if (!fields_read_lenient(config, type_fields, &model_type, error) || !config_check_general_keys(config, error))
        return false;

    StringList known = {0};
    for (const Family *family = families; family < families + COUNT_OF(families); family++) {
        if (strcmp(model_type, family->model_type) == 0) {
            *model = (Model){
                .pool = pool,
                .architecture = family->architecture,
                .schema = family->schema,
                .config = json_own(pool, json_object()),
            };
            return family->build(model, config, error);
        }
        POOL_APPEND(pool, known.items, known.count, family->model_type);
    }
    return FAIL_NODE(node_get(config, "model_type"), error, "must be %s, not '%s'", string_list_format(pool, known),
                     model_type);
}
