/* The stored models that read images, and their data. */
#pragma once

#include "tests/launch/support/test_server.h"

/* Enters a folder with copies of vit, llava, llava-frozen, their recipes, pictures and captions.jsonl. */
void vision_suite_enter(void);
#define VISION_SUITE(name) TestSuite(name, .init = vision_suite_enter, .fini = suite_leave, .timeout = 600)

#define CLASSES "minx-train classes.yaml --json "
#define CAPTIONS "minx-train captions.yaml --json "
#define FROZEN "minx-train captions-frozen.yaml --json "
