#include "models/families/registry.h"

#include <string.h>

#include "core/config/json.h"
#include "core/text.h"
#include "models/families/llama_config.h"
#include "models/families/schemas.h"

#define ROW(...) {__VA_ARGS__},
static const struct {
    const char *model_type, *architecture;
    FamilyBuild *build;
    int variant;
    const char *schema;
} families[] = {FAMILY_LIST(ROW)};

bool model_from_config(Pool *pool, const Node *config, Model *model, Error *error)
{
    static const Field fields[] = {{.key = "model_type", .type = FIELD_STRING, .required = true}, {0}};
    const Node *causality = node_get(config, "is_causal");
    bool causal = true;
    const char *model_type = "";
    if (!fields_read_lenient(config, fields, &model_type, error) ||
        (causality && !field_read(causality, &(Field){.type = FIELD_BOOLEAN}, &causal, error)))
        return false;
    if (!causal)
        return FAIL_NODE(causality, error, "is false, and attention to later tokens is not supported");
    const Node *quantization = node_get(config, "quantization_config");
    const Node *method = node_get(quantization, "quant_method");
    if (quantization && !(method && method->kind == NODE_SCALAR && strcmp(method->text, "fp8") == 0))
        return FAIL_NODE(quantization, error,
                         "is not supported unless its quant_method is fp8; use the model's f32, bf16 or f16 weights");
    *model = (Model){.pool = pool, .config = json_own(pool, json_object())};
    StringList known = {0};
    for (int i = 0; i < COUNT_OF(families); i++) {
        model->architecture = families[i].architecture;
        model->schema = families[i].schema;
        if (strcmp(model_type, families[i].model_type) == 0)
            return families[i].build(model, config, families[i].variant, error);
        POOL_APPEND(pool, known.items, known.count, families[i].model_type);
    }
    return FAIL_NODE(node_get(config, "model_type"), error, "must be %s, not '%s'", string_list_format(pool, known),
                     model_type);
}
