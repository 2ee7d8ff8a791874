/* The rows of an option table that name a recipe, for settings with the members `recipe` and `overrides`. */
#pragma once

#include "core/config/fields.h"

#define RECIPE_ARGUMENT(Settings)                                                                                      \
    {                                                                                                                  \
        FIELD("RECIPE", FIELD_STRING, offsetof(Settings, recipe)), .required = true, .help = "the recipe, a YAML file" \
    }

#define SET_OPTION(Settings)                                                                        \
    {                                                                                               \
        FIELD("--set", FIELD_STRING_LIST, offsetof(Settings, overrides)),                           \
            .metavar = "KEY=VALUE",                                                                 \
            .help = "override a key of the recipe, such as curriculum.0.steps=100; may be repeated" \
    }
