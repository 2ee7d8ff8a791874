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
    double squares[2], apart;
} Tally;

static void tally_add(Tally *tally, const Slice *a, const Slice *b)
{
    TensorDifference *tensor = &tally->tensor;
    const float *left = a->values.data;
    const float *right = b->values.data;
    for (int64_t i = 0; i < tensor_numel(a->values); i++) {
        tally->squares[0] += (double)left[i] * left[i];
        tally->squares[1] += (double)right[i] * right[i];
        if (float_canonical_bits(left[i]) == float_canonical_bits(right[i]))
            continue;
        if (!tensor->differing++) {
            tensor->first_row = a->first_row + i / a->global_columns;
            tensor->first_column = i % a->global_columns;
        }
        double gap = fabs((double)left[i] - right[i]);
        tensor->largest = isnan(gap) ? INFINITY : fmax(tensor->largest, gap);
        tally->apart += gap * gap;
    }
    double scale = fmax(tally->squares[0], tally->squares[1]);
    tensor->relative = tally->apart == 0.0              ? 0.0
                       : isfinite(tally->apart + scale) ? sqrt(tally->apart / scale)
                                                        : INFINITY;
    tensor->name = a->name;
    tensor->elements = a->global_rows * a->global_columns;
}

/* From names to indices. */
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

/* Gives the tensors that both have in one shape, and records the others. */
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

static int tensors_order(const void *left, const void *right)
{
    const TensorDifference *a = left;
    const TensorDifference *b = right;
    if (is_weight(a) != is_weight(b))
        return is_weight(b) - is_weight(a);
    return a->relative != b->relative ? (a->relative < b->relative) - (a->relative > b->relative)
                                      : strcmp(a->name, b->name);
}

/* Checks the side's files, and lists its tensors. */
static bool weights_open(const Session *session, DiffSide *side, bool with_moments, SliceList *tensors, Error *error)
{
    Pool *pool = session->pool;
    ModelSource *source = &side->source;
    const char *fault = side->checkpoint ? run_checkpoint_shards_error(pool, side->checkpoint) : NULL;
    if (fault)
        return FAIL_RUN(error, "%s", fault);
    bool ok = source_match_weights(pool, session->log, &side->model, source, error);
    if (ok && source->container)
        ok = container_verify(session->log, source->container, VERIFY_ALWAYS, error);
    else if (ok && side->is_export)
        ok = source_verify(pool, session->log, &(World){.size = 1}, source, error);
    if (!ok)
        return false;
    if (with_moments)
        return run_checkpoint_list_tensors(pool, side->checkpoint, tensors, error);
    *tensors = model_full_slices(pool, &side->model, false);
    return true;
}

/* Where one side holds a weight in a narrower type, rounds the other's to that. Of two equally narrow, it is B's. */
static void slices_round(Pool *pool, const DiffSide sides[2], const Slice *const slices[2], StringList *rounded_to)
{
    Tensor values = slices[0]->values;
    const char *name = strchr(slices[0]->name, '/') + 1;
    DType types[] = {rounding_type(&sides[0].source, name), rounding_type(&sides[1].source, name)};
    if (types[0] == types[1] || memcmp(values.data, slices[1]->values.data, (size_t)tensor_bytes(values)) == 0)
        return;
    int narrow = dtype_size(types[1]) <= dtype_size(types[0]);
    rounding_apply(&sides[narrow].source, name, slices[!narrow]->values);
    const char *type = container_type_name(types[narrow]);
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
    Tally *tallies = POOL_NEW(pool, Tally, common.count);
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
            tally_add(&tallies[a.first + i], slices[0], slices[1]);
        }
    }
    for (int i = 0; i < common.count; i++)
        if (tallies[i].tensor.differing)
            POOL_APPEND(pool, found.items, found.count, tallies[i].tensor);
    if (found.count)
        qsort(found.items, (size_t)found.count, sizeof *found.items, tensors_order);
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
