/* A run as one HTML page, which holds no script and asks for no other file. */
#pragma once

#include "launch/audit/dossier/dossier.h"
#include "launch/audit/report/curves.h"

Text page_compose(Pool *pool, const Dossier *dossier, const Curves *curves);
