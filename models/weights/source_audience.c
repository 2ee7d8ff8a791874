#include "models/weights/source_audience.h"

Audience source_audience(Pool *pool, const ModelSource *source, const char *destination)
{
    Names paths = {0};
    POOL_APPEND(pool, paths.items, paths.count, source->path);
    for (int i = 0; source->stored && i < source->schema.count; i++)
        POOL_APPEND(pool, paths.items, paths.count, source->stored[i]->path);
    for (int i = 0; source->container && i < source->container->file_count; i++)
        POOL_APPEND(pool, paths.items, paths.count, source->container->files[i].path);
    for (int i = 0; i < source->checkpoint.file_count; i++)
        POOL_APPEND(pool, paths.items, paths.count, path_join(pool, source->folder, source->checkpoint.files[i].name));
    /* A home folder that keeps others out of the hub's cache says nothing about a model in it. */
    return audience_of(paths, source->revision ? source->folder : destination);
}

void source_audience_tell(Log *log, Audience audience, const char *derived)
{
    if (audience.kind != AUDIENCE_ALL)
        log_notice(log, "like its source, %s is for %s only; chmod can share it", derived,
                   audience.kind == AUDIENCE_GROUP ? "you and a group" : "you");
}
