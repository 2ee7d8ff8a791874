/* Describes this build and this machine as JSON. */
#include "models/weights/checkpoint/provenance.h"

#include <sys/utsname.h>

#include "core/config/json.h"
#include "core/revision.h"
#include "core/system/host.h"
#include "core/version.h"
#include "data/batch_sampler.h"
#include "parallel/checkpoint/shard_file.h"

json_t *provenance_operator_versions(void)
{
    json_t *versions = backend_operator_versions();
    json_object_set_new(versions, "sampler", json_integer(BATCH_SAMPLER_VERSION));
    return versions;
}

json_t *provenance_hardware(const World *world, const Backend *backend)
{
    Pool pool = {0};
    json_t *hardware = json_pack("{s:s,s:o,s:s,s:i,s:i}", "device", backend->device_name, "processor",
                                 json_string_lossy(host_cpu_name(&pool)), "kernels", backend->kernels_name, "ranks",
                                 world->size, "threads", backend->threads);
    if (backend_is_gpu(backend))
        json_object_update_new(hardware,
                               json_pack("{s:o,s:s,s:s}", "gpu", json_string_lossy(backend->gpu_model), "libraries",
                                         backend->libraries, "collectives", world->uses_nccl ? "nccl" : "mpi"));
    pool_free(&pool);
    return hardware;
}

json_t *provenance_source(void)
{
    const char *revision = MINX_REVISION;
    const char *changes = MINX_CHANGES;
    return json_pack("{s:s,s:s?,s:o,s:s?}", "version", MINX_VERSION, "revision", revision, "modified",
                     revision ? json_boolean(changes) : json_null(), "changes_sha256", changes);
}

json_t *provenance_environment(void)
{
    struct utsname system = {0};
    uname(&system);
    return json_pack("{s:s,s:o,s:s,s:s,s:s,s:s++++}", "minx", MINX_VERSION, "source", provenance_source(), "compiler",
                     MINX_COMPILER, "mpi", transport_library(), "hdf5", shard_file_library(), "system", system.sysname,
                     " ", system.release, " ", system.machine);
}
