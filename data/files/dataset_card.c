/* Matches a folder's files against the `data_files` of a dataset card's configs. */
#include "data/files/dataset_card.h"

#include <fnmatch.h>
#include <string.h>
#include <strings.h>

#include "core/config/yaml.h"
#include "core/text.h"

/* Hugging Face datasets knows a split by the same words. */
static const char *const split_words[SPLIT_NONE][5] = {
    [SPLIT_TRAINING] = {"train", "training"},
    [SPLIT_VALIDATION] = {"validation", "valid", "val", "dev"},
    [SPLIT_TEST] = {"test", "testing", "eval", "evaluation"},
};

static DataSplit split_of_word(const char *word, size_t size)
{
    for (DataSplit split = 0; split < SPLIT_NONE; split++)
        for (const char *const *known = split_words[split]; *known; known++)
            if (strlen(*known) == size && strncasecmp(word, *known, size) == 0)
                return split;
    return SPLIT_NONE;
}

/* A part with the words of two splits, such as train_test_split, names neither. */
DataSplit split_of_path(const char *path)
{
    DataSplit found = SPLIT_NONE;
    bool is_mixed = false;
    for (;; path++) {
        size_t size = strcspn(path, "/-._ 0123456789");
        DataSplit split = split_of_word(path, size);
        is_mixed |= split != SPLIT_NONE && found != SPLIT_NONE && split != found;
        if (is_mixed)
            found = SPLIT_NONE;
        else if (split != SPLIT_NONE)
            found = split;
        path += size;
        if (!*path || (*path == '/' && found != SPLIT_NONE))
            return found;
        is_mixed &= *path != '/';
    }
}

/* One split of one config, with those of its files that are present. */
typedef struct {
    const Node *config;
    const char *split;   /* NULL where the config names none */
    const char *pattern; /* the first of its patterns, for messages */
    StringList files;
} CardSplit;

typedef struct {
    Pool *pool;
    const char *folder;
    StringList files;
    CardSplit *candidates;
    int count;
} Card;

/* Returns the card's YAML, from the line feed before its first key. It is empty if there is none. */
static const char *card_read(Pool *pool, const char *folder)
{
    Text text;
    if (!text_read(pool, path_join(pool, folder, "README.md"), DOCUMENT_MAX_BYTES, &text, &(Error){0}) ||
        strncmp(text.bytes, "---\n", 4) != 0)
        return "";
    const char *start = text.bytes + strlen("---");
    const char *end = strstr(start, "\n---");
    return end ? pool_strndup(pool, start, (size_t)(end - start)) : "";
}

bool dataset_card_exists(const char *folder)
{
    static const char *const keys[] = {
        "\nconfigs:", "\ndataset_info:", "\nlicense:", "\npretty_name:", "\nsize_categories:", "\ntask_categories:"};
    Pool pool = {0};
    const char *card = card_read(&pool, folder);
    bool exists = false;
    for (int i = 0; i < COUNT_OF(keys); i++)
        exists |= strstr(card, keys[i]) != NULL;
    pool_free(&pool);
    return exists;
}

/* Parses only from `configs` on, since the features before it may be many. Where that fails, the files' names decide.
 */
static const Node *configs_read(Pool *pool, const char *folder)
{
    Node *root = NULL;
    const char *start = strstr(card_read(pool, folder), "\nconfigs:");
    return start && yaml_parse_argument(pool, start, "README.md", &root, &(Error){0}) ? node_get(root, "configs")
                                                                                      : NULL;
}

/* A double star crosses folders. */
static bool pattern_matches(Pool *pool, const char *pattern, const char *file)
{
    pattern += strncmp(pattern, "./", 2) == 0 ? 2 : 0;
    const char *stars = strstr(pattern, "**/");
    if (!stars)
        return fnmatch(pattern, file, strstr(pattern, "**") ? 0 : FNM_PATHNAME) == 0;
    Pool mark = *pool;
    bool matches = fnmatch(pattern, file, 0) == 0 ||
                   fnmatch(pool_format(pool, "%.*s%s", (int)(stars - pattern), pattern, stars + 3), file, 0) == 0;
    pool_rewind(pool, mark);
    return matches;
}

/* `paths` is a pattern, a list of them, or NULL for all. */
static void candidate_add(Card *card, const Node *config, const char *split, const Node *paths)
{
    Pool *pool = card->pool;
    StringList patterns = {0};
    const char *folder = node_get_string(config, "data_dir", "");
    for (int i = 0; i < (paths && paths->kind == NODE_LIST ? paths->count : 1); i++) {
        const Node *path = paths && paths->kind == NODE_LIST ? paths->children[i] : paths;
        if (!path || path->kind == NODE_SCALAR)
            POOL_APPEND(pool, patterns.items, patterns.count, path_join(pool, folder, path ? path->text : "**"));
    }
    CardSplit candidate = {config, split, patterns.count ? patterns.items[0] : ""};
    for (int i = 0; i < card->files.count; i++) {
        bool matches = false;
        for (int j = 0; !matches && j < patterns.count; j++)
            matches = pattern_matches(pool, patterns.items[j], card->files.items[i]);
        if (matches)
            POOL_APPEND(pool, candidate.files.items, candidate.files.count, card->files.items[i]);
    }
    if (candidate.files.count)
        POOL_APPEND(pool, card->candidates, card->count, candidate);
}

static void config_add(Card *card, const Node *config)
{
    const Node *files = node_get(config, "data_files");
    bool by_splits = files && files->count && (files->kind == NODE_MAP || files->children[0]->kind == NODE_MAP);
    if (!by_splits)
        candidate_add(card, config, NULL, files);
    for (int i = 0; by_splits && i < files->count; i++) {
        const Node *entry = files->children[i];
        if (files->kind == NODE_MAP)
            candidate_add(card, config, entry->key, entry);
        else
            candidate_add(card, config, node_get_string(entry, "split", NULL), node_get(entry, "path"));
    }
}

/* A config that is marked as the default is best, then one that is named "default". */
static int config_score(const Node *config)
{
    if (strcasecmp(node_get_string(config, "default", ""), "true") == 0)
        return 2;
    return strcmp(node_get_string(config, "config_name", "default"), "default") == 0 ? 1 : 0;
}

/* The wanted split's usual name is best, then a synonym, then the nearest stand-in. `name` may be NULL. */
static int split_score(const char *name, DataSplit wanted)
{
    if (!name || strcmp(name, wanted == SPLIT_TRAINING ? "train" : "validation") == 0)
        return 4;
    DataSplit split = split_of_path(name);
    if (split == wanted)
        return 3;
    DataSplit stand_in = wanted == SPLIT_TRAINING ? SPLIT_NONE : SPLIT_TEST;
    return split == stand_in ? 2 : 1;
}

/* Higher is better, and the config weighs more than the split. */
static int candidate_score(const CardSplit *candidate, DataSplit wanted)
{
    return 8 * config_score(candidate->config) + split_score(candidate->split, wanted);
}

bool dataset_card_select_files(Pool *pool, const char *folder, DataSplit wanted, StringList *files, bool *is_split,
                               Error *error)
{
    Card card = {pool, folder, *files};
    const Node *configs = configs_read(pool, folder);
    for (int i = 0; configs && i < configs->count; i++)
        config_add(&card, configs->children[i]);
    *is_split = false;
    if (!card.count)
        return true;
    const CardSplit *best = card.candidates;
    for (int i = 1; i < card.count; i++)
        if (candidate_score(&card.candidates[i], wanted) > candidate_score(best, wanted))
            best = &card.candidates[i];
    StringList ties = {0};
    for (int i = 0; i < card.count; i++)
        if (candidate_score(&card.candidates[i], wanted) == candidate_score(best, wanted) && ties.count < 8)
            POOL_APPEND(pool, ties.items, ties.count,
                        pool_format(pool, "'%s'", path_join(pool, folder, card.candidates[i].pattern)));
    *is_split = best->split != NULL;
    *files = best->files;
    return ties.count < 2 ||
           FAIL_INPUT(error, "the data set in %s has several configs or splits, and no default; name one, such as %s",
                      folder[0] ? folder : ".", string_list_format(pool, ties));
}
