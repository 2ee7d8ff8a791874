/* Hash tables with linear probing, for vocabularies, merges and tries. */
#include "data/tokenizers/models/vocabulary.h"

#include <stdio.h>

/* FNV-1a, with its weak low bits mixed. */
uint64_t text_hash(Text text)
{
    uint64_t hash = 0xcbf29ce484222325u;
    for (int64_t i = 0; i < text.size; i++)
        hash = (hash ^ (unsigned char)text.bytes[i]) * 0x100000001b3u;
    return hash ^ hash >> 32;
}

/* At least a third of a table stays free. */
static int64_t slots_needed(int64_t capacity)
{
    int64_t slots = 2;
    while (2 * slots < 3 * capacity)
        slots *= 2;
    return slots;
}

Vocabulary vocabulary_create(Pool *pool, int64_t capacity)
{
    int64_t slots = slots_needed(capacity);
    return (Vocabulary){
        .texts = POOL_NEW(pool, Text, capacity), .slots = POOL_NEW(pool, int32_t, slots), .mask = (uint64_t)slots - 1};
}

static int32_t *vocabulary_slot(const Vocabulary *vocabulary, Text text)
{
    uint64_t slot = text_hash(text) & vocabulary->mask;
    while (vocabulary->slots[slot] && !text_equal(vocabulary->texts[vocabulary->slots[slot] - 1], text))
        slot = (slot + 1) & vocabulary->mask;
    return &vocabulary->slots[slot];
}

void vocabulary_put(Pool *pool, Vocabulary *vocabulary, Text text, int32_t id)
{
    *vocabulary_slot(vocabulary, text) = id + 1;
    vocabulary->texts[id] = text_copy(pool, text);
    vocabulary->end = (int32_t)max_i64(vocabulary->end, id + 1);
    vocabulary->count++;
}

int32_t vocabulary_find(const Vocabulary *vocabulary, Text text)
{
    return *vocabulary_slot(vocabulary, text) - 1;
}

void vocabulary_find_bytes(const Vocabulary *vocabulary, int32_t ids[256])
{
    for (int byte = 0; byte < 256; byte++) {
        char name[8];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        ids[byte] = vocabulary_find(vocabulary, text_of(name));
    }
}

PairMap pair_map_create(Pool *pool, int64_t capacity)
{
    int64_t slots = slots_needed(capacity);
    return (PairMap){POOL_NEW(pool, PairEntry, slots), (uint64_t)slots - 1};
}

PairMap trie_create(Pool *pool, const Text *texts, int32_t count)
{
    int64_t bytes = 0;
    for (int32_t id = 0; id < count; id++)
        bytes += texts[id].size;
    /* Texts share most of their prefixes, so the nodes are built in an oversized map and then moved to one that fits.
     */
    Pool scratch = {0};
    PairMap oversized = pair_map_create(&scratch, bytes);
    int32_t nodes = 0;
    for (int32_t id = 0; id < count; id++) {
        PairEntry *node = NULL;
        for (int64_t i = 0; i < texts[id].size; i++) {
            uint64_t key = pair_key(node ? node->index : 0, (unsigned char)texts[id].bytes[i]);
            node = pair_map_entry(&oversized, key);
            if (!node->key) {
                nodes++;
                *node = (PairEntry){.key = key, .index = nodes, .token = NO_TOKEN};
            }
        }
        if (node)
            node->token = id;
    }
    PairMap trie = pair_map_create(pool, nodes);
    for (uint64_t slot = 0; slot <= oversized.mask; slot++)
        if (oversized.entries[slot].key)
            *pair_map_entry(&trie, oversized.entries[slot].key) = oversized.entries[slot];
    pool_free(&scratch);
    return trie;
}
