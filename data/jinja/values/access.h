/* What is inside a value. As in Jinja2, anything missing is undefined, but looking inside an undefined value fails. */
#pragma once

#include "data/jinja/values/value.h"

/* `owner.name`, where a method hides a dict's key. */
Value value_attribute(Jinja *jinja, Value owner, Value name);

/* `owner[key]`, where a dict's key hides a method. */
Value value_item(Jinja *jinja, Value owner, Value key);

/* `owner[start:stop:step]`, where each of the three may be absent or none. */
Value value_slice(Jinja *jinja, Value owner, Value start, Value stop, Value step);
