/* Reads the two file formats of torch.save. A zip archive has FOLDER/data.pkl, and each storage as FOLDER/data/KEY. The
 * legacy format, from before PyTorch 1.6, is five pickles and then the storages, each after its number of elements. */
#include <string.h>
#include <zip.h>

#include "core/config/json.h"
#include "models/weights/formats/state_dict.h"

#define BIG_ENDIAN_ERROR "it is big-endian; load it with PyTorch and save it on a little-endian machine"

typedef struct {
    const TensorFileReader *reader;
    zip_source_t *source;
    zip_t *zip;
    const char *folder;
} Archive;

/* Reads up to `max_bytes` from the start of an entry. Unless `location` is NULL, the entry must be uncompressed, and
 * `*location` becomes where it lies in the file. */
static bool entry_read(const Archive *archive, const char *name, int64_t max_bytes, Text *text, Range *location,
                       Error *error)
{
    Pool *scratch = archive->reader->scratch;
    zip_stat_t status;
    bool exists = zip_stat(archive->zip, path_join(scratch, archive->folder, name), 0, &status) == 0;
    zip_file_t *entry = exists ? zip_fopen_index(archive->zip, status.index, 0) : NULL;
    if (!entry)
        return FAIL_INPUT(error, "cannot open '%s' in the archive: %s", name, zip_strerror(archive->zip));
    text->size = status.size < (uint64_t)max_bytes ? (int64_t)status.size : max_bytes;
    text->bytes = POOL_NEW(scratch, char, text->size + 1);
    bool complete = zip_fread(entry, text->bytes, (uint64_t)text->size) == text->size;
    /* libzip has no call for an entry's offset, but the read has left the file just there. */
    int64_t offset = zip_source_tell(archive->source) - text->size;
    zip_fclose(entry);
    if (location && status.comp_method != ZIP_CM_STORE)
        return FAIL_INPUT(error, "it is compressed, which torch.save never does; load it with PyTorch and save it");
    if (!complete || (location && (offset < 0 || status.size > (uint64_t)(archive->reader->size - offset))))
        return FAIL_INPUT(error, "'%s' in the archive is damaged; download or copy the file again", name);
    if (location)
        *location = (Range){offset, (int64_t)status.size};
    return true;
}

static bool archive_find(void *context, const char *key, Range *bytes, Error *error)
{
    const Archive *archive = context;
    Pool earlier = *archive->reader->scratch;
    bool ok = entry_read(archive, pool_format(archive->reader->scratch, "data/%s", key), 1, &(Text){0}, bytes, error);
    pool_rewind(archive->reader->scratch, earlier);
    return ok;
}

static bool archive_read(Archive *archive, Error *error)
{
    Pool *scratch = archive->reader->scratch;
    int64_t index = zip_name_locate(archive->zip, "data.pkl", ZIP_FL_NODIR);
    if (index < 0)
        return FAIL_INPUT(error, "it is a zip archive without data.pkl, so torch.save did not write it");
    archive->folder = path_parent(scratch, zip_get_name(archive->zip, (uint64_t)index, 0));
    Text text;
    if (entry_read(archive, "byteorder", sizeof "little", &text, NULL, &(Error){0}) &&
        strcmp(text.bytes, "little") != 0)
        return FAIL_INPUT(error, BIG_ENDIAN_ERROR);
    if (!entry_read(archive, "data.pkl", MAX_HEADER_BYTES + 1, &text, NULL, error))
        return false;
    FILE *file = fmemopen(text.bytes, (size_t)text.size, "rb");
    ASSERT(file);
    Pickle pickle;
    bool ok = pickle_read(scratch, file, &pickle, error);
    fclose(file);
    return ok && state_dict_read(archive->reader, pickle.root, (StorageFinder){archive_find, archive}, error);
}

bool torch_zip_read(const TensorFileReader *reader, Error *error)
{
    int earlier = reader->tensors->count;
    zip_error_t problem;
    zip_error_init(&problem);
    Archive archive = {reader, zip_source_file_create(reader->path, 0, -1, &problem)};
    archive.zip = archive.source ? zip_open_from_source(archive.source, ZIP_RDONLY, &problem) : NULL;
    bool ok = archive.zip ? archive_read(&archive, error)
                          : FAIL_INPUT(error, "its zip archive is damaged or cut short (%s); download or copy it again",
                                       zip_error_strerror(&problem));
    for (int i = earlier; i < reader->tensors->count; i++)
        reader->tensors->tensors[i].is_in_zip = true;
    if (archive.zip)
        zip_discard(archive.zip);
    else
        zip_source_free(archive.source);
    zip_error_fini(&problem);
    return ok;
}

/* libzip compares the CRC-32 at an entry's end. torch.save can be told to leave it 0. */
static bool entry_crc_matches(zip_t *zip, uint64_t index)
{
    char block[64 * KIB];
    zip_stat_t status;
    if (zip_stat_index(zip, index, 0, &status) == 0 && !status.crc)
        return true;
    zip_file_t *entry = zip_fopen_index(zip, index, 0);
    int64_t count = entry ? 1 : -1;
    while (count > 0)
        count = zip_fread(entry, block, sizeof block);
    if (entry)
        zip_fclose(entry);
    return count == 0;
}

bool stored_file_verify(const StoredTensor *tensor, int rank, int rank_count, Error *error)
{
    if (!tensor->is_in_zip)
        return true;
    zip_t *zip = zip_open(tensor->path, ZIP_RDONLY, NULL);
    if (!zip)
        return FAIL_INPUT(error, "%s has changed since it was opened", tensor->path);
    bool ok = true;
    for (int64_t i = rank; ok && i < zip_get_num_entries(zip, 0); i += rank_count)
        ok = entry_crc_matches(zip, (uint64_t)i) ||
             FAIL_CORRUPT(error, "%s is damaged: '%s' in it does not have its CRC-32; download or copy the file again",
                          tensor->path, zip_get_name(zip, (uint64_t)i, 0));
    zip_discard(zip);
    return ok;
}

/* Fills `locations` with the offset and size of each key's storage. */
static bool legacy_locate(const TensorFileReader *reader, const Pickled *storages, const Pickled *keys,
                          json_t *locations, Error *error)
{
    json_t *ids = json_own(reader->scratch, json_object());
    StorageId id;
    for (int i = 0; i < storages->count; i++) {
        if (!storage_identify(storages->items[i], &id, error))
            return false;
        if (!json_object_get(ids, id.key))
            json_object_set_new(ids, id.key, json_integer(i));
    }
    int64_t offset = ftello(reader->file);
    for (int i = 0; i < keys->count; i++) {
        const json_t *reference = json_object_get(ids, keys->items[i]->text);
        if (!reference || !storage_identify(storages->items[json_integer_value(reference)], &id, error))
            return FAIL_INPUT(error, "it lists a storage that its pickle does not describe");
        int64_t count = 0;
        int64_t data_offset = offset + (int64_t)sizeof count;
        bool has_count =
            fseeko(reader->file, offset, SEEK_SET) == 0 && fread(&count, sizeof count, 1, reader->file) == 1;
        if (!has_count || count != id.bytes / id.dtype->size || id.bytes > reader->size - data_offset)
            return FAIL_INPUT(error, "storage '%s' is damaged or cut short; download or copy the file again", id.key);
        json_object_set_new(locations, id.key, json_pack("[II]", (json_int_t)data_offset, (json_int_t)id.bytes));
        offset = data_offset + id.bytes;
    }
    return true;
}

static bool legacy_find(void *locations, const char *key, Range *bytes, Error *error)
{
    const json_t *location = json_object_get(locations, key);
    *bytes = (Range){json_integer_value(json_array_get(location, 0)), json_integer_value(json_array_get(location, 1))};
    return location || FAIL_INPUT(error, "its storage '%s' is missing", key);
}

/* The first pickle of the legacy format is this integer, 0x1950a86a20f9469cfc6c. */
#define LEGACY_MAGIC "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"

bool torch_legacy_read(const TensorFileReader *reader, Error *error)
{
    enum { MAGIC, VERSION, SYSTEM, CONTENTS, KEYS, PICKLE_COUNT };
    Pickle pickles[PICKLE_COUNT];
    for (int i = 0; i < PICKLE_COUNT; i++) {
        if (!pickle_read(reader->scratch, reader->file, &pickles[i], error))
            return false;
        if (i == MAGIC && strcmp(pickles[i].root->text, LEGACY_MAGIC) != 0)
            return FAIL_INPUT(error, "it is a pickle that torch.save did not write");
    }
    if (!pickled_find(pickles[SYSTEM].root, "little_endian")->integer)
        return FAIL_INPUT(error, BIG_ENDIAN_ERROR);
    json_t *locations = json_own(reader->scratch, json_object());
    return legacy_locate(reader, &pickles[CONTENTS].storages, pickles[KEYS].root, locations, error) &&
           state_dict_read(reader, pickles[CONTENTS].root, (StorageFinder){legacy_find, locations}, error);
}
