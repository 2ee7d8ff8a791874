/* Seeded rows, reflections and seeded routing. */
#include "kernels/cuda/kernel.cuh"

#include "kernels/common/proof.h"

template <typename T> KERNEL(THREADS, 1) rows_draw(BY_VALUE NoiseArgs args)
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
    form_choose<1>(args->out.dtype, false, [&]<typename T, int N>(Form<T, N>) {
        LAUNCH(backend, rows_draw<T>, Launch{ceil_div(args->noise_rows.rows * args->out.columns, THREADS)}, *args);
    });
}

/* A warp for each row. */
template <typename T> KERNEL(THREADS, 1) rows_reflect(BY_VALUE ReflectArgs args)
{
    if (thread_index() / WARP >= args.seeded_rows.rows)
        return;
    const SeededRow *steer = seeded_row_at(args.seeded_rows, thread_index() / WARP);
    T *x = element<T>(args.x, steer->input.out_row);
    const float *mirror = element<float>(args.reflectors, steer->reflector);
    float along = 0.0f;
    float squares = 0.0f;
    for (int j = lane_index(); j < args.x.columns; j += WARP) {
        float value = load_one(mirror + j);
        along = fmaf(load_one(x + j), value, along);
        squares = fmaf(value, value, squares);
    }
    along = lanes_sum(along);
    float factor = reflection_factor(along, lanes_sum(squares));
    for (int j = lane_index(); j < args.x.columns; j += WARP)
        store_one(x + j, fmaf(factor, load_one(mirror + j), load_one(x + j)));
}

void cuda_reflect(Backend *backend, const ReflectArgs *args)
{
    form_choose<1>(args->x.dtype, false, [&]<typename T, int N>(Form<T, N>) {
        LAUNCH(backend, rows_reflect<T>, Launch{ceil_div(args->seeded_rows.rows, WARPS)}, *args);
    });
}

static KERNEL(THREADS, 1) ladders_write(BY_VALUE ForcedRoutingArgs args)
{
    int64_t index = thread_index() / args.logits.columns;
    int64_t expert = thread_index() % args.logits.columns;
    if (index >= args.seeded_rows.rows)
        return;
    const SeededRow *steer = seeded_row_at(args.seeded_rows, index);
    if (steer->route != NO_ROUTE)
        store_one(element<float>(args.logits, steer->input.out_row, expert),
                  forced_routing_logit(&args, steer, expert));
}

void cuda_ladder(Backend *backend, const ForcedRoutingArgs *args)
{
    LAUNCH(backend, ladders_write, Launch{ceil_div(args->seeded_rows.rows * args->logits.columns, THREADS)}, *args);
}
