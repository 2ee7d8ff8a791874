/* Gaussian noise, Householder reflections and forced MoE routing, which proofs of compute use. */
#include "kernels/cuda/common/kernel.cuh"

template <typename T> KERNEL(THREADS, 1) noise_kernel(BY_VALUE NoiseArgs args)
{
    int64_t width = args.out.columns;
    int64_t index = thread_index() / width;
    int64_t column = thread_index() % width;
    if (index >= args.noise_rows.rows)
        return;
    const NoiseRow *noise = noise_row_at(args.noise_rows, index);
    store_one(element<T>(args.out, noise->out_row, column), noise_value(noise, width, column));
}

void cuda_noise(Backend *backend, const NoiseArgs *args)
{
    dispatch_packing<1>(args->out.dtype, false, [&]<typename T, int N>(Packing<T, N>) {
        LAUNCH(backend, noise_kernel<T>, Launch{ceil_div(args->noise_rows.rows * args->out.columns, THREADS)}, *args);
    });
}

/* Each row has a warp. */
template <typename T> KERNEL(THREADS, 1) reflect_kernel(BY_VALUE ReflectArgs args)
{
    if (thread_index() / WARP >= args.seeded_rows.rows)
        return;
    const SeededRow *seeded = seeded_row_at(args.seeded_rows, thread_index() / WARP);
    T *x = element<T>(args.x, seeded->input.out_row);
    const float *reflector = element<float>(args.reflectors, seeded->reflector);
    float dot = 0.0f;
    float squares = 0.0f;
    for (int j = lane_index(); j < args.x.columns; j += WARP) {
        float value = load_one(reflector + j);
        dot = fmaf(load_one(x + j), value, dot);
        squares = fmaf(value, value, squares);
    }
    dot = warp_reduce_sum(dot);
    float factor = reflection_factor(dot, warp_reduce_sum(squares));
    for (int j = lane_index(); j < args.x.columns; j += WARP)
        store_one(x + j, fmaf(factor, load_one(reflector + j), load_one(x + j)));
}

void cuda_reflect(Backend *backend, const ReflectArgs *args)
{
    dispatch_packing<1>(args->x.dtype, false, [&]<typename T, int N>(Packing<T, N>) {
        LAUNCH(backend, reflect_kernel<T>, Launch{ceil_div(args->seeded_rows.rows, WARPS)}, *args);
    });
}

static KERNEL(THREADS, 1) forced_routing_kernel(BY_VALUE ForcedRoutingArgs args)
{
    int64_t index = thread_index() / args.logits.columns;
    int64_t expert = thread_index() % args.logits.columns;
    if (index >= args.seeded_rows.rows)
        return;
    const SeededRow *seeded = seeded_row_at(args.seeded_rows, index);
    if (seeded->route != NO_ROUTE)
        store_one(element<float>(args.logits, seeded->input.out_row, expert),
                  forced_routing_logit(&args, seeded, expert));
}

void cuda_forced_routing(Backend *backend, const ForcedRoutingArgs *args)
{
    LAUNCH(backend, forced_routing_kernel, Launch{ceil_div(args->seeded_rows.rows * args->logits.columns, THREADS)},
           *args);
}
