#include "models/training/planner/memory.h"

#include "parallel/communicators.h"

enum {
    /* Resident memory beyond what MINX takes itself, measured on Debian 12. */
    PROCESS_BYTES = 16 * MIB,
    MPI_BYTES = 10 * MIB,
    /* An allowance on a GPU, for kernels that are loaded on first use. */
    GPU_PROCESS_BYTES = 512 * MIB,
};

int64_t train_memory_total(const TrainMemory *memory)
{
    const TrainStateBytes *state = &memory->state;
    return state->weights + state->gradients + state->moments + state->buffers + memory->activations + memory->data +
           memory->process;
}

static int64_t process_bytes(const TrainResources *resources, const Mesh *mesh)
{
    const Backend *backend = &resources->backend;
    if (backend_is_gpu(backend))
        return GPU_PROCESS_BYTES + communicators_planned_bytes(mesh);
    return PROCESS_BYTES + (resources->uses_mpi ? MPI_BYTES : 0) + backend->threads * backend->kernels.scratch_bytes;
}

static TrainMemory rank_measure(const PlannerInput *setting, const TrainLayout *arrangement, int rank)
{
    Pool pool = {0};
    const Backend *backend = &setting->resources->backend;
    Mesh mesh = mesh_create(arrangement->parallel.mesh, rank, NULL);
    Placement place = placement_create(&pool, setting->model, setting->numerics, mesh);
    ExecutorSize size = executor_measure(&place, backend, arrangement->executor);
    int64_t on_host = !backend_is_gpu(backend);
    TrainMemory memory = {
        .state = train_state_measure(&place, backend, arrangement->parallel.shard),
        .activations = size.device_bytes + on_host * size.host_bytes,
        .data = on_host * (dataset_bytes(&setting->recipe->data) + batch_bytes(arrangement->executor.shape)),
        .process = process_bytes(setting->resources, &place.mesh),
    };
    pool_free(&pool);
    return memory;
}

/* The first of each set of replicas has the largest shards, and the most sequences, positions and heads. */
TrainMemory train_memory_measure(const PlannerInput *setting, const TrainLayout *arrangement, int pipeline_index,
                                 int64_t enough)
{
    Mesh mesh = mesh_create(arrangement->parallel.mesh, 0, NULL);
    TrainMemory most = {0};
    for (int index = 0; index < mesh.tensor.size && train_memory_total(&most) <= enough; index++) {
        TrainMemory memory = rank_measure(setting, arrangement, axis_rank(mesh.pipeline, pipeline_index) + index);
        if (train_memory_total(&memory) > train_memory_total(&most))
            most = memory;
    }
    return most;
}
