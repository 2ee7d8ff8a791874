/* A checkpoint's stamp is the same identity of files by which the token cache notices changed data. */
#include "models/weights/checkpoint/stamp.h"

#include <string.h>

#include "data/files/input_files.h"

Digest checkpoint_stamp(const Checkpoint *checkpoint)
{
    Pool pool = {0};
    InputFiles files = {POOL_NEW(&pool, InputFile, checkpoint->file_count), checkpoint->file_count};
    for (int i = 0; i < files.count; i++)
        files.items[i].path = path_join(&pool, checkpoint->folder, checkpoint->files[i].name);
    bool settled = false;
    Digest stamp = input_files_identity(files, &settled);
    pool_free(&pool);
    return stamp;
}

bool checkpoint_check_unchanged(const Checkpoint *checkpoint, Digest *stamp, Error *error)
{
    Digest now = checkpoint_stamp(checkpoint);
    if (strcmp(now.hex, stamp->hex) != 0 && !checkpoint_verify(&(World){.size = 1}, checkpoint, error))
        return false;
    *stamp = now;
    return true;
}
