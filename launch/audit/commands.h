/* The commands of minx-audit. Each is in the file of its name, or in command.c in the folder of its name. */
#pragma once

#include "launch/common/program.h"

extern const Program verify_command;
extern const Program diff_command;
extern const Program replay_command;
extern const Program report_command;
extern const Program lock_command;
extern const Program manifest_command;
extern const Program kernels_command;
extern const Program probe_command;
extern const Program roofline_command;
extern const Program poc_matrix_command;
