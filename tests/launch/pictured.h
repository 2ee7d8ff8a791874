/* The stored models that read images, and their data. */
#pragma once

#include "tests/launch/served.h"

/* Enters a folder with copies of vit, llava, llava-frozen, their recipes, pictures and captions.jsonl. */
void pictured_enter(void);
#define PICTURED_SUITE(name) TestSuite(name, .init = pictured_enter, .fini = suite_leave, .timeout = 600)

#define CLASSES "minx-train classes.yaml --json "
#define CAPTIONS "minx-train captions.yaml --json "
#define FROZEN "minx-train captions-frozen.yaml --json "
