#include "models/training/plan.h"

#include "core/number.h"

enum {
    /* Enough rows to repay packing each weight, and few enough that a unit's activations stay in cache. */
    PREFERRED_MICRO_BATCH_TOKENS = 1024,
    /* More threads need more sequences, since attention gives each a head of one. */
    PREFERRED_THREAD_TOKENS = 512,
    /* A GPU needs far more rows to fill it. Each chunk of logits also rereads the head's whole gradient. */
    GPU_MICRO_BATCH_TOKENS = 16384,
    CPU_CHUNK_LOGITS = 2 * MIB,
    GPU_CHUNK_LOGITS = 1 * GIB,
    /* A pipeline of P stages idles for P - 1 micro-batches a step, so each stage should have several. */
    MICRO_BATCHES_PER_STAGE = 4,
    /* Resident memory beyond what MINX takes itself, measured on Debian 12. */
    PROCESS_BYTES = 16 * MIB,
    MPI_BYTES = 10 * MIB,
    /* Allowances on a GPU, for kernels that are loaded on first use and for each link's buffers. */
    GPU_PROCESS_BYTES = 512 * MIB,
    GPU_LINK_BYTES = 1 * GIB,
};

static bool recipe_refuse(const Recipe *recipe, const char *key, Error *error)
{
    recipe_locate(recipe, key, error);
    return false;
}

/* The ranks go to the data axis if it is left open, since that one talks least; otherwise to the open axes in turn. */
static MeshShape mesh_choose(MeshShape asked, const Model *model, int64_t ranks)
{
    MeshShape shape = {max_i64(1, asked.data), max_i64(1, asked.tensor), max_i64(1, asked.pipeline)};
    int64_t spare = max_i64(1, ranks / mesh_shape_ranks(shape));
    if (asked.data == AUTOMATIC) {
        shape.data = spare;
        return shape;
    }
    if (asked.tensor == AUTOMATIC) {
        shape.tensor = asked.pipeline == AUTOMATIC ? placement_widest_tensor(model, spare) : spare;
        spare /= shape.tensor;
    }
    if (asked.pipeline == AUTOMATIC)
        shape.pipeline = spare;
    return shape;
}

static bool mesh_check(const Job *job, MeshShape shape, int ranks, Error *error)
{
    const Recipe *recipe = &job->recipe;
    if (recipe->parallel.context > 1)
        return FAIL_NODE(node_nearest(recipe->root, "parallel.context"), error,
                         "must be 1: context parallelism is not available");
    if (!placement_check_tensor(&job->model, shape.tensor, error))
        return recipe_refuse(recipe, "parallel.tensor", error);
    if (!placement_check_pipeline(&job->model, shape.pipeline, error))
        return recipe_refuse(recipe, "parallel.pipeline", error);
    if (mesh_shape_ranks(shape) == ranks)
        return true;
    long long group = shape.tensor * shape.pipeline;
    if (recipe->parallel.ranks.data == AUTOMATIC)
        error_set(error, ERROR_INPUT,
                  "tensor %lld x pipeline %lld needs a multiple of %lld ranks and this job has %d; use mpirun -n %lld, "
                  "or change parallel",
                  (long long)shape.tensor, (long long)shape.pipeline, group, ranks, (long long)mesh_shape_ranks(shape));
    else
        error_set(error, ERROR_INPUT,
                  "data %lld x tensor %lld x pipeline %lld needs %lld ranks and this job has %d; use mpirun -n %lld, "
                  "or change parallel",
                  (long long)shape.data, (long long)shape.tensor, (long long)shape.pipeline, shape.data * group, ranks,
                  shape.data * group);
    return recipe_refuse(recipe, "parallel", error);
}

static Workload workload_choose(const Recipe *recipe, const Plan *plan, const Stage *stage, int64_t most_tokens)
{
    const Parallel *parallel = &plan->parallel;
    int64_t share = divide_up(stage->batch_size, parallel->ranks.data);
    int64_t most = recipe->parallel.micro_batch;
    if (most == AUTOMATIC) {
        int64_t fewest = parallel->ranks.pipeline > 1 ? MICRO_BATCHES_PER_STAGE * parallel->ranks.pipeline : 1;
        most = max_i64(1, min_i64(most_tokens / stage->sequence_length, divide_up(share, fewest)));
        most = divide_up(share, divide_up(share, most));
    }
    return (Workload){stage_shape(stage, &recipe->data), min_i64(most, share), parallel->recompute == RECOMPUTE_FULL,
                      plan->world->on_gpus ? most_tokens * GPU_CHUNK_LOGITS / GPU_MICRO_BATCH_TOKENS
                                           : CPU_CHUNK_LOGITS};
}

int64_t memory_plan_total(const MemoryPlan *memory)
{
    const StateBytes *state = &memory->state;
    return state->weights + state->gradients + state->moments + state->buffers + memory->activations + memory->data +
           memory->process;
}

static int64_t process_bytes(const Backend *backend, const Plan *plan)
{
    MeshShape ranks = plan->parallel.ranks;
    int64_t links = (ranks.data > 1) + (ranks.tensor > 1) + (ranks.pipeline > 1);
    if (backend_is_gpu(backend))
        return GPU_PROCESS_BYTES + links * GPU_LINK_BYTES;
    return PROCESS_BYTES + (plan->resources.uses_mpi ? MPI_BYTES : 0) +
           backend->threads * backend->kernels.scratch_bytes;
}

static MemoryPlan rank_measure(const Job *job, const Backend *backend, Plan *plan, int rank)
{
    Pool pool = {0};
    MeshShape ranks = plan->parallel.ranks;
    Placement place = placement_create(&pool, &job->model, plan->numerics, mesh_create(ranks, rank, NULL));
    MemoryPlan memory = {
        .state = state_measure(&place, backend, plan->parallel.shard),
        .process = process_bytes(backend, plan),
    };
    int64_t on_host = !backend_is_gpu(backend);
    for (int i = 0; i < job->recipe.curriculum.count; i++) {
        ExecutorSize size = executor_measure(&place, backend, plan->workloads[i]);
        memory.activations = max_i64(memory.activations, size.device_bytes + on_host * size.host_bytes);
        memory.data =
            max_i64(memory.data, on_host * (dataset_bytes(&job->recipe.data) + batch_bytes(plan->workloads[i].shape)));
        double flops = size.flops * (double)(size.micro_batches + ranks.pipeline - 1);
        if (i == 0 && flops > plan->step_flops)
            plan->step_flops = flops;
    }
    pool_free(&pool);
    return memory;
}

/* Gives the sum of the stages' micro-batches and chunks, which falls whenever one of them does. */
static int64_t workloads_choose(const Job *job, Plan *plan, int64_t most_tokens)
{
    const Recipe *recipe = &job->recipe;
    int64_t sum = 0;
    for (int i = 0; i < recipe->curriculum.count; i++) {
        plan->workloads[i] = workload_choose(recipe, plan, &recipe->curriculum.stages[i], most_tokens);
        Workload *workload = &plan->workloads[i];
        int64_t logits = workload->micro_batch * workload->shape.length * job->model.vocabulary;
        int64_t chunk = min_i64(logits, max_i64(workload->chunk_logits, BLOCK_ROWS * job->model.vocabulary));
        sum += workload->micro_batch + chunk;
    }
    plan->parallel.micro_batch = plan->workloads[0].micro_batch;
    return sum;
}

/* Measures the first rank of each data axis, which has the largest shards and the most sequences. */
static void plan_measure(const Job *job, const Backend *backend, Plan *plan)
{
    MeshShape ranks = plan->parallel.ranks;
    plan->peak = 0;
    plan->step_flops = 0.0;
    for (int64_t stage = 0; stage < ranks.pipeline; stage++) {
        plan->memory[stage] = (MemoryPlan){0};
        for (int64_t index = 0; index < ranks.tensor; index++) {
            MemoryPlan memory = rank_measure(job, backend, plan, (int)(stage * ranks.data * ranks.tensor + index));
            if (memory_plan_total(&memory) > memory_plan_total(&plan->memory[stage]))
                plan->memory[stage] = memory;
        }
        plan->peak = max_i64(plan->peak, memory_plan_total(&plan->memory[stage]));
    }
    plan->peak = world_max(plan->world, plan->peak);
}

/* Shrinks the micro-batches until the plan fits or they can shrink no more. */
static bool plan_shrink(const Job *job, const Backend *backend, Plan *plan)
{
    int64_t preferred = plan->world->on_gpus
                            ? GPU_MICRO_BATCH_TOKENS
                            : max_i64(PREFERRED_MICRO_BATCH_TOKENS, PREFERRED_THREAD_TOKENS * backend->threads);
    for (int64_t tokens = preferred, measured = 0; tokens > 0; tokens /= 2) {
        int64_t size = workloads_choose(job, plan, tokens);
        if (size != measured)
            plan_measure(job, backend, plan);
        if (plan_fits(plan))
            return true;
        measured = size;
    }
    return false;
}

/* Tries the ways to save memory from the cheapest in time to the dearest, and stops at the first that fits. */
static void plan_search(const Job *job, const Backend *backend, Plan *plan)
{
    static const struct {
        ShardMode shard;
        RecomputeMode recompute;
    } ladder[] = {
        {SHARD_OPTIMIZER, RECOMPUTE_NONE},
        {SHARD_FULL, RECOMPUTE_NONE},
        {SHARD_OPTIMIZER, RECOMPUTE_FULL},
        {SHARD_FULL, RECOMPUTE_FULL},
    };
    const Parallel *asked = &job->recipe.parallel;
    Parallel smallest = plan->parallel;
    int64_t least = INT64_MAX;
    for (int i = 0; i < COUNT_OF(ladder); i++) {
        plan->parallel.shard = asked->shard ? asked->shard : ladder[i].shard;
        plan->parallel.recompute = asked->recompute ? asked->recompute : ladder[i].recompute;
        if (plan_shrink(job, backend, plan))
            return;
        if (plan->peak < least) {
            least = plan->peak;
            smallest = plan->parallel;
        }
    }
    plan->parallel = smallest;
    workloads_choose(job, plan, 1);
    plan_measure(job, backend, plan);
}

bool plan_create(Pool *pool, const World *world, const Job *job, Backend *backend, Resources resources, Plan *plan,
                 Error *error)
{
    const Recipe *recipe = &job->recipe;
    *plan = (Plan){.parallel = {mesh_choose(recipe->parallel.ranks, &job->model, resources.ranks), .context = 1},
                   .resources = resources,
                   .world = world};
    if (!world_agree(world, numerics_choose(recipe->numerics, world, backend, &plan->numerics, error), error))
        return error->kind == ERROR_INPUT && recipe_refuse(recipe, "numerics", error);
    if (!mesh_check(job, plan->parallel.ranks, resources.ranks, error))
        return false;
    plan->workloads = POOL_NEW(pool, Workload, recipe->curriculum.count);
    plan->memory = POOL_NEW(pool, MemoryPlan, plan->parallel.ranks.pipeline);
    Backend planned = backend_tracing(backend);
    planned.threads = resources.threads;
    plan_search(job, &planned, plan);
    return true;
}

bool plan_check_fits(const Plan *plan, const Job *job, Error *error)
{
    if (plan_fits(plan))
        return true;
    const Parallel *asked = &job->recipe.parallel;
    bool constrained = asked->shard == SHARD_OPTIMIZER || asked->recompute == RECOMPUTE_NONE || asked->micro_batch > 1;
    error_set(error, ERROR_INPUT,
              "the run does not fit in memory: a rank needs %s and has %s; %suse more hosts, or a smaller model or "
              "sequence_length",
              number_as_size(plan->peak).text, number_as_size(plan->resources.memory).text,
              constrained ? "set parallel.shard, recompute and micro_batch to auto, " : "");
    return recipe_refuse(&job->recipe, "parallel", error);
}
