# Reinforcement learning (GRPO) on a published chat model, through a LoRA adapter. It runs on a laptop. The model is
# rewarded for giving the sum of two numbers within 12 tokens. Each line of the data is {"prompt": ..., "answer": ...}.
#   sh recipes/sums.sh >sums.jsonl
#   minx-train recipes/grpo.yaml --set data.sources.sums.path=sums.jsonl
output: runs/grpo
model:
  from: HuggingFaceTB/SmolLM2-135M-Instruct
  lora: {rank: 16, alpha: 32}
data:
  sources:
    sums: {path: data/sums.jsonl, validation: 0.2}
curriculum:
  - name: reinforce
    objective: {name: grpo, group_size: 8, max_tokens: 12, reward: {match: contains}}
    steps: 60
    sequence_length: 128
    batch_size: 3 # prompts
    learning_rate: {peak: 2e-4, final: 2e-5, warmup_steps: 3}
optimizer: {weight_decay: 0}
eval: {every: 10}
