/* The manifest for people to read. */
#pragma once

#include "launch/common/program.h"

void manifest_print(const Session *session, json_t *manifest);
