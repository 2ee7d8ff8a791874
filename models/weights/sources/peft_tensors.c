/* Maps between PEFT's tensors and ours. An A or a B is small, so it is read whole and rearranged on the host. A module
 * that is saved in full has transformers' names and layout, and goes through the Hugging Face loader. */
#include "models/weights/sources/peft_tensors.h"

#include <string.h>

#include "core/config/json.h"
#include "models/weights/hub/hub.h"
#include "models/weights/sources/adapter.h"
#include "models/weights/sources/hf_loader.h"

/* PEFT wraps a module once for each of its parameters that it adapts, so the first of two lies one level deeper. */
static const char *wrapper_name(Pool *pool, const Model *model, const LoraModule *module)
{
    if (!model->parameters[module->weight.index].experts)
        return module->name;
    size_t length = (size_t)(strrchr(module->name, '.') - module->name);
    LoraModules all = model->lora->modules;
    bool is_inner = module + 1 < all.items + all.count && strncmp(module[1].name, module->name, length + 1) == 0;
    return pool_format(pool, "%.*s%s", (int)length, module->name, is_inner ? ".base_layer" : "");
}

PeftTensors peft_tensors_list(Pool *pool, const Model *model)
{
    PeftTensors list = {0};
    LoraModules all = model->lora->modules;
    for (const LoraModule *module = all.items; module < all.items + all.count; module++) {
        const char *wrapper = wrapper_name(pool, model, module);
        const ParameterSpec *a = &model->parameters[module->a.index];
        const ParameterSpec *b = &model->parameters[module->b.index];
        PeftTensor tensors[] = {
            {.name = pool_format(pool, "%s.lora_A.weight", wrapper),
             .module = module,
             .parts = {a->parts[module->a_part]},
             .rows = a->parts[module->a_part].rows,
             .columns = a->columns,
             .interleaved = 1},
            {.name = pool_format(pool, "%s.lora_B.weight", wrapper),
             .module = module,
             .rows = parameter_element_count(b) / b->columns,
             .columns = b->columns,
             .is_b = true,
             .interleaved = max_i64(1, b->experts)},
        };
        memcpy(tensors[1].parts, b->parts, sizeof b->parts);
        for (int i = 0; i < COUNT_OF(tensors); i++)
            POOL_APPEND(pool, list.items, list.count, tensors[i]);
    }
    for (int i = 0; i < model->lora->tokens.count; i++) {
        const TrainableTokens *tokens = &model->lora->tokens.items[i];
        const ParameterSpec *spec = &model->parameters[tokens->rows.index];
        PeftTensor rows = {.name = trainable_tokens_name(pool, tokens->module),
                           .parts = {spec->parts[0]},
                           .rows = spec->parts[0].rows,
                           .columns = spec->columns,
                           .interleaved = 1};
        POOL_APPEND(pool, list.items, list.count, rows);
    }
    return list;
}

StoredTensor peft_tensor_stored_shape(const PeftTensor *tensor)
{
    int64_t experts = tensor->interleaved;
    return (StoredTensor){
        .name = tensor->name, .dimensions = 2, .shape = {tensor->rows / experts, tensor->columns * experts}};
}

/* Older releases, and a plain state_dict, keep the adapter's name and the wrapper of a saved module. */
static const char *name_modernize(Pool *pool, const char *name)
{
    static const char *const dropped_words[] = {".default.", ".modules_to_save.", ".token_adapter.base_layer."};
    if (strncmp(name, PEFT_PREFIX, strlen(PEFT_PREFIX)) == 0)
        name += strlen(PEFT_PREFIX);
    for (int i = 0; i < COUNT_OF(dropped_words); i++) {
        const char *word = strstr(name, dropped_words[i]);
        if (word)
            name = pool_format(pool, "%.*s.%s", (int)(word - name), name, word + strlen(dropped_words[i]));
    }
    return name;
}

bool peft_file_open(Pool *pool, const char *path, TensorFile *file, Error *error)
{
    const char *found = path_is_folder(path) ? NULL : path;
    for (const char *const *name = adapter_weight_file_names; !found && *name; name++)
        found = path_is_absent(path_join(pool, path, *name)) ? NULL : path_join(pool, path, *name);
    if (!found)
        return FAIL_INPUT(error, "%s has an " ADAPTER_CONFIG_FILE " but no %s or %s", path,
                          adapter_weight_file_names[0], adapter_weight_file_names[1]);
    if (!tensor_file_open(pool, found, file, error))
        return false;
    /* A saved module may also be there under its wrapper's name, and with the base's copy, which PEFT never uses. */
    TensorFile listed = *file;
    *file = (TensorFile){listed.path};
    for (const StoredTensor *stored = listed.tensors; stored < listed.tensors + listed.count; stored++) {
        StoredTensor tensor = *stored;
        tensor.name = name_modernize(pool, stored->name);
        const StoredTensor *plain = tensor_file_find(&listed, pool_format(pool, PEFT_PREFIX "%s", tensor.name));
        bool is_copy = plain && strstr(stored->name, ".modules_to_save.");
        if (!is_copy && !strstr(stored->name, ".original_module."))
            POOL_APPEND(pool, file->tensors, file->count, tensor);
    }
    if (!file->count)
        return FAIL_INPUT(error, "%s holds no adapter", file->path);
    tensor_file_sort(file);
    return true;
}

/* A stored matrix, and where it lies in our layout of a PeftTensor. */
typedef struct {
    const StoredTensor *stored;
    int64_t first_row, first_column;
    int64_t interleaved;
} Block;

typedef struct {
    Block *items;
    int count;
} Blocks;

struct PeftReader {
    PeftTensors tensors;
    Blocks *blocks;  /* [tensor]; what they leave uncovered is zero */
    json_t *by_part; /* the index of the tensor that holds each of our parts */

    Schema schema;
    const StoredTensor **saved; /* [schema's tensor]; NULL for those of the base */

    /* The tensor that was read last, since loaders ask for one expert at a time. */
    Pool cache;
    const PeftTensor *cached;
    float *values;
};

typedef struct {
    Pool *pool;
    const Model *model;
    const TensorFile *file;
    bool *claimed; /* [file's tensor] */
    PeftReader *reader;
    Error *error;
} Matching;

static bool block_add(Matching *matching, Blocks *blocks, StoredTensor wanted, Block block)
{
    const TensorFile *file = matching->file;
    block.stored = tensor_file_find(file, wanted.name);
    if (!block.stored)
        return FAIL_INPUT(matching->error, TENSOR_MISSING, file->path, wanted.name);
    matching->claimed[block.stored - file->tensors] = true;
    POOL_APPEND(matching->pool, blocks->items, blocks->count, block);
    return hf_loader_check_shape(matching->pool, wanted, block.stored, matching->error);
}

static const char *piece_name(Pool *pool, const HfTensor *piece, const PeftTensor *tensor)
{
    return pool_format(pool, "%s.lora_%c.weight", weight_module_name(pool, piece->name), tensor->is_b ? 'B' : 'A');
}

/* With transformers 4 each piece, such as one expert's w1, was a module with an A and a B of its own. The pieces of one
 * matrix divide its rank: their As lie one below another, and their Bs on the diagonal. */
static bool pieces_match(Matching *matching, const PeftTensor *tensor, const HfTensor *pieces, Blocks *blocks)
{
    int64_t per_matrix = pieces->piece_count / max_i64(1, pieces->experts);
    int64_t rank = tensor->module->rank / per_matrix;
    if (rank * per_matrix != tensor->module->rank)
        return FAIL_INPUT(matching->error, TENSOR_MISSING, matching->file->path, tensor->name);
    int64_t rows = tensor->rows / pieces->piece_count;
    for (int i = 0; i < pieces->piece_count; i++) {
        StoredTensor wanted = {.name = piece_name(matching->pool, &pieces[i], tensor),
                               .dimensions = 2,
                               .shape = {rows, tensor->is_b ? rank : tensor->columns}};
        Block block = {
            .first_row = i * rows, .first_column = tensor->is_b ? i % per_matrix * rank : 0, .interleaved = 1};
        if (!block_add(matching, blocks, wanted, block))
            return false;
    }
    return true;
}

static bool tensor_match(Matching *matching, int index)
{
    PeftReader *reader = matching->reader;
    const PeftTensor *tensor = &reader->tensors.items[index];
    const LoraModule *module = tensor->module;
    for (int i = 0; i < parameter_part_count(tensor->parts); i++)
        json_object_set_new(reader->by_part, tensor->parts[i].name, json_integer(index));
    if (!module)
        return block_add(matching, &reader->blocks[index], peft_tensor_stored_shape(tensor), (Block){.interleaved = 1});
    const char *part = matching->model->parameters[module->weight.index].parts[module->parts.first].name;
    const HfTensor *weight = &reader->schema.tensors[schema_tensors_of_part(&reader->schema, part).first];
    if (module->is_parameter && weight->transposed)
        return FAIL_NODE(matching->model->lora->config.target_parameters, matching->error,
                         "matches %s, which MINX can adapt only through target_modules", weight->name);
    if (weight->piece_count && tensor_file_find(matching->file, piece_name(matching->pool, weight, tensor)))
        return pieces_match(matching, tensor, weight, &reader->blocks[index]);
    return block_add(matching, &reader->blocks[index], peft_tensor_stored_shape(tensor),
                     (Block){.interleaved = tensor->interleaved});
}

/* Where PEFT saves whole tables, a tied head repeats the embedding's trainable tokens. PEFT never loads that copy. */
static void tied_tokens_claim(Matching *matching)
{
    const Schema *schema = &matching->reader->schema;
    TrainableTokensList all = matching->model->lora->tokens;
    for (const TrainableTokens *tokens = all.items; tokens < all.items + all.count; tokens++) {
        const char *table = matching->model->parameters[tokens->table.index].parts[0].name;
        StringList tied = schema->tensors[schema_tensors_of_part(schema, table).first].tied_names;
        for (int i = 0; i < tied.count; i++) {
            const char *name = trainable_tokens_name(matching->pool, weight_module_name(matching->pool, tied.items[i]));
            const StoredTensor *copy = tensor_file_find(matching->file, name);
            if (copy)
                matching->claimed[copy - matching->file->tensors] = true;
        }
    }
}

/* Matches the tensors that are no A or B with the modules that are saved in full. */
static bool saved_modules_match(Matching *matching)
{
    Pool *pool = matching->pool;
    const Schema *schema = &matching->reader->schema;
    TensorFile rest = {matching->file->path};
    for (int i = 0; i < matching->file->count; i++)
        if (!matching->claimed[i])
            POOL_APPEND(pool, rest.tensors, rest.count, matching->file->tensors[i]);

    Schema saved = *schema;
    saved.tensors = POOL_NEW(pool, HfTensor, schema->count);
    saved.count = 0;
    Model base = model_without_adapter(matching->model);
    NamedTensors named = model_named_tensors(pool, &base);
    for (const NamedTensor *tensor = named.items; tensor < named.items + named.count; tensor++) {
        Range pieces = schema_tensors_of_part(schema, tensor->part.name);
        bool is_first_part = strcmp(schema->tensors[pieces.first].parts[0].name, tensor->part.name) == 0;
        for (int64_t i = pieces.first; !tensor->spec->in_base && is_first_part && i < range_end(pieces); i++)
            saved.tensors[saved.count++] = schema->tensors[i];
    }
    if (saved.count && !rest.count)
        return FAIL_INPUT(matching->error, TENSOR_MISSING, rest.path, saved.tensors[0].name);
    const StoredTensor **stored = NULL;
    if (!hf_loader_match(pool, &saved, &rest, &stored, matching->error))
        return false;
    for (int i = 0; i < saved.count; i++)
        matching->reader->saved[schema_find(schema, saved.tensors[i].name)] = stored[i];
    return true;
}

static void cache_free(void *reader)
{
    pool_free(&((PeftReader *)reader)->cache);
}

bool peft_reader_open(Pool *pool, const Model *model, const Schema *schema, const TensorFile *file, PeftReader **reader,
                      Error *error)
{
    PeftTensors tensors = peft_tensors_list(pool, model);
    *reader = POOL_NEW(pool, PeftReader, 1);
    **reader = (PeftReader){
        .tensors = tensors,
        .blocks = POOL_NEW(pool, Blocks, tensors.count),
        .by_part = json_own(pool, json_object()),
        .schema = *schema,
        .saved = POOL_NEW(pool, const StoredTensor *, schema->count),
    };
    pool_defer(pool, cache_free, *reader);
    Matching matching = {
        .pool = pool,
        .model = model,
        .file = file,
        .claimed = POOL_NEW(pool, bool, file->count),
        .reader = *reader,
        .error = error,
    };
    for (int i = 0; i < tensors.count; i++)
        if (!tensor_match(&matching, i))
            return false;
    tied_tokens_claim(&matching);
    return saved_modules_match(&matching);
}

/* Copies a block into `values`, [rows, columns]. */
static bool block_read(const Block *block, float *values, int64_t columns, Error *error)
{
    Pool pool = {0};
    int64_t height = stored_rows(block->stored), width = stored_columns(block->stored);
    float *stored = POOL_NEW(&pool, float, (height * width));
    bool ok = stored_read(block->stored, (Range){0, height}, (Range){0, width}, stored, error);
    for (int64_t i = 0; ok && i < height; i++) {
        for (int64_t j = 0; j < width; j++) {
            int64_t row = block->first_row + j % block->interleaved * height + i;
            values[row * columns + block->first_column + j / block->interleaved] = stored[i * width + j];
        }
    }
    pool_free(&pool);
    return ok;
}

static bool cache_fill(PeftReader *reader, const PeftTensor *tensor, Error *error)
{
    if (reader->cached == tensor)
        return true;
    pool_free(&reader->cache);
    reader->cached = NULL;
    reader->values = POOL_NEW(&reader->cache, float, (tensor->rows * tensor->columns));
    Blocks blocks = reader->blocks[tensor - reader->tensors.items];
    for (int i = 0; i < blocks.count; i++)
        if (!block_read(&blocks.items[i], reader->values, tensor->columns, error))
            return false;
    reader->cached = tensor;
    return true;
}

bool peft_reader_read(PeftReader *reader, Backend *backend, const Slice *slice, Error *error)
{
    const char *name = strchr(slice->name, '/') + 1;
    const json_t *index = json_object_get(reader->by_part, name);
    if (!index)
        return hf_loader_read_slice(&reader->schema, reader->saved, backend, slice, error);
    const PeftTensor *tensor = &reader->tensors.items[json_integer_value(index)];
    if (!cache_fill(reader, tensor, error))
        return false;
    int64_t first_row = slice->first_row;
    for (const ParameterPart *before = tensor->parts; strcmp(before->name, name) != 0; before++)
        first_row += before->rows;

    Pool pool = {0};
    int64_t columns = slice->values.columns;
    float *host = POOL_NEW(&pool, float, tensor_numel(slice->values));
    for (int64_t i = 0; i < slice->values.rows; i++)
        memcpy(host + i * columns, reader->values + (first_row + i) * tensor->columns + slice->first_column,
               (size_t)columns * sizeof *host);
    rows_upload(backend, slice->values, host);
    pool_free(&pool);
    return true;
}
