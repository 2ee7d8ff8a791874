#!/bin/sh
# Prints the 400 prompts that grpo.yaml trains on, one for each pair of numbers from 1 to 20, in a scattered order.
for i in $(seq 0 399); do
    pair=$((i * 149 % 400))
    a=$((pair / 20 + 1))
    b=$((pair % 20 + 1))
    printf '{"prompt": [{"role": "system", "content": "Reply with the sum."}, '
    printf '{"role": "user", "content": "%d + %d"}], "answer": %d}\n' "$a" "$b" $((a + b))
done
