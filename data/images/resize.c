/* The algorithm is Pillow's (libImaging/Resample.c): one pass along each axis, with a filter that widens as the image
 * shrinks, weights in fixed point, and 8 bits between the passes. */
#include "data/images/resize.h"

#include "core/math/portable_math.h"

static double box(double x)
{
    return x > -0.5 && x <= 0.5;
}

static double triangle(double x)
{
    return fmax(1 - fabs(x), 0);
}

static double sinc(double x)
{
    return x == 0 ? 1 : portable_sin(x * PORTABLE_PI) / (x * PORTABLE_PI);
}

static double lanczos(double x)
{
    return x >= -3 && x < 3 ? sinc(x) * sinc(x / 3) : 0;
}

/* Pillow has these two constants in single precision. */
static double hamming(double x)
{
    if (x == 0)
        return 1;
    return fabs(x) < 1 ? sinc(x) * (0.54f + 0.46f * portable_cos(x * PORTABLE_PI)) : 0;
}

/* Keys' cubic with a = -1/2. */
static double cubic(double x)
{
    x = fabs(x);
    if (x < 1)
        return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
}

/* Costella's Magic Kernel Sharp, of 2013 and of 2021. */
static double magic_2013(double x)
{
    x = fabs(x);
    if (x < 0.5)
        return 17.0 / 16 - 7.0 / 4 * (x * x);
    if (x < 1.5)
        return (1 - x) * (7.0 / 4 - x);
    return x < 2.5 ? -1.0 / 8 * ((x - 2.5) * (x - 2.5)) : 0;
}

static double magic_2021(double x)
{
    x = fabs(x);
    if (x < 0.5)
        return 577.0 / 576 - 239.0 / 144 * (x * x);
    if (x < 1.5)
        return 35.0 / 36 * (x - 1) * (x - 239.0 / 140);
    if (x < 2.5)
        return 1.0 / 6 * (x - 2) * (65.0 / 24 - x);
    if (x < 3.5)
        return 1.0 / 36 * (x - 3) * (x - 15.0 / 4);
    return x < 4.5 ? -1.0 / 288 * ((x - 4.5) * (x - 4.5)) : 0;
}

static const struct {
    double (*weight)(double x);
    double support;
} filters[RESAMPLE_COUNT] = {
    [RESAMPLE_LANCZOS] = {lanczos, 3},      [RESAMPLE_BILINEAR] = {triangle, 1},
    [RESAMPLE_BICUBIC] = {cubic, 2},        [RESAMPLE_BOX] = {box, 0.5},
    [RESAMPLE_HAMMING] = {hamming, 1},      [RESAMPLE_MKS2013] = {magic_2013, 2.5},
    [RESAMPLE_MKS2021] = {magic_2021, 4.5},
};

/* Of a sum's 32 bits, 8 hold the level and 2 the filters' overshoot. */
enum { WEIGHT_BITS = 22, WEIGHT_ONE = 1 << WEIGHT_BITS };

/* What one line of the result is mixed from. A line is a row or a column. */
typedef struct {
    Range lines; /* of the image, counted from the first that the axis needs */
    const int32_t *weights;
    int32_t background; /* the weight of the canvas around the image */
} Taps;

/* The plan for resizing along one axis. All its lengths count lines. */
typedef struct {
    int64_t canvas;
    int64_t resized;
    Range image;    /* within the canvas */
    Range wanted;   /* within the resized canvas */
    int64_t margin; /* the black lines before those */
    Range needed;   /* within the image */
    Taps *taps;     /* for each wanted line */
} ResizeAxis;

/* Turns the weights of some lines of the canvas into taps on the image and one weight for the background. */
static Taps taps_clip(const ResizeAxis *axis, Range lines, const int32_t *weights)
{
    Range inside = range_intersect(lines, axis->image);
    Taps taps = {{inside.first - axis->image.first, inside.count},
                 weights + (inside.count ? inside.first - lines.first : 0)};
    for (int64_t i = 0; i < lines.count; i++)
        taps.background += range_contains(inside, lines.first + i) ? 0 : weights[i];
    return taps;
}

/* Pillow adds up the steps, and the rounding of that sum decides ties. */
static void taps_nearest(ResizeAxis *axis)
{
    static const int32_t whole = WEIGHT_ONE;
    double step = (double)axis->canvas / (double)axis->resized;
    double center = step / 2;
    for (int64_t line = 0; line < range_end(axis->wanted); line++) {
        if (line >= axis->wanted.first)
            axis->taps[line - axis->wanted.first] = taps_clip(axis, (Range){(int64_t)center, 1}, &whole);
        center += step;
    }
}

static void taps_filtered(Pool *pool, ResizeAxis *axis, Resample resample)
{
    double step = (double)axis->canvas / (double)axis->resized;
    double filter_scale = fmax(step, 1);
    double support = filters[resample].support * filter_scale;
    int64_t max_taps = 2 * (int64_t)ceil(support) + 1;
    double *exact = POOL_NEW(pool, double, max_taps);
    int32_t *weights = POOL_NEW(pool, int32_t, max_taps * axis->wanted.count);
    for (int64_t i = 0; i < axis->wanted.count; i++, weights += max_taps) {
        double center = ((double)(axis->wanted.first + i) + 0.5) * step;
        int64_t first = max_i64((int64_t)(center - support + 0.5), 0);
        int64_t count = min_i64((int64_t)(center + support + 0.5), axis->canvas) - first;
        double total = 0;
        for (int64_t tap = 0; tap < count; tap++) {
            exact[tap] = filters[resample].weight(((double)(first + tap) - center + 0.5) * (1 / filter_scale));
            total += exact[tap];
        }
        for (int64_t tap = 0; total != 0 && tap < count; tap++)
            weights[tap] = (int32_t)(exact[tap] / total * WEIGHT_ONE + copysign(0.5, exact[tap] / total));
        axis->taps[i] = taps_clip(axis, (Range){first, count}, weights);
    }
}

static ResizeAxis axis_plan(Pool *pool, int64_t image, int64_t canvas, int64_t resized, int64_t output,
                            Resample resample)
{
    ResizeAxis axis = {.canvas = canvas,
                       .resized = resized,
                       .image = {(canvas - image) / 2, image},
                       .wanted = {max_i64(resized - output, 0) / 2, min_i64(resized, output)},
                       .margin = ceil_div(max_i64(output - resized, 0), 2)};
    axis.taps = POOL_NEW(pool, Taps, axis.wanted.count);
    if (resample == RESAMPLE_NEAREST || canvas == resized)
        taps_nearest(&axis);
    else
        taps_filtered(pool, &axis, resample);

    int64_t first = min_i64(axis.taps[0].lines.first, image);
    int64_t end = first;
    for (int64_t i = 0; i < axis.wanted.count; i++) {
        Range *lines = &axis.taps[i].lines;
        end = lines->count ? range_end(*lines) : end;
        lines->first = lines->count ? lines->first - first : 0;
    }
    axis.needed = (Range){first, end - first};
    return axis;
}

/* Part of an image. */
typedef struct {
    uint8_t *pixels;
    int64_t pitch; /* bytes from one row to the next */
    ImageSize size;
} ImageView;

static ImageView view_of(Image image, Range rows, Range columns)
{
    int64_t pitch = image.size.width * IMAGE_CHANNELS;
    int64_t corner = rows.count && columns.count ? rows.first * pitch + columns.first * IMAGE_CHANNELS : 0;
    return (ImageView){image.pixels + corner, pitch, {rows.count, columns.count}};
}

static ImageView view_create(Pool *pool, ImageSize size)
{
    return (ImageView){POOL_NEW(pool, uint8_t, image_values(size)), size.width * IMAGE_CHANNELS, size};
}

/* Integer sums are the same at any vector width. */
#ifdef __x86_64__
#define VECTORIZED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORIZED
#endif

enum { BLOCK_PIXELS = 32, BLOCK_VALUES = BLOCK_PIXELS * IMAGE_CHANNELS };

/* Computes up to a block of one row of the result. `background` repeats the colour for a whole block. */
static inline __attribute__((always_inline)) void block_mix(const uint8_t *source, int64_t pitch, const Taps *taps,
                                                            const uint8_t *background, int64_t values,
                                                            uint8_t *restrict target)
{
    int32_t sums[BLOCK_VALUES];
    for (int64_t i = 0; i < values; i++)
        sums[i] = WEIGHT_ONE / 2 + taps->background * background[i];
    for (int64_t tap = 0; tap < taps->lines.count; tap++) {
        const uint8_t *row = source + (taps->lines.first + tap) * pitch;
        int32_t weight = taps->weights[tap];
        for (int64_t i = 0; i < values; i++)
            sums[i] += weight * row[i];
    }
    for (int64_t i = 0; i < values; i++) {
        int32_t level = sums[i] >> WEIGHT_BITS;
        level = level < 0 ? 0 : level;
        target[i] = (uint8_t)(level > UINT8_MAX ? UINT8_MAX : level);
    }
}

VECTORIZED static void rows_mix(ImageView source, const Taps *taps, const uint8_t *background, ImageView target)
{
    int64_t values = target.size.width * IMAGE_CHANNELS;
    for (int64_t y = 0; y < target.size.height; y++) {
        uint8_t *row = target.pixels + y * target.pitch;
        int64_t x = 0;
        for (; x + BLOCK_VALUES <= values; x += BLOCK_VALUES)
            block_mix(source.pixels + x, source.pitch, &taps[y], background, BLOCK_VALUES, row + x);
        block_mix(source.pixels + x, source.pitch, &taps[y], background, values - x, row + x);
    }
}

/* Transposes `size`, which is the source's. */
static void view_transpose(ImageView source, ImageSize size, ImageView target)
{
    for (int64_t x = 0; x < size.width; x++)
        for (int64_t y = 0; y < size.height; y++)
            memcpy(target.pixels + x * target.pitch + y * IMAGE_CHANNELS,
                   source.pixels + y * source.pitch + x * IMAGE_CHANNELS, IMAGE_CHANNELS);
}

/* Vectors want rows, so a strip at a time is transposed, mixed and transposed back. */
static void columns_mix(Pool *pool, ImageView source, const Taps *taps, const uint8_t *background, ImageView target)
{
    ImageView strip = view_create(pool, (ImageSize){source.size.width, BLOCK_PIXELS});
    ImageView mixed = view_create(pool, (ImageSize){target.size.width, BLOCK_PIXELS});
    for (int64_t y = 0; y < target.size.height; y += BLOCK_PIXELS) {
        int64_t rows = min_i64(BLOCK_PIXELS, target.size.height - y);
        view_transpose((ImageView){source.pixels + y * source.pitch, source.pitch},
                       (ImageSize){rows, source.size.width}, strip);
        rows_mix(strip, taps, background, mixed);
        view_transpose(mixed, (ImageSize){target.size.width, rows},
                       (ImageView){target.pixels + y * target.pitch, target.pitch});
    }
}

void image_resize(Image image, ResizeOptions resize, Image output)
{
    Pool pool = {0};
    ResizeAxis down = axis_plan(&pool, image.size.height, resize.canvas.height, resize.resized.height,
                                output.size.height, resize.resample);
    ResizeAxis across = axis_plan(&pool, image.size.width, resize.canvas.width, resize.resized.width, output.size.width,
                                  resize.resample);
    uint8_t background[BLOCK_VALUES];
    for (int i = 0; i < BLOCK_VALUES; i++)
        background[i] = resize.background[i % IMAGE_CHANNELS];
    memset(output.pixels, 0, (size_t)image_values(output.size));
    ImageView source = view_of(image, down.needed, across.needed);
    ImageView target =
        view_of(output, (Range){down.margin, down.wanted.count}, (Range){across.margin, across.wanted.count});

    /* The order changes the rounding, so it is Pillow's. A line of plain canvas stays plain in the first pass. */
    int64_t rows_lost = down.canvas - down.resized;
    if (rows_lost > 0 && rows_lost > 2 * (across.canvas - across.resized)) {
        ImageView between = view_create(&pool, (ImageSize){target.size.height, source.size.width});
        rows_mix(source, down.taps, background, between);
        columns_mix(&pool, between, across.taps, background, target);
    } else {
        ImageView between = view_create(&pool, (ImageSize){source.size.height, target.size.width});
        columns_mix(&pool, source, across.taps, background, between);
        rows_mix(between, down.taps, background, target);
    }
    pool_free(&pool);
}
