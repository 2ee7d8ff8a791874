/* Command-line parsing and --help, from tables of fields. A key that starts with "--" is an option, and any other is a
 * positional argument. Options take "--name value" or "--name=value", and booleans take no value. */
#pragma once

#include <stdio.h>

#include "core/config/fields.h"

typedef struct {
    const Field *fields;
    void *target;
    StringList *given; /* if not NULL, options_parse lists here the keys that the arguments name */
} OptionGroup;

/* Parses `arguments`, which exclude the program's name. Required ones are checked separately, so that --help works
 * without them. */
MUST_CHECK bool options_parse(Pool *pool, StringList arguments, const OptionGroup *groups, int group_count,
                              Error *error);

/* Fails if a required argument is missing. Only string fields may be required. */
MUST_CHECK bool options_check_required(const OptionGroup *groups, int group_count, Error *error);

void options_print_help(FILE *stream, const OptionGroup *groups, int group_count);
