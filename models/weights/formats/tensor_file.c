/* Goes from a path to a sorted list of tensors: it finds a folder's weights, follows an index to its shards, and tells
 * the formats apart. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "core/config/json.h"
#include "core/text.h"
#include "models/weights/formats/reader.h"

const char *const hf_weight_file_names[] = {"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin",
                                            "pytorch_model.bin.index.json", NULL};

/* Removes what DistributedDataParallel ("module." at the start) and torch.compile ("_orig_mod.") add to a name. */
static const char *name_strip_wrappers(Pool *pool, const char *name)
{
    char *stripped = pool_format(pool, "%s", name);
    char *end = stripped;
    while (*name) {
        size_t length = strcspn(name, ".");
        if (name[length] == '.')
            length++;
        Text word = {(char *)name, (int64_t)length};
        bool is_wrapper =
            text_equal(word, text_of("_orig_mod.")) || (end == stripped && text_equal(word, text_of("module.")));
        if (!is_wrapper)
            end = mempcpy(end, name, length);
        name += length;
    }
    *end = '\0';
    return stripped;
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

/* Cleans the names, sorts the list, and refuses one that is empty or has a name twice. */
static bool tensor_list_finish(Pool *pool, TensorFile *file, Error *error)
{
    if (!file->count)
        return FAIL_INPUT(error, "it holds no tensors");
    for (int i = 0; i < file->count; i++)
        file->tensors[i].name = name_strip_wrappers(pool, file->tensors[i].name);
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

/* Reads each shard that an index's weight_map names, and checks that every tensor is where the map says. */
static bool shards_read(const TensorFileReader *reader, json_t *map, Error *error)
{
    const char *folder = path_parent(reader->scratch, reader->path);
    json_t *seen = json_own(reader->scratch, json_object());
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (map, name, value) {
        const char *shard = json_string_value(value);
        if (shard && json_object_get(seen, shard))
            continue;
        if (!shard || !name_is_inside(reader->scratch, shard))
            return FAIL_INPUT(error, "it puts tensor '%s' in something other than a file inside its folder", name);
        json_object_set_new(seen, shard, json_true());
        if (!tensors_read(reader->pool, path_join(reader->pool, folder, shard), true, reader->tensors, error))
            return false;
    }
    if (!tensor_list_finish(reader->pool, reader->tensors, error))
        return false;
    json_object_foreach (map, name, value) {
        const StoredTensor *tensor = tensor_file_find(reader->tensors, name_strip_wrappers(reader->scratch, name));
        if (!tensor || strcmp(tensor->path, path_join(reader->scratch, folder, json_string_value(value))) != 0)
            return FAIL_INPUT(error, "it puts tensor '%s' in %s, which lacks it", name, json_string_value(value));
    }
    return true;
}

static bool index_read(const TensorFileReader *reader, Error *error)
{
    Text text;
    json_t *index = NULL;
    if (!text_read(reader->scratch, reader->path, MAX_HEADER_BYTES, &text, error) ||
        !header_json_parse(reader->scratch, text, &index, error))
        return false;
    json_t *map = json_object_get(index, "weight_map");
    return json_is_object(map) ? shards_read(reader, map, error)
                               : FAIL_INPUT(error, "it is JSON without a weight_map, so neither weights nor an index");
}

/* The format is told from the first bytes, since names such as .bin say nothing. */
static bool content_read(const TensorFileReader *reader, bool is_shard, Error *error)
{
    char head[64] = {0};
    if (!fread(head, 1, sizeof head - 1, reader->file))
        return FAIL_INPUT(error, "it is empty; download or copy it again");
    rewind(reader->file);

    /* Safetensors starts with its header's length, which can look like any signature, so it is tried first. */
    bool is_safetensors = head[6] == 0 && head[7] == 0 && head[8] == '{';
    const char *text = head + text_bom_size(text_of(head));
    bool is_json = text[strspn(text, WHITESPACE)] == '{';
    bool ok = false;
    if (is_safetensors)
        ok = safetensors_read(reader, error);
    else if (is_json && !is_shard)
        return index_read(reader, error);
    else if (text_starts_with(text_of(head), "PK\3\4"))
        ok = torch_zip_read(reader, error);
    else if (head[0] == '\x80')
        ok = torch_legacy_read(reader, error);
    else if (text_starts_with(text_of(head), "version https://git-lfs"))
        return FAIL_INPUT(error, "it is a Git LFS pointer, not the weights; run 'git lfs pull' in its folder");
    else
        return FAIL_INPUT(error, "it is neither safetensors, a PyTorch state dict, nor an index of them");
    return ok && (is_shard || tensor_list_finish(reader->pool, reader->tensors, error));
}

static bool tensors_read(Pool *pool, const char *path, bool is_shard, TensorFile *file, Error *error)
{
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return FAIL_INPUT(error, "%s is not a regular file, which weights must be", path);
    Pool scratch = {0};
    TensorFileReader reader = {
        .pool = pool, .scratch = &scratch, .path = path, .file = fopen(path, "rbe"), .tensors = file};
    if (!reader.file)
        return FAIL_INPUT(error, "cannot read %s: %s", path, strerror(errno));
    reader.size = path_size(path);
    bool ok = content_read(&reader, is_shard, error);
    if (!ok)
        error_prefix(error, "%s: ", path);
    fclose(reader.file);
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
    const char *configured = hf_folder_configured_weights(pool, folder);
    if (configured)
        return name_is_inside(pool, configured) ? path_join(pool, folder, configured) : NULL;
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
