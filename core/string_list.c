/* Searches, sorts and prints lists of strings. */
#include "core/string_list.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_WORD_BYTES = 64, MAX_PRINTED_ITEMS = 32 };

bool string_list_contains(StringList list, const char *string)
{
    for (int i = 0; i < list.count; i++)
        if (strcmp(list.items[i], string) == 0)
            return true;
    return false;
}

static int strings_compare(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void string_list_sort(StringList list)
{
    if (list.count)
        qsort(list.items, (size_t)list.count, sizeof *list.items, strings_compare);
}

bool string_list_bsearch(StringList sorted, const char *string)
{
    return sorted.count && bsearch(&string, sorted.items, (size_t)sorted.count, sizeof *sorted.items, strings_compare);
}

const char *string_list_format(Pool *pool, StringList list)
{
    const char *text = list.count ? list.items[0] : "nothing";
    for (int i = 1; i < list.count && i < MAX_PRINTED_ITEMS; i++)
        text = pool_format(pool, "%s%s%s", text, i + 1 == list.count ? " or " : ", ", list.items[i]);
    return list.count > MAX_PRINTED_ITEMS ? pool_format(pool, "%s and more", text) : text;
}

/* Returns the Levenshtein distance, ignoring case. It keeps one row of the table at a time. */
static int64_t edit_distance(const char *a, const char *b)
{
    int64_t length = (int64_t)strlen(b);
    if (length > MAX_WORD_BYTES || strlen(a) > MAX_WORD_BYTES)
        return INT64_MAX;
    int64_t row[MAX_WORD_BYTES + 1];
    for (int64_t j = 0; j <= MAX_WORD_BYTES; j++)
        row[j] = j;
    for (; *a; a++) {
        int64_t diagonal = row[0];
        row[0]++;
        for (int64_t j = 1; j <= length; j++) {
            bool is_same = tolower((unsigned char)*a) == tolower((unsigned char)b[j - 1]);
            int64_t substitution = is_same ? diagonal : diagonal + 1;
            diagonal = row[j];
            row[j] = min_i64(substitution, min_i64(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

const char *text_closest_match(const char *word, StringList candidates)
{
    const char *closest = NULL;
    /* A word may be two edits away from its match, and a short word only one. */
    int64_t distance_to_beat = strlen(word) > 3 ? 3 : 2;
    for (int i = 0; i < candidates.count; i++) {
        int64_t distance = edit_distance(word, candidates.items[i]);
        if (distance < distance_to_beat) {
            distance_to_beat = distance;
            closest = candidates.items[i];
        }
    }
    return closest;
}
