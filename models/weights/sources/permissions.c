/* Collects the paths of a source's weights, whose permissions an output inherits. */
#include "models/weights/sources/permissions.h"

Permissions source_permissions(Pool *pool, const ModelSource *source, const char *destination)
{
    StringList paths = {0};
    POOL_APPEND(pool, paths.items, paths.count, source->path);
    if (source->peft)
        POOL_APPEND(pool, paths.items, paths.count, source->peft->file.path);
    for (int i = 0; source->hf_tensors && i < source->schema.count; i++)
        POOL_APPEND(pool, paths.items, paths.count, source->hf_tensors[i]->path);
    for (int i = 0; source->container && i < source->container->file_count; i++)
        POOL_APPEND(pool, paths.items, paths.count, source->container->files[i].path);
    for (int i = 0; i < source->checkpoint.file_count; i++)
        POOL_APPEND(pool, paths.items, paths.count, path_join(pool, source->folder, source->checkpoint.files[i].name));
    /* A home folder that keeps others out of the hub's cache says nothing about a model in it. */
    Permissions own = permissions_inherit(paths, source->revision ? source->folder : destination);
    return source->base ? permissions_intersect(own, source_permissions(pool, source->base, destination)) : own;
}

void source_permissions_log(Log *log, Permissions permissions, const char *derived)
{
    if (permissions.level != READABLE_BY_ALL)
        log_notice(log, "like its source, %s is for %s only; chmod can share it", derived,
                   permissions.level == READABLE_BY_GROUP ? "you and a group" : "you");
}
