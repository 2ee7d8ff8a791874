/* Adds the train state, the executor's activations, the data and the process's own overhead. */
#include "models/training/planner/memory.h"

#include "models/training/objectives/completion_batch.h"
#include "parallel/axes/data_parallel.h"
#include "parallel/communicators.h"

enum {
    /* These two are the resident memory beyond what MINX allocates itself, measured on Debian 12. */
    PROCESS_BYTES = 16 * MIB,
    MPI_BYTES = 10 * MIB,
    /* A GPU loads kernels on first use, and this is set aside for them. */
    GPU_PROCESS_BYTES = 512 * MIB,
};

int64_t train_memory_total(const TrainMemory *memory)
{
    const TrainStateBytes *state = &memory->state;
    return state->weights + state->reference + state->gradients + state->moments + state->buffers +
           memory->activations + memory->generation + memory->data + memory->process;
}

static int64_t process_bytes(const TrainResources *resources, const Mesh *mesh)
{
    const Backend *backend = &resources->backend;
    if (backend_is_gpu(backend))
        return GPU_PROCESS_BYTES + communicators_planned_bytes(mesh, resources->hardware.ranks_per_node);
    return PROCESS_BYTES + (resources->uses_mpi ? MPI_BYTES : 0) + backend->threads * backend->kernels.scratch_bytes;
}

int64_t train_memory_fixed_bytes(const PlannerInput *input)
{
    Mesh alone = mesh_create((MeshShape){0}, 0, NULL);
    int64_t data = backend_is_gpu(&input->resources->backend) ? 0 : dataset_bytes(&input->recipe->data);
    return process_bytes(input->resources, &alone) + data;
}

int64_t train_memory_communicator_floor(const PlannerInput *input, MeshShape mesh)
{
    if (input->resources->hardware.device != HARDWARE_CUDA)
        return 0;
    Pool pool = {0};
    mesh.virtual_stages = 1;
    Placement placement = placement_create(&pool, input->model, input->numerics, mesh_create(mesh, 0, NULL));
    int64_t bytes = communicators_planned_bytes(&placement.mesh, input->resources->hardware.ranks_per_node);
    pool_free(&pool);
    return bytes;
}

GeneratorSize train_memory_generators(const Placement *placement, const Backend *backend, const TrainLayout *layout)
{
    GeneratorSize rollouts = generator_measure(placement, backend, layout->rollouts);
    GeneratorSize replies = generator_measure(placement, backend, layout->replies);
    return (GeneratorSize){max_i64(rollouts.workspace_bytes, replies.workspace_bytes),
                           rollouts.own_bytes + replies.own_bytes};
}

static TrainMemory rank_measure(const PlannerInput *input, const TrainLayout *layout, int rank)
{
    Pool pool = {0};
    const Backend *backend = &input->resources->backend;
    Mesh mesh = mesh_create(layout->parallel.mesh, rank, NULL);
    Placement placement = placement_create(&pool, input->model, input->numerics, mesh);
    ExecutorSize size = executor_measure(&placement, backend, layout->executor);
    GeneratorSize generators = train_memory_generators(&placement, backend, layout);
    TrainMemory memory = {
        .state = train_state_measure(&placement, backend, layout->parallel.shard),
        .activations = size.device_bytes,
        .generation = max_i64(0, generators.workspace_bytes - size.workspace_bytes) + generators.own_bytes,
        .process = process_bytes(input->resources, &placement.mesh),
    };
    if (!objective_needs_reference(&input->stage->objective))
        memory.state.reference = 0;
    if (!backend_is_gpu(backend)) {
        memory.activations += size.host_bytes;
        BatchShape shape = layout->executor.shape;
        int64_t rows = dp_local_sequences(&mesh, shape.batch_size).count;
        memory.data = dataset_bytes(&input->recipe->data) + batch_bytes(shape, rows);
        if (shape.is_weighted)
            memory.data += completion_batch_host_bytes(shape);
    }
    pool_free(&pool);
    return memory;
}

/* The first replica has the largest shards and the most sequences, positions, heads and experts, so only the
 * tensor-parallel ranks have to be compared. */
TrainMemory train_memory_measure(const PlannerInput *input, const TrainLayout *layout, int pipeline_index,
                                 int64_t limit)
{
    Mesh mesh = mesh_create(layout->parallel.mesh, 0, NULL);
    TrainMemory largest = {0};
    for (int index = 0; index < mesh.tensor.size && train_memory_total(&largest) <= limit; index++) {
        TrainMemory memory = rank_measure(input, layout, axis_rank(mesh.pipeline, pipeline_index) + index);
        if (train_memory_total(&memory) > train_memory_total(&largest))
            largest = memory;
    }
    return largest;
}
