#!/usr/bin/env bash
# Plants each kind of fault in a small manual, and expects links.sh and examples.sh to fail on it and name its line.
# Usage: tests/docs/planted.sh BUILD
# The backquotes here are Markdown's.
# shellcheck disable=SC2016
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
build=$(realpath -- "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p docs/guides

page() {
    printf '%s\n' "${@:2}" >"$1"
}

# The command must fail, and name exactly the faults on standard input.
faults_expect() {
    local output
    if output=$("$@" 2>&1 </dev/null); then
        echo "$1 passed a broken manual" >&2
        return 1
    fi
    diff <(sort) <(grep -E '^(README|docs/[a-z/]+)\.md(:[0-9]| )' <<<"$output" | sort -u) || { echo "$output" && return 1; }
}

page README.md '[a](docs/a.md#the-x_y-key-1) [gone](docs/gone.md) `[code](none)` [web](https://example.org/none)' \
    '[b](docs/a.md#comment) ![picture](none.png)' '[name]: docs/a.md#none'
page docs/a.md '# The `x_y` key?' '## The x_y key' '```sh' '# comment' '[code](none)' '```' \
    '[up](../README.md) [here](#the-x_y-key) [third](#the-x_y-key-2)'
page docs/guides/orphan.md '[up](../a.md#the-x_y-key) [beside](a.md)'
faults_expect "$here/links.sh" . <<'END'
README.md:1: the link docs/gone.md leads to no file
README.md:2: the link docs/a.md#comment leads to no heading
README.md:2: the link none.png leads to no file
README.md:3: the link docs/a.md#none leads to no heading
docs/a.md:7: the link #the-x_y-key-2 leads to no heading
docs/guides/orphan.md:1: the link a.md leads to no file
README.md has no link to docs/guides/orphan.md
END

page docs/sound.md '```sh' 'minx-train --version' '```' '<!-- not run: GPU -->' '```sh' 'false' '```'
page docs/flag.md '- A list:' '  ```sh' '  true' '  minx-generate runs/demo --promt a | cat' '  true' '  ```'
page docs/key.md '```yaml' 'optimizer: {weight_decy: 0}' '```'
page docs/whole.md '```yaml' '# whole.yaml' 'seed: 2' '```'
page docs/server.md '```sh' 'minx-serve runs/none' '```'
page docs/route.md '```sh' 'minx-serve runs/demo' 'curl localhost:8000/v1/none' '```'
page docs/exit.md '```sh' 'exit 0' '```'
page docs/marks.md '```bash' '```' '<!-- not run: slow -->' '```sh' '```' '<!-- not run: GPU -->' 'Text.' '```text'
faults_expect "$here/examples.sh" "$build" docs/{sound,flag,key,whole,server,route,exit,marks}.md <<'END'
docs/flag.md:4: this example failed
docs/flag.md did not run to its end
docs/key.md:1: this example failed
docs/key.md did not run to its end
docs/whole.md:1: this example failed
docs/whole.md did not run to its end
docs/server.md:2: this example failed
docs/server.md did not run to its end
docs/route.md:3: this example failed
docs/route.md did not run to its end
docs/exit.md did not run to its end
docs/marks.md:1: name this block's language: sh or yaml to run it, or text|json|c to show it
docs/marks.md:4: 'slow' is no reason not to run a block; give one of download|GPU|several hosts|build|benchmark|fragment
docs/marks.md:6: no fenced block follows this mark
docs/marks.md:8: this block is never closed
END
