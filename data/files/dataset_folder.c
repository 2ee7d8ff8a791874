#include "data/files/dataset_folder.h"

#include "core/config/json.h"
#include "data/formats/json_record.h"
#include "data/formats/rows.h"

typedef enum {
    ROLE_DATA, /* has records */
    ROLE_TEXT,
    ROLE_IMAGE,
    ROLE_CODE,
    ROLE_PAPER,    /* is about the data */
    ROLE_SETTINGS, /* one JSON object that is no record */
    ROLES,
} Role;

typedef struct {
    InputFile file;
    const char *inner; /* its path within the folder */
    Role role;
    DataSplit split;
    bool is_left_out;
} Entry;

typedef struct {
    Pool *pool;
    const char *path;
    Entry *entries;
    int count;
    int counts[ROLES];
    bool has_card;
} Folder;

// NOLINTBEGIN(bugprone-macro-parentheses)
#define FOR_ENTRIES(entry, folder) \
    for (Entry *entry = (folder)->entries; entry < (folder)->entries + (folder)->count; entry++)
// NOLINTEND(bugprone-macro-parentheses)

static const char papers[] =
    "@(@(readme|license|licence|copying|notice|citation|changelog|datasheet)?(.md|.txt|.rst|.cff|.bib)|"
    "@(dataset_info?(s)|dataset_dict|state).json|*.y?(a)ml|"
    "_@(success|metadata|common_metadata)|thumbs.db|desktop.ini)";

/* A file that cannot be read is data, so that its fault is reported. */
static bool file_is_settings(const InputFile *file, StringList columns)
{
    Pool pool = {0};
    Error ignored;
    RowSource source;
    void *state = NULL;
    FileRow row;
    json_t *object = NULL;
    InputFile lenient = *file;
    lenient.format = FORMAT_JSONL; /* whose reader takes a wrapped list for one record */
    bool is_settings = row_source_open(&pool, &lenient, columns, &source, &ignored) &&
                       json_rows.open(&pool, source, &state, &ignored) && text_stream_buffered(source.stream).size &&
                       text_stream_buffered(source.stream).bytes[0] == '{' && json_rows.next(state, &row, &ignored) &&
                       row.text.size && json_record_parse(&pool, row.text, &object, &ignored) &&
                       !json_record_has_any(object, columns) && json_rows.next(state, &row, &ignored) && !row.text.size;
    pool_free(&pool);
    return is_settings;
}

static Role role_find(const Entry *entry, StringList columns)
{
    const InputFile *file = &entry->file;
    if (file_name_matches(file->name, papers))
        return ROLE_PAPER;
    if (file_is_image(file->name))
        return ROLE_IMAGE;
    if (file_is_code(file->name))
        return ROLE_CODE;
    if (file->format == FORMAT_TEXT)
        return ROLE_TEXT;
    bool may_be_settings = entry->split == SPLIT_NONE && file_name_matches(file->name, "*.json");
    return may_be_settings && file_is_settings(file, columns) ? ROLE_SETTINGS : ROLE_DATA;
}

/* Its code outweighs its data, both in files and in bytes. */
static bool folder_is_code(const Folder *folder)
{
    if (folder->has_card || !folder->counts[ROLE_CODE] || folder->counts[ROLE_CODE] < folder->counts[ROLE_DATA])
        return false;
    int64_t bytes[ROLES] = {0};
    FOR_ENTRIES (entry, folder)
        bytes[entry->role] += entry->role == ROLE_CODE || entry->role == ROLE_DATA ? path_size(entry->file.name) : 0;
    return bytes[ROLE_CODE] >= bytes[ROLE_DATA];
}

/* save_to_disk lists its shards, and `datasets` later writes caches of the same format beside them. */
static bool saved_shards_choose(Folder *folder, Error *error)
{
    Pool *pool = folder->pool;
    StringList saved = {0}; /* the folders that have such a list */
    StringList listed = {0};
    FOR_ENTRIES (state, folder) {
        json_t *object =
            file_name_matches(state->inner, "state.json") ? json_load_file(state->file.name, 0, NULL) : NULL;
        const json_t *shards = json_object_get(object ? json_own(pool, object) : NULL, "_data_files");
        if (!shards)
            continue;
        const char *parent = path_parent(pool, state->file.name);
        POOL_APPEND(pool, saved.items, saved.count, parent);
        for (size_t i = 0; i < json_array_size(shards); i++) {
            const char *name = json_string_value(json_object_get(json_array_get(shards, i), "filename"));
            const char *path = path_join(pool, parent, name ? name : "");
            POOL_APPEND(pool, listed.items, listed.count, path);
            if (!path_exists(path))
                return FAIL_INPUT(error, "%s lists %s, which is missing; copy or save the data set again",
                                  state->file.name, path);
        }
    }
    string_list_sort(saved);
    string_list_sort(listed);
    FOR_ENTRIES (entry, folder)
        if (entry->file.format == FORMAT_ARROW && string_list_bsearch(saved, path_parent(pool, entry->file.name)))
            entry->is_left_out |= !string_list_bsearch(listed, entry->file.name);
    return true;
}

static bool card_obey(Folder *folder, DataSplit wanted, bool *is_split, Error *error)
{
    StringList files = {0};
    FOR_ENTRIES (entry, folder)
        if (!entry->is_left_out)
            POOL_APPEND(folder->pool, files.items, files.count, entry->inner);
    if (!dataset_card_select_files(folder->pool, folder->path, wanted, &files, is_split, error))
        return false;
    string_list_sort(files);
    FOR_ENTRIES (entry, folder)
        entry->is_left_out |= !string_list_bsearch(files, entry->inner);
    return true;
}

/* A file with "train" in its name may be one of many. It stands alone only beside another split or a README. */
static void split_choose(Folder *folder, Role content, DataSplit wanted)
{
    bool has[SPLIT_NONE + 1] = {0};
    bool has_readme = false;
    FOR_ENTRIES (entry, folder) {
        has[entry->split] |= !entry->is_left_out && entry->role == content;
        has_readme |= file_name_matches(entry->inner, "readme*");
    }
    bool holds_out = has[SPLIT_VALIDATION] || has[SPLIT_TEST];
    DataSplit chosen = wanted == SPLIT_TRAINING ? wanted : has[SPLIT_VALIDATION] ? SPLIT_VALIDATION : SPLIT_TEST;
    bool stands_alone = has[SPLIT_TRAINING] && has[chosen] && (holds_out || has_readme);
    bool keeps_unnamed = wanted == SPLIT_TRAINING && has[SPLIT_NONE] && holds_out;
    FOR_ENTRIES (entry, folder)
        entry->is_left_out |= stands_alone ? entry->split != chosen
                                           : keeps_unnamed && entry->split != SPLIT_NONE && entry->split != chosen;
}

/* Such as train.jsonl and train.parquet, which would be trained on twice. Sorted, they lie side by side. */
static bool copies_check(const Folder *folder, Error *error)
{
    const Entry *last = NULL;
    FOR_ENTRIES (entry, folder) {
        if (entry->is_left_out || entry->role != ROLE_DATA)
            continue;
        const char *dot = strrchr(entry->inner, '.');
        if (last && dot && last->file.format != entry->file.format && !strchr(dot, '/') &&
            strncmp(last->inner, entry->inner, (size_t)(dot - entry->inner) + 1) == 0 &&
            !strchr(last->inner + (dot - entry->inner) + 1, '.'))
            return FAIL_INPUT(error, "%s and %s look like the same data in two formats; name the files to read",
                              last->file.name, entry->file.name);
        last = entry;
    }
    return true;
}

/* Without a card, texts or images are a data set if each lies in a split, as train.txt and test.txt do. */
static bool folder_is_data_set(const Folder *folder, Role content)
{
    bool all_in_splits = true;
    bool trains = false;
    FOR_ENTRIES (entry, folder)
        if (entry->role == content) {
            all_in_splits &= entry->split != SPLIT_NONE && !file_name_matches(entry->inner, "*.@(md|rst|html)");
            trains |= entry->split == SPLIT_TRAINING;
        }
    return folder->has_card || content == ROLE_SETTINGS || content == ROLE_DATA || (all_in_splits && trains);
}

/* What a folder is there for. Lone objects with nothing beside them are records whose columns are yet to be named. */
static Role folder_content(const Folder *folder)
{
    const int *counts = folder->counts;
    if (counts[ROLE_DATA])
        return ROLE_DATA;
    if (counts[ROLE_IMAGE] > counts[ROLE_TEXT])
        return ROLE_IMAGE;
    return counts[ROLE_SETTINGS] && !counts[ROLE_TEXT] ? ROLE_SETTINGS : ROLE_TEXT;
}

static bool data_set_choose(Folder *folder, Role content, DataSplit wanted, Error *error)
{
    bool is_split = false;
    FOR_ENTRIES (entry, folder)
        entry->is_left_out = entry->role != content && entry->role != ROLE_TEXT;
    if (!saved_shards_choose(folder, error) || !card_obey(folder, wanted, &is_split, error))
        return false;
    if (is_split)
        return true;
    /* Texts beside records are more documents, unless a card shows that the folder was published as a whole. */
    FOR_ENTRIES (entry, folder)
        entry->is_left_out |= folder->has_card && entry->role != content;
    split_choose(folder, content, wanted);
    return copies_check(folder, error);
}

static bool entries_choose(Folder *folder, FileFormat format, DataSplit wanted, Error *error)
{
    folder->has_card = dataset_card_exists(folder->path);
    bool is_code = format <= FORMAT_TEXT && folder_is_code(folder);
    Role content = folder_content(folder);
    if (!is_code && folder_is_data_set(folder, content))
        return data_set_choose(folder, content, wanted, error);
    FOR_ENTRIES (entry, folder) {
        InputFile *file = &entry->file;
        if (is_code && file->format != FORMAT_JSONL && file->format < FORMAT_PARQUET)
            *file = (InputFile){.name = file->name, .format = FORMAT_TEXT, .is_verbatim = true};
        entry->is_left_out = !is_code && file->format != FORMAT_TEXT && entry->role != ROLE_IMAGE;
    }
    return true;
}

bool dataset_folder_select_files(Pool *pool, const char *path, FileFormat format, DataSplit wanted, InputFiles *files,
                                 Error *error)
{
    Folder folder = {.pool = pool, .path = path, .entries = POOL_NEW(pool, Entry, files->count), .count = files->count};
    for (int i = 0; i < folder.count; i++) {
        const char *inner = files->items[i].name + strlen(path);
        Entry *entry = &folder.entries[i];
        *entry = (Entry){.file = files->items[i], .inner = inner + strspn(inner, "/"), .split = split_of_path(inner)};
        entry->role = role_find(entry, files->columns);
        folder.counts[entry->role]++;
    }
    if (!entries_choose(&folder, format, wanted, error))
        return false;
    files->count = 0;
    FOR_ENTRIES (entry, &folder)
        if (!entry->is_left_out)
            files->items[files->count++] = entry->file;
        else if (entry->role != ROLE_IMAGE || !folder.counts[ROLE_DATA]) /* or else the records may name it */
            POOL_APPEND(pool, files->left_out.items, files->left_out.count, entry->file.name);
    return true;
}
