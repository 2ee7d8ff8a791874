/* Attribute access, subscripts and slices. As in Jinja2, anything missing is undefined, but looking inside an undefined
 * value fails. */
#pragma once

#include "data/jinja/values/value.h"

/* Returns `owner.name`. A method hides a dict's key of the same name. */
Value value_attribute(Jinja *jinja, Value owner, Value name);

/* Returns `owner[key]`. A dict's key hides a method of the same name. */
Value value_item(Jinja *jinja, Value owner, Value key);

/* Returns `owner[start:stop:step]`. Each of the three may be absent or none. */
Value value_slice(Jinja *jinja, Value owner, Value start, Value stop, Value step);
