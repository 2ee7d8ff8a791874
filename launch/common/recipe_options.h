/* The rows of an option table that name a recipe, for settings with the members `recipe` and `overrides`. */
#pragma once

#include "core/fields.h"

#define RECIPE_ARGUMENT(Settings)                                                                             \
    {                                                                                                         \
        "RECIPE", FIELD_TEXT, offsetof(Settings, recipe), .required = true, .help = "the recipe, a YAML file" \
    }

#define SET_OPTION(Settings)                                                                        \
    {                                                                                               \
        "--set", FIELD_TEXTS, offsetof(Settings, overrides),                                        \
            .placeholder = "KEY=VALUE",                                                             \
            .help = "override a key of the recipe, such as curriculum.0.steps=100; may be repeated" \
    }
