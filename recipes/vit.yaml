# Fine-tunes ViT-Base on photos/, which holds a folder of JPEG or PNG files for each class. The folders' names are the labels.
# With `freeze: vit` under `model`, only the new classifier head is trained, in about a third of the time.
output: runs/vit
model: {from: google/vit-base-patch16-224}
data:
  sources:
    photos: {path: photos, validation: 0.1}
curriculum:
  - epochs: 3
    batch_size: 32
    learning_rate: {peak: 1e-4, warmup_steps: 10}
eval: {every: 50}
