/* Reads a container's index, and trusts nothing in it. */
#include <stdlib.h>
#include <string.h>

#include "core/config/fields.h"
#include "core/config/json.h"
#include "models/weights/checkpoint/manifest.h"
#include "models/weights/container/regions.h"

static const char *const type_names[] = {"f32", "bf16", "f16", "int8", "fp8", NULL};
static const DType type_values[] = {DTYPE_F32, DTYPE_BF16, DTYPE_F16, DTYPE_I8, DTYPE_FP8};

const char *container_type_name(DType dtype)
{
    for (int i = 0; type_names[i]; i++)
        if (type_values[i] == dtype)
            return type_names[i];
    return NULL;
}

Tensor container_shape(const ContainerTensor *tensor)
{
    if (!tensor->in_panels)
        return tensor_shape(tensor->dtype, tensor->rows, tensor->columns);
    int64_t rows = tensor->matrices * round_up(tensor->rows / tensor->matrices, PANEL_ROWS);
    Tensor shape = tensor_shape(tensor->dtype, rows, tensor->columns);
    shape.in_panels = true;
    return shape;
}

Range container_byte_range(const ContainerTensor *tensor, Range rows)
{
    Tensor shape = container_shape(tensor);
    int64_t first = tensor_bytes(tensor_slice_rows(shape, (Range){0, rows.first}));
    int64_t end = tensor_bytes(tensor_slice_rows(shape, (Range){0, range_end(rows)}));
    return (Range){tensor->offset + first,
                   (range_end(rows) < shape.rows ? end : round_up(end, CONTAINER_ALIGNMENT)) - first};
}

bool path_is_container(const char *folder)
{
    Pool pool = {0};
    bool present = path_is_folder(folder) && !path_is_absent(path_join(&pool, folder, CONTAINER_INDEX));
    pool_free(&pool);
    return present;
}

static bool list_check(const Node *list, Error *error)
{
    return list->kind == NODE_LIST || FAIL_NODE(list, error, "must be a list");
}

/* Reads the index's `files` or its `assets`. Only assets have a digest here, since tensors have one for each region. */
static bool files_read(Pool *pool, const Container *container, const Node *list, bool are_assets, ContainerFile **files,
                       Error *error)
{
    const Field fields[] = {
        {FIELD("name", FIELD_STRING, offsetof(ContainerFile, name)), .required = true},
        {FIELD("bytes", FIELD_INTEGER, offsetof(ContainerFile, bytes)), .required = true, .max = 0x1p52},
        {FIELD(are_assets ? "sha256" : NULL, FIELD_STRING, offsetof(ContainerFile, sha256)), .required = true},
        {0},
    };
    *files = POOL_NEW(pool, ContainerFile, list->count);
    for (int i = 0; i < list->count; i++) {
        ContainerFile *file = &(*files)[i];
        if (!fields_read(list->children[i], fields, file, error))
            return false;
        if (!file->name[0] || file->name[0] == '.' || strchr(file->name, '/'))
            return FAIL_NODE(node_get(list->children[i], "name"), error,
                             "is '%s', which is not a file in the container's own folder", file->name);
        file->path = path_join(pool, container->folder, file->name);
    }
    return list_check(list, error);
}

typedef struct {
    ContainerTensor tensor;
    int type;
} TensorEntry;

#define AT(member) offsetof(TensorEntry, tensor.member)

static const Field entry_fields[] = {
    {FIELD("name", FIELD_STRING, AT(name)), .required = true},
    {FIELD("type", FIELD_CHOICE, offsetof(TensorEntry, type)), .required = true, .choices = type_names},
    {FIELD("rows", FIELD_INTEGER, AT(rows)), .required = true, .min = 1, .max = 0x1p30},
    {FIELD("columns", FIELD_INTEGER, AT(columns)), .required = true, .min = 1, .max = 0x1p22},
    {FIELD("matrices", FIELD_INTEGER, AT(matrices)), .required = true, .min = 1, .max = 0x1p20},
    {FIELD("in_panels", FIELD_BOOLEAN, AT(in_panels)), .required = true},
    {FIELD("file", FIELD_INTEGER, AT(file)), .required = true, .max = 0x1p30},
    {FIELD("offset", FIELD_INTEGER, AT(offset)), .required = true, .max = 0x1p52},
    {FIELD("region_rows", FIELD_INTEGER, AT(region_rows)), .required = true, .min = PANEL_ROWS, .max = 0x1p30},
    {FIELD("sha256", FIELD_NODE, AT(region_digests)), .required = true},
    {0},
};

static bool regions_check(const ContainerTensor *tensor, Error *error)
{
    const Node *digests = tensor->region_digests;
    Tensor shape = container_shape(tensor);
    if (tensor->region_rows % PANEL_ROWS ||
        tensor_bytes(tensor_slice_rows(shape, (Range){0, tensor->region_rows})) % CONTAINER_ALIGNMENT)
        return FAIL_NODE(digests->parent, error, "has regions that are not aligned");
    long long regions = ceil_div(shape.rows, tensor->region_rows);
    bool listed = digests->kind == NODE_LIST && digests->count == regions;
    for (int i = 0; listed && i < digests->count; i++)
        listed = digests->children[i]->kind == NODE_SCALAR;
    return listed || FAIL_NODE(digests, error, "must list a digest for each of %lld regions", regions);
}

/* The tensors must cover each file without gaps, so that no byte goes unchecked. `ends` has, for each file, where its
 * tensors so far end. */
static bool tensor_read(const Container *container, const Node *node, int64_t *ends, ContainerTensor *tensor,
                        Error *error)
{
    TensorEntry entry = {0};
    if (!fields_read(node, entry_fields, &entry, error))
        return false;
    *tensor = entry.tensor;
    tensor->dtype = type_values[entry.type];
    bool is_one_f32_matrix = tensor->matrices == 1 && tensor->dtype == DTYPE_F32;
    if (tensor->rows % tensor->matrices || !(tensor->in_panels || is_one_f32_matrix))
        return FAIL_NODE(node, error, "is neither rows of floats nor a stack of equal matrices in panels");
    if (!regions_check(tensor, error))
        return false;
    Range bytes = container_byte_range(tensor, (Range){0, container_shape(tensor).rows});
    if (tensor->file >= container->file_count || range_end(bytes) > container->files[tensor->file].bytes)
        return FAIL_NODE(node, error, "puts %s outside the container's files", tensor->name);
    if (bytes.first != ends[tensor->file])
        return FAIL_NODE(node, error, "must put %s at byte %lld, after the tensor before it", tensor->name,
                         (long long)ends[tensor->file]);
    ends[tensor->file] = range_end(bytes);
    return true;
}

static int tensors_compare(const void *a, const void *b)
{
    return strcmp(((const ContainerTensor *)a)->name, ((const ContainerTensor *)b)->name);
}

const ContainerTensor *container_find(const Container *container, const char *name)
{
    return bsearch(&(ContainerTensor){name}, container->tensors, (size_t)container->tensor_count,
                   sizeof(ContainerTensor), tensors_compare);
}

static bool tensors_read(Pool *pool, const Node *list, Container *container, Error *error)
{
    int64_t *ends = POOL_NEW(pool, int64_t, container->file_count);
    ContainerTensor *tensors = POOL_NEW(pool, ContainerTensor, list->count);
    container->tensors = tensors;
    container->tensor_count = list->count;
    for (int i = 0; i < list->count; i++)
        if (!tensor_read(container, list->children[i], ends, &tensors[i], error))
            return false;
    for (int i = 0; i < container->file_count; i++)
        if (ends[i] != container->files[i].bytes)
            return FAIL_NODE(list, error, "do not fill %s", container->files[i].name);
    qsort(tensors, (size_t)list->count, sizeof *tensors, tensors_compare);
    for (int i = 1; i < list->count; i++)
        if (tensors_compare(&tensors[i - 1], &tensors[i]) == 0)
            return FAIL_NODE(list, error, "name %s twice", tensors[i].name);
    return list_check(list, error);
}

static bool assets_verify(const Container *container, Error *error)
{
    StringList listed = {0};
    POOL_APPEND(container->pool, listed.items, listed.count, CONTAINER_INDEX);
    for (const ContainerFile *asset = container->assets; asset < container->assets + container->asset_count; asset++) {
        Digest digest = {0};
        struct stat status;
        if (stat(asset->path, &status) != 0 || !S_ISREG(status.st_mode))
            return FAIL_CORRUPT(error, "%s is missing, though the container's index lists it", asset->path);
        if (status.st_size == asset->bytes && !sha256_of_file(asset->path, &digest, error))
            return false;
        if (strcmp(digest.hex, asset->sha256) != 0)
            return FAIL_CORRUPT(error,
                                "%s does not have the SHA-256 that the container's index gives; restore it, or "
                                "convert the model again",
                                asset->path);
        POOL_APPEND(container->pool, listed.items, listed.count, asset->name);
    }
    return folder_check_no_unlisted_assets(container->folder, listed, "container's index", error);
}

typedef struct {
    int64_t version;
    const Node *files, *assets, *tensors, *stored_types;
    const char *self_digest;
} IndexHeader;

static const Field version_fields[] = {
    {FIELD("format_version", FIELD_INTEGER, offsetof(IndexHeader, version)), .required = true, .min = 1, .max = 1e9},
    {0},
};

static const Field index_fields[] = {
    {FIELD("format_version", FIELD_INTEGER, offsetof(IndexHeader, version)), .max = 1e9},
    {FIELD("files", FIELD_NODE, offsetof(IndexHeader, files)), .required = true},
    {FIELD("assets", FIELD_NODE, offsetof(IndexHeader, assets)), .required = true},
    {FIELD("tensors", FIELD_NODE, offsetof(IndexHeader, tensors)), .required = true},
    {FIELD("stored_types", FIELD_NODE, offsetof(IndexHeader, stored_types)), .required = true},
    {FIELD(CONTAINER_SELF_DIGEST_KEY, FIELD_STRING, offsetof(IndexHeader, self_digest))},
    {0},
};

Digest container_index_digest(const json_t *index)
{
    Pool pool = {0};
    const char *text = json_format(&pool, index, JSON_COMPACT);
    Digest digest = sha256_of(text, (int64_t)strlen(text));
    pool_free(&pool);
    return digest;
}

/* Hashes what was parsed, and not the file, which could have changed in between. Format 1 has no digest of itself. */
static bool self_digest_check(const char *path, const IndexHeader *index, Container *container, Error *error)
{
    Pool pool = {0};
    json_t *content = json_own(&pool, json_from_node(container->index));
    json_object_del(content, CONTAINER_SELF_DIGEST_KEY);
    container->digest = container_index_digest(content);
    pool_free(&pool);
    bool matches = index->self_digest ? strcmp(index->self_digest, container->digest.hex) == 0 : index->version == 1;
    return matches || FAIL_CORRUPT(error,
                                   "%s has changed since it was written: its " CONTAINER_SELF_DIGEST_KEY
                                   " is %s; copy or convert it again",
                                   path, index->self_digest ? "wrong" : "missing");
}

bool container_open(Pool *pool, const char *folder, Container *container, Error *error)
{
    const char *path = path_join(pool, folder, CONTAINER_INDEX);
    Node *root = NULL;
    IndexHeader index = {0};
    if (!json_read(pool, path, &root, error) || !fields_read_lenient(root, version_fields, &index, error))
        return false;
    if (index.version > CONTAINER_FORMAT_VERSION)
        return FAIL_INPUT(error, "%s is in container format %lld, and this MINX reads up to %d; use a newer MINX", path,
                          (long long)index.version, CONTAINER_FORMAT_VERSION);
    if (!fields_read(root, index_fields, &index, error))
        return false;
    *container = (Container){.pool = pool,
                             .folder = folder,
                             .index = root,
                             .file_count = index.files->count,
                             .asset_count = index.assets->count};
    bool ok = files_read(pool, container, index.files, false, &container->files, error) &&
              files_read(pool, container, index.assets, true, &container->assets, error) &&
              tensors_read(pool, index.tensors, container, error) &&
              self_digest_check(path, &index, container, error) && assets_verify(container, error);
    if (ok)
        region_tracker_init(container);
    return ok;
}
