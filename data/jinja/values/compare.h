/* Equality, order and membership, by Python's rules. */
#pragma once

#include "data/jinja/values/value.h"

/* Bits, so that "<=" is ORDER_LESS | ORDER_EQUAL. A comparison with NaN has none. */
enum { ORDER_LESS = 1, ORDER_EQUAL = 2, ORDER_GREATER = 4 };

bool value_equal(Jinja *jinja, Value a, Value b);

/* Fails for kinds that have no order. */
int value_order(Jinja *jinja, Value a, Value b);

bool value_contains(Jinja *jinja, Value whole, Value part);

/* A new list of the items in the order of their keys. Those with equal keys keep their order. */
Value list_sort(Jinja *jinja, Value items, Value keys, bool descending);
