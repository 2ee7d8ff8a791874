/* Tiny images, and digests of what transformers and Pillow make of them. generate.py beside them writes both. */
#pragma once

#include <stdlib.h>

#include "core/sha256.h"
#include "data/images/image.h"
#include "tests/support/suite.h"

#define IMAGES SOURCE_FOLDER "/tests/fixtures/images/"

/* `list` is "kinds" or "processors". */
static inline const Node *image_cases(const char *list)
{
    Node *root = NULL;
    ASSERT_OK(json_read(test_pool(), IMAGES "expected.json", &root, test_error()));
    cr_assert_gt(node_get(root, list)->count, 20);
    return node_get(root, list);
}

static inline ImageSize case_size(const Node *example)
{
    return (ImageSize){strtol(node_get(example, "height")->text, NULL, 10),
                       strtol(node_get(example, "width")->text, NULL, 10)};
}

static inline bool digest_matches(const void *bytes, int64_t count, const Node *start)
{
    return strncmp(sha256_of(bytes, count).hex, start->text, strlen(start->text)) == 0;
}
