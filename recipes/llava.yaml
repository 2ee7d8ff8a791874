# Tunes LLaVA-1.5's projector and language model on conversations about images, with its vision tower frozen:
#   {"image": "images/1.jpg", "messages": [{"role": "user", "content": "What is this?"}, {"role": "assistant", "content": "A cat."}]}
# An image takes 576 of a sequence's tokens. The model needs several GPUs; --dry-run says whether yours will do.
output: runs/llava
model:
  from: llava-hf/llava-1.5-7b-hf
  freeze: [vision_tower]
data:
  sources:
    chats: {path: conversations.jsonl, validation: 0.01}
curriculum:
  - epochs: 1
    sequence_length: 2048
    batch_size: 64
    learning_rate: {peak: 2e-5, warmup_steps: 20}
optimizer: {weight_decay: 0}
eval: {every: 200}
