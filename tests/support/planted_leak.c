/* Must fail under the sanitizers: it shows that a leak in a Criterion test fails the run. */
#include <criterion/criterion.h>
#include <stdlib.h>

static void *volatile lost;

Test(planted, leak)
{
    lost = malloc(1234);
    cr_assert_not_null(lost);
    lost = NULL;
}
