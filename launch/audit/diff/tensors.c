/* Reads both sides' tensors in chunks, and accumulates how far they lie apart. */
#include "launch/audit/diff/tensors.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/config/json.h"
#include "core/math/portable_math.h"
#include "core/text.h"
#include "launch/audit/common/output.h"
#include "launch/audit/diff/rounding.h"
#include "launch/audit/run_reader/tensor_reader.h"

typedef struct {
    TensorDifference tensor;
    double squares[2], gap_squares; /* the sums of the squares of each side, and of their difference */
} DiffAccumulator;

static void accumulator_add(DiffAccumulator *accumulator, const Slice *a, const Slice *b)
{
    TensorDifference *tensor = &accumulator->tensor;
    const float *left = a->values.data;
    const float *right = b->values.data;
    for (int64_t i = 0; i < tensor_numel(a->values); i++) {
        accumulator->squares[0] += (double)left[i] * left[i];
        accumulator->squares[1] += (double)right[i] * right[i];
        if (float_canonical_bits(left[i]) == float_canonical_bits(right[i]))
            continue;
        tensor->differing++;
        if (tensor->differing == 1) {
            tensor->first_row = a->first_row + i / a->global_columns;
            tensor->first_column = i % a->global_columns;
        }
        double gap = fabs((double)left[i] - right[i]);
        tensor->largest = isnan(gap) ? INFINITY : fmax(tensor->largest, gap);
        accumulator->gap_squares += gap * gap;
    }
    double scale = fmax(accumulator->squares[0], accumulator->squares[1]);
    if (accumulator->gap_squares == 0.0)
        tensor->relative = 0.0;
    else
        tensor->relative =
            isfinite(accumulator->gap_squares + scale) ? sqrt(accumulator->gap_squares / scale) : INFINITY;
    tensor->name = a->name;
    tensor->elements = a->global_rows * a->global_columns;
}

/* Returns an object from each tensor's name to its index. */
static const json_t *tensors_index(Pool *pool, SliceList tensors)
{
    json_t *index = json_own(pool, json_object());
    for (int i = 0; i < tensors.count; i++)
        json_object_set_new(index, tensors.items[i].name, json_integer(i));
    return index;
}

static void mismatch_add(Pool *pool, TensorDiff *difference, const char *name, const char *mismatch)
{
    TensorDifference tensor = {.name = name, .mismatch = mismatch, .largest = INFINITY, .relative = INFINITY};
    POOL_APPEND(pool, difference->items, difference->count, tensor);
}

/* Returns the tensors that both sides have in the same shape, and records the others as differences. */
static SliceList tensors_match(Pool *pool, const SliceList lists[2], TensorDiff *difference)
{
    SliceList common = {0};
    const json_t *indices[] = {tensors_index(pool, lists[0]), tensors_index(pool, lists[1])};
    for (const Slice *a = lists[0].items; a < lists[0].items + lists[0].count; a++) {
        const json_t *index = json_object_get(indices[1], a->name);
        const Slice *b = index ? &lists[1].items[json_integer_value(index)] : NULL;
        if (b && a->global_rows == b->global_rows && a->global_columns == b->global_columns)
            POOL_APPEND(pool, common.items, common.count, *a);
        else
            mismatch_add(pool, difference, a->name,
                         b ? pool_format(pool, "%lld x %lld -> %lld x %lld", (long long)a->global_rows,
                                         (long long)a->global_columns, (long long)b->global_rows,
                                         (long long)b->global_columns)
                           : "only in A");
    }
    for (const Slice *b = lists[1].items; b < lists[1].items + lists[1].count; b++)
        if (!json_object_get(indices[0], b->name))
            mismatch_add(pool, difference, b->name, "only in B");
    return common;
}

static bool is_weight(const TensorDifference *tensor)
{
    return strncmp(tensor->name, WEIGHTS_GROUP "/", strlen(WEIGHTS_GROUP "/")) == 0;
}

static int tensors_compare(const void *left, const void *right)
{
    const TensorDifference *a = left;
    const TensorDifference *b = right;
    if (is_weight(a) != is_weight(b))
        return is_weight(a) ? -1 : 1;
    if (a->relative != b->relative)
        return a->relative > b->relative ? -1 : 1;
    return strcmp(a->name, b->name);
}

static bool files_check(const Session *session, DiffSide *side, Error *error)
{
    Pool *pool = session->pool;
    ModelSource *source = &side->source;
    const char *damage = side->checkpoint ? run_checkpoint_shards_error(pool, side->checkpoint) : NULL;
    if (damage)
        return FAIL_RUN(error, "%s", damage);
    bool ok = source_match_weights(pool, session->log, &side->model, source, error);
    if (ok && source->container)
        ok = container_verify(session->log, source->container, VERIFY_ALWAYS, error);
    else if (ok && side->is_export)
        ok = source_verify(pool, session->log, &(World){.size = 1}, source, error);
    else if (ok)
        ok = checkpoint_index(&(World){.size = 1}, &source->checkpoint, error);
    return ok;
}

/* Checks the side's files, unless merging has, and lists its tensors. */
static bool weights_open(const Session *session, DiffSide *side, bool with_moments, SliceList *tensors, Error *error)
{
    Pool *pool = session->pool;
    if (!side->source.merge && !files_check(session, side, error))
        return false;
    if (with_moments)
        return run_checkpoint_list_tensors(pool, side->checkpoint, tensors, error);
    *tensors = model_full_slices(pool, &side->model, false);
    return true;
}

/* If one side holds a weight in lower precision, rounds the other's values to that dtype. Of two dtypes of one size,
 * B's is taken. */
static void slices_round(Pool *pool, const DiffSide sides[2], const Slice *const slices[2], StringList *rounded_to)
{
    Tensor values = slices[0]->values;
    const char *name = strchr(slices[0]->name, '/') + 1;
    DType types[] = {rounding_type(&sides[0].source, name), rounding_type(&sides[1].source, name)};
    if (types[0] == types[1] || memcmp(values.data, slices[1]->values.data, (size_t)tensor_bytes(values)) == 0)
        return;
    int lower = dtype_size(types[1]) <= dtype_size(types[0]) ? 1 : 0;
    rounding_apply(&sides[lower].source, name, slices[1 - lower]->values);
    const char *type = container_type_name(types[lower]);
    if (!string_list_contains(*rounded_to, type))
        POOL_APPEND(pool, rounded_to->items, rounded_to->count, type);
}

bool tensor_diff_find(const Session *session, DiffSide sides[2], TensorDiff *difference, Error *error)
{
    Pool *pool = session->pool;
    bool with_moments = sides[0].is_trained && sides[1].is_trained;
    SliceList lists[2];
    Backend *host = NULL;
    if (!weights_open(session, &sides[0], with_moments, &lists[0], error) ||
        !weights_open(session, &sides[1], with_moments, &lists[1], error) ||
        !host_backend_open(pool, session->world->threads, &host, error))
        return false;
    TensorDiff found = {0};
    SliceList common = tensors_match(pool, lists, &found);
    found.compared = found.count + common.count;
    DiffAccumulator *accumulators = POOL_NEW(pool, DiffAccumulator, common.count);
    TensorChunks a = tensor_chunks_begin(pool, common, TENSOR_CHUNK_FLOATS);
    TensorChunks b = tensor_chunks_begin(pool, common, TENSOR_CHUNK_FLOATS);
    while (tensor_chunks_next(&a) && tensor_chunks_next(&b)) {
        if (!source_read(&sides[0].source, host, a.slices, error) ||
            !source_read(&sides[1].source, host, b.slices, error))
            return false;
        for (int i = 0; i < a.slices.count; i++) {
            const Slice *slices[] = {&a.slices.items[i], &b.slices.items[i]};
            if (!with_moments)
                slices_round(pool, sides, slices, &found.rounded_to);
            accumulator_add(&accumulators[a.first + i], slices[0], slices[1]);
        }
    }
    for (int i = 0; i < common.count; i++)
        if (accumulators[i].tensor.differing)
            POOL_APPEND(pool, found.items, found.count, accumulators[i].tensor);
    if (found.count)
        qsort(found.items, (size_t)found.count, sizeof *found.items, tensors_compare);
    *difference = found;
    return true;
}

static json_t *tensor_json(const TensorDifference *tensor)
{
    if (tensor->mismatch)
        return json_pack("{s:s,s:s}", "name", tensor->name, "mismatch", tensor->mismatch);
    return json_pack("{s:s,s:I,s:I,s:[I,I],s:o,s:o}", "name", tensor->name, "elements", (json_int_t)tensor->elements,
                     "differing", (json_int_t)tensor->differing, "first", (json_int_t)tensor->first_row,
                     (json_int_t)tensor->first_column, "largest", json_real_or_null(tensor->largest), "relative",
                     json_real_or_null(tensor->relative));
}

json_t *tensor_diff_json(const TensorDiff *difference, const DiffSide sides[2])
{
    json_t *list = json_array();
    for (int i = 0; i < difference->count; i++)
        json_array_append_new(list, tensor_json(&difference->items[i]));
    json_t *steps = json_array();
    for (int i = 0; i < 2; i++)
        json_array_append_new(steps, sides[i].checkpoint ? json_integer(sides[i].checkpoint->step) : json_null());
    return json_pack("{s:o,s:i,s:o,s:o}", "steps", steps, "compared", difference->compared, "rounded_to",
                     names_json(difference->rounded_to), "differing", list);
}

const char *tensor_difference_text(Pool *pool, const TensorDifference *tensor)
{
    if (tensor->mismatch)
        return pool_format(pool, "%s: %s", tensor->name, tensor->mismatch);
    return pool_format(pool, "%s: %s of %s elements, by up to %.3g, and by %.3g of its norm", tensor->name,
                       number_format_count(tensor->differing).text, number_format_count(tensor->elements).text,
                       tensor->largest, tensor->relative);
}
