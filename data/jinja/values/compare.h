/* Equality, order and membership, by Python's rules. */
#pragma once

#include "data/jinja/values/value.h"

/* These are bits, so that "<=" is ORDER_LESS | ORDER_EQUAL. A comparison with NaN has none of them. */
enum { ORDER_LESS = 1, ORDER_EQUAL = 2, ORDER_GREATER = 4 };

bool value_equal(Jinja *jinja, Value a, Value b);

/* Returns one of those bits, or 0. Fails for kinds that have no order. */
int value_order(Jinja *jinja, Value a, Value b);

bool value_contains(Jinja *jinja, Value container, Value item);

/* Returns a new list of the items in the order of their keys. The sort is stable. */
Value list_sort(Jinja *jinja, Value items, Value keys, bool descending);
