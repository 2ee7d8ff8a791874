/* From a path to a sorted list of tensors: folders, indexes, and telling the formats apart. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "core/config/json.h"
#include "core/text.h"
#include "models/weights/formats/reader.h"

const char *const hf_weight_file_names[] = {"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin",
                                            "pytorch_model.bin.index.json", NULL};

static const struct {
    const char *start;
    bool (*read)(const TensorFileReader *reading, Error *error);
    const char *refusal;
} signatures[] = {
    {"PK\3\4", torch_zip_read},
    {"\x80", torch_legacy_read},
    {"version https://git-lfs", NULL, "it is a Git LFS pointer, not the weights; run 'git lfs pull' in its folder"},
    {"GGUF", NULL, "it is a GGUF file; use the model's safetensors or PyTorch weights"},
    {"<", NULL, "it is a web page, not the weights; download the raw file"},
    {"", NULL, "it is neither safetensors, a PyTorch state dict, nor an index of them"},
};

/* What DistributedDataParallel and torch.compile add to names. */
static const char *name_clean(Pool *pool, const char *name)
{
    char *clean = pool_format(pool, "%s", name);
    char *end = clean;
    while (*name) {
        size_t length = strcspn(name, ".");
        length += name[length] == '.';
        if (strncmp(name, "_orig_mod.", 10) != 0 && (end > clean || strncmp(name, "module.", 7) != 0))
            end = mempcpy(end, name, length);
        name += length;
    }
    *end = '\0';
    return clean;
}

static int tensors_compare(const void *a, const void *b)
{
    return strcmp(((const StoredTensor *)a)->name, ((const StoredTensor *)b)->name);
}

void tensor_file_sort(TensorFile *file)
{
    qsort(file->tensors, (size_t)file->count, sizeof *file->tensors, tensors_compare);
}

const StoredTensor *tensor_file_find(const TensorFile *file, const char *name)
{
    StoredTensor key = {.name = name};
    return file->count ? bsearch(&key, file->tensors, (size_t)file->count, sizeof key, tensors_compare) : NULL;
}

static bool tensors_sort(Pool *pool, TensorFile *file, Error *error)
{
    if (!file->count)
        return FAIL_INPUT(error, "it holds no tensors");
    for (int i = 0; i < file->count; i++)
        file->tensors[i].name = name_clean(pool, file->tensors[i].name);
    tensor_file_sort(file);
    for (const StoredTensor *next = file->tensors + 1; next < file->tensors + file->count; next++)
        if (tensors_compare(next - 1, next) == 0)
            return FAIL_INPUT(error, "two tensors are named '%s', in %s and %s", next->name, next[-1].path, next->path);
    return true;
}

static bool name_is_inside(Pool *pool, const char *name)
{
    return name[0] != '/' && !strstr(pool_format(pool, "/%s/", name), "/../");
}

static bool tensors_read(Pool *pool, const char *path, bool is_shard, TensorFile *file, Error *error);

static bool shards_read(const TensorFileReader *reading, json_t *map, Error *error)
{
    const char *folder = path_parent(reading->scratch, reading->path);
    json_t *seen = json_own(reading->scratch, json_object());
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (map, name, value) {
        const char *shard = json_string_value(value);
        if (shard && json_object_get(seen, shard))
            continue;
        if (!shard || !name_is_inside(reading->scratch, shard))
            return FAIL_INPUT(error, "it puts tensor '%s' in something other than a file inside its folder", name);
        json_object_set_new(seen, shard, json_true());
        if (!tensors_read(reading->pool, path_join(reading->pool, folder, shard), true, reading->tensors, error))
            return false;
    }
    if (!tensors_sort(reading->pool, reading->tensors, error))
        return false;
    json_object_foreach (map, name, value) {
        const StoredTensor *tensor = tensor_file_find(reading->tensors, name_clean(reading->scratch, name));
        if (!tensor || strcmp(tensor->path, path_join(reading->scratch, folder, json_string_value(value))) != 0)
            return FAIL_INPUT(error, "it puts tensor '%s' in %s, which lacks it", name, json_string_value(value));
    }
    return true;
}

static bool index_read(const TensorFileReader *reading, Error *error)
{
    Text text;
    json_t *index = NULL;
    if (!text_read(reading->scratch, reading->path, MAX_HEADER_BYTES, &text, error) ||
        !header_json_parse(reading->scratch, text, &index, error))
        return false;
    json_t *map = json_object_get(index, "weight_map");
    return json_is_object(map) ? shards_read(reading, map, error)
                               : FAIL_INPUT(error, "it is JSON without a weight_map, so neither weights nor an index");
}

static bool content_read(const TensorFileReader *reading, bool is_shard, Error *error)
{
    char head[64] = {0};
    if (!fread(head, 1, sizeof head - 1, reading->file))
        return FAIL_INPUT(error, "it is empty; download or copy it again");
    rewind(reading->file);
    /* A header's length can look like any signature, so safetensors is tried first. */
    bool is_safetensors = head[6] == 0 && head[7] == 0 && head[8] == '{';
    if (!is_safetensors && !is_shard && (head[strspn(head, "\xef\xbb\xbf\xff\xfe \t\r\n")] == '{'))
        return index_read(reading, error);
    int kind = 0;
    while (strncmp(head, signatures[kind].start, strlen(signatures[kind].start)) != 0)
        kind++;
    if (!is_safetensors && !signatures[kind].read)
        return FAIL_INPUT(error, "%s", signatures[kind].refusal);
    return (is_safetensors ? safetensors_read : signatures[kind].read)(reading, error) &&
           (is_shard || tensors_sort(reading->pool, reading->tensors, error));
}

static bool tensors_read(Pool *pool, const char *path, bool is_shard, TensorFile *file, Error *error)
{
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return FAIL_INPUT(error, "%s is not a regular file, which weights must be", path);
    Pool scratch = {0};
    TensorFileReader reading = {
        .pool = pool, .scratch = &scratch, .path = path, .file = fopen(path, "rbe"), .tensors = file};
    if (!reading.file)
        return FAIL_INPUT(error, "cannot read %s: %s", path, strerror(errno));
    reading.size = path_size(path);
    bool ok = content_read(&reading, is_shard, error);
    if (!ok)
        error_prefix(error, "%s: ", path);
    fclose(reading.file);
    pool_free(&scratch);
    return ok;
}

const char *hf_folder_configured_weights(Pool *pool, const char *folder)
{
    Node *config = NULL;
    const Node *name = json_read(pool, path_join(pool, folder, "config.json"), &config, &(Error){0})
                           ? node_get(config, "transformers_weights")
                           : NULL;
    return name ? name->text : NULL;
}

const char *hf_folder_find_weights(Pool *pool, const char *folder)
{
    const char *named = hf_folder_configured_weights(pool, folder);
    if (named)
        return name_is_inside(pool, named) ? path_join(pool, folder, named) : NULL;
    for (const char *const *name = hf_weight_file_names; *name; name++)
        if (!path_is_absent(path_join(pool, folder, *name)))
            return path_join(pool, folder, *name);
    return NULL;
}

bool tensor_file_open(Pool *pool, const char *path, TensorFile *file, Error *error)
{
    *file = (TensorFile){path_is_folder(path) ? hf_folder_find_weights(pool, path) : pool_format(pool, "%s", path)};
    if (!file->path && hf_folder_configured_weights(pool, path))
        return FAIL_INPUT(error, "%s: transformers_weights in its config.json must name a file inside the folder",
                          path);
    if (!file->path)
        return FAIL_INPUT(error, "%s holds no weights: there is no %s; name the file if it is called otherwise", path,
                          string_list_format(pool, (StringList){(const char **)hf_weight_file_names,
                                                                COUNT_OF(hf_weight_file_names) - 1}));
    return tensors_read(pool, file->path, false, file, error);
}
