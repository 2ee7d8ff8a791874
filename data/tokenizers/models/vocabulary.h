/* The hash tables of a tokenizer: its vocabulary, and maps from pairs for merges and tries. Each is made for a known
 * number of entries, and never grows. */
#pragma once

#include "core/buffer.h"
#include "core/math/random.h"

enum { NO_TOKEN = -1 };

uint64_t text_hash(Text text);

/* Maps ids to tokens, and tokens to ids. */
typedef struct {
    Text *texts;    /* by id; `bytes` is NULL where an id is unused */
    int32_t end;    /* the highest id, plus one */
    int32_t count;  /* the number of ids in use */
    int32_t *slots; /* the hash table, which holds ids plus one */
    uint64_t mask;
} Vocabulary;

/* Returns an empty vocabulary for ids below `capacity`. */
Vocabulary vocabulary_create(Pool *pool, int64_t capacity);

/* Adds a copy of the text. If two ids have the same text, the later one is found. */
void vocabulary_put(Pool *pool, Vocabulary *vocabulary, Text text, int32_t id);
/* Returns the id, or NO_TOKEN. */
int32_t vocabulary_find(const Vocabulary *vocabulary, Text text);

/* Finds the ids of the byte-fallback tokens, <0x00> to <0xFF>. */
void vocabulary_find_bytes(const Vocabulary *vocabulary, int32_t ids[256]);

/* An entry of a map from a pair of numbers to two numbers. For merges those are the rank and the merged token. */
typedef struct {
    uint64_t key; /* 0 in a free entry */
    int32_t index, token;
} PairEntry;

typedef struct {
    PairEntry *entries;
    uint64_t mask;
} PairMap;

PairMap pair_map_create(Pool *pool, int64_t capacity);

static inline uint64_t pair_key(int32_t left, int32_t right)
{
    return (uint64_t)(left + 1) << 32 | (uint32_t)right;
}

/* Returns the entry with this key, or else the free one where it belongs. */
static inline PairEntry *pair_map_entry(const PairMap *map, uint64_t key)
{
    uint64_t slot = random_mix(key) & map->mask;
    while (map->entries[slot].key && map->entries[slot].key != key)
        slot = (slot + 1) & map->mask;
    return &map->entries[slot];
}

/* Returns a trie of the texts, as a map from (node, byte) to the next node's index and the id of the text that ends
 * there. The root is node 0. */
PairMap trie_create(Pool *pool, const Text *texts, int32_t count);

/* Returns the child of `node` for this byte, or NULL. A NULL `node` is the root. */
static inline const PairEntry *trie_follow(const PairMap *trie, const PairEntry *node, char byte)
{
    const PairEntry *next = pair_map_entry(trie, pair_key(node ? node->index : 0, (unsigned char)byte));
    return next->key ? next : NULL;
}
