/* The routes that describe the served model. */
#pragma once

#include "launch/serve/http/request.h"

/* GET /v1/models */
bool models_list_handle(HttpRequest *request, Error *error);

/* GET /v1/models/ID */
bool models_retrieve_handle(HttpRequest *request, Error *error);
