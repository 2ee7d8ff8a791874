/* Gathers the class labels from the image caches of all sources. */
#include "data/sources/labels.h"

#include <stdlib.h>
#include <string.h>

#include "core/config/json.h"
#include "core/number.h"

/* Each source has two: its train split's, and its validation split's, which may be NULL or the same again. */
static const ImageCache *image_cache_at(const Dataset *dataset, int index)
{
    const DataSource *source = &dataset->sources[index / 2];
    const TokenCache *cache = index % 2 ? source->validation.token_cache : source->train.token_cache;
    return cache ? &cache->images : NULL;
}

static bool label_is_number(const char *label)
{
    return strspn(label, "0123456789") == strlen(label);
}

static int numbers_compare(const void *left, const void *right)
{
    const char *a = *(const char *const *)left;
    const char *b = *(const char *const *)right;
    return strlen(a) != strlen(b) ? (int)strlen(a) - (int)strlen(b) : strcmp(a, b);
}

StringList dataset_labels(Pool *pool, const Dataset *dataset)
{
    json_t *seen = json_own(pool, json_object());
    StringList labels = {0};
    bool all_numbers = true;
    for (int i = 0; i < 2 * dataset->names.count; i++) {
        const ImageCache *images = image_cache_at(dataset, i);
        for (int j = 0; images && j < images->label_list.count; j++) {
            const char *label = images->label_list.items[j];
            if (!json_object_get(seen, label))
                POOL_APPEND(pool, labels.items, labels.count, label);
            json_object_set_new(seen, label, json_true());
            all_numbers &= label_is_number(label);
        }
    }
    string_list_sort(labels);
    if (all_numbers && labels.count)
        qsort((void *)labels.items, (size_t)labels.count, sizeof *labels.items, numbers_compare);
    return labels;
}

const char *dataset_assign_label_ids(Dataset *dataset, StringList known, bool takes_ids)
{
    json_t *ids = json_object();
    for (int i = known.count - 1; i >= 0; i--)
        json_object_set_new(ids, known.items[i], json_integer(i));
    const char *unknown = NULL;
    for (int i = 0; i < 2 * dataset->names.count; i++) {
        const ImageCache *images = image_cache_at(dataset, i);
        for (int j = 0; images && j < images->label_list.count; j++) {
            const char *label = images->label_list.items[j];
            const json_t *named = json_object_get(ids, label);
            int64_t id = json_integer_value(named);
            if (named || (takes_ids && label_is_number(label) && number_parse_integer(label, &id) && id < known.count))
                images->class_ids[j] = (int32_t)id;
            else if (!unknown)
                unknown = label;
        }
    }
    json_decref(ids);
    return unknown;
}
