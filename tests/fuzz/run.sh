#!/usr/bin/env bash
# Runs libFuzzer on the parsers of files from strangers, under the sanitizers. Inputs that fail go to build/fuzz.
# Usage: tests/fuzz/run.sh [SECONDS EACH [PARSER]...], where each parser is the name of a C file here.
set -euo pipefail
# shellcheck source=launch/setup.sh
source "$(dirname "$0")/../../launch/setup.sh"

seconds=${1:-600}
parsers=("${@:2}")
((${#parsers[@]})) || parsers=(adapter_config conversation file_list image megatron pickle rewards rows safetensors template tokenizer)
build=$project/build/fuzz
fixtures=$project/tests/fixtures

seeds_copy() {
    local parser=$1 corpus=$2 file record count=0
    case $parser in
    adapter_config)
        echo '{"peft_type": "LORA", "r": 2, "target_modules": "all-linear", "rank_pattern": {"0.*": 3}}' >"$corpus/all"
        echo '{"peft_type": "LORA", "target_modules": ["q_proj"], "target_parameters": ["down_proj"], "bias": "none",' \
            '"layers_to_transform": [1], "modules_to_save": ["norm"], "trainable_token_indices": [3]}' >"$corpus/some"
        ;;
    conversation)
        # The tokenizer has these two special tokens.
        for file in "$fixtures"/templates/*.jinja; do
            while read -r record; do
                count=$((count + 1))
                sed -E 's/<\|(im_end|eot_id)\|>/<\/s>/g; s/<\|(im_start|start_header_id)\|>/<s>/g' \
                    <(echo "$record") "$file" >"$corpus/seed-$count"
            done < <(head --quiet --lines=1 "$fixtures"/tables/{alpaca,calls,messages,prompts,sharegpt}.jsonl)
        done
        ;;
    file_list) printf '\1\0\0\0\0\0\0\0%0136d\2\0\0\1\0\0\0\0name\0/path\0' 0 >"$corpus/one" ;;
    image) cp "$fixtures"/images/kinds/* "$corpus" ;;
    megatron)
        for file in "$fixtures"/megatron/*.bin; do
            cat <(printf '%b' "\\0$(printf %o "$(stat --format=%s "$file")")") "$file" "${file%.bin}.idx" \
                >"$corpus/$(basename "$file")"
        done
        ;;
    pickle) cp "$fixtures"/formats/pickles/* "$corpus" ;;
    rewards)
        printf -- '-1,234.50' >"$corpus/number"
        printf '{"step":3,"split":"validation",' >"$corpus/line"
        ;;
    rows)
        cp "$fixtures"/tables/*.jsonl "$corpus"
        printf '[{\n "text": "a\\"]", "n": NaN\n}, {"tools": [1e999], "id": 99999999999999999999}]' >"$corpus/list"
        printf 'Title\n\nid;Prompt;completion\n1;"a ""b""\nc";5" d\n' >"$corpus/sheet"
        printf 'id\ttext\n1\t"a" b\n' >"$corpus/tabs"
        ;;
    safetensors) cp "$fixtures"/formats/{plain.safetensors,views.pt,legacy.pt} "$corpus" ;;
    template)
        cp "$fixtures"/templates/*.jinja "$corpus"
        split --lines=1 --suffix-length=4 "$fixtures/templates/cases.txt" "$corpus/case-"
        ;;
    tokenizer)
        for file in "$fixtures"/tokenizers/*/tokenizer.json; do
            cp "$file" "$corpus/$(basename "$(dirname "$file")")"
        done
        cat "$fixtures/tokenizers/gpt2-merges/vocab.json" <(printf '\0') "$fixtures/tokenizers/gpt2-merges/merges.txt" >"$corpus/merges"
        ;;
    esac
}

packages_install libcriterion-dev clang libclang-rt-dev libomp-dev
CC=clang CXX=clang++ cmake -S "$project" -B "$build" -G Ninja -DCMAKE_BUILD_TYPE=RelWithDebInfo \
    -DMINX_TESTS=ON -DMINX_SANITIZE=ON -DMINX_FUZZ=ON >/dev/null
cmake --build "$build" --target "${parsers[@]/#/fuzz-}"
for parser in "${parsers[@]}"; do
    corpus=$build/corpus/$parser
    mkdir -p "$corpus"
    seeds_copy "$parser" "$corpus"
    "$build/bin/fuzz-$parser" "$corpus" -max_total_time="$seconds" -timeout=20 -verbosity=0 -print_final_stats=1 \
        -artifact_prefix="$build/$parser-"
done
