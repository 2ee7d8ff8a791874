/* Renders a run as one HTML page, which holds no script and loads no other file. */
#pragma once

#include "launch/audit/report/curves.h"
#include "launch/audit/run_reader/run_reader.h"

Text report_page_render(Pool *pool, const RunReader *run, const Curves *curves);
