/* A run as one HTML page, which holds no script and asks for no other file. */
#pragma once

#include "launch/audit/report/curves.h"
#include "launch/audit/run_reader/run_reader.h"

Text report_page_render(Pool *pool, const RunReader *dossier, const Curves *curves);
