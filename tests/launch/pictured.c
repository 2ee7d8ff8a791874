#include "tests/launch/pictured.h"

void pictured_enter(void)
{
    shell_enter();
    shell_ok(
        "for name in vit llava llava-frozen pictures captions.jsonl classes.yaml captions.yaml captions-frozen.yaml;"
        " do cp -r '%s'/$name .; done && chmod -R u+w .",
        MODELS);
}
