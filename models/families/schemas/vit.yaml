# How transformers stores ViT. schema.h explains the keys.
prefix: vit.
tensors:
  vit.embeddings.patch_embeddings.projection.*: {ours: [vision.patches.*]}
  vit.embeddings.cls_token: {ours: [vision.class_token]}
  vit.embeddings.position_embeddings: {ours: [vision.positions]}
  vit.encoder.layer.*.layernorm_before.*: {ours: [vision.layers.*.attention_norm.*]}
  vit.encoder.layer.*.attention.attention.query.*: {ours: [vision.layers.*.q_proj.*]}
  vit.encoder.layer.*.attention.attention.key.*: {ours: [vision.layers.*.k_proj.*]}
  vit.encoder.layer.*.attention.attention.value.*: {ours: [vision.layers.*.v_proj.*]}
  vit.encoder.layer.*.attention.output.dense.*: {ours: [vision.layers.*.o_proj.*]}
  vit.encoder.layer.*.layernorm_after.*: {ours: [vision.layers.*.mlp_norm.*]}
  vit.encoder.layer.*.intermediate.dense.*: {ours: [vision.layers.*.up_proj.*]}
  vit.encoder.layer.*.output.dense.*: {ours: [vision.layers.*.down_proj.*]}
  vit.layernorm.*: {ours: [vision.last_norm.*]}
  classifier.*:
renamed:
  layers.: encoder.layer.
  attention.q_proj.: attention.attention.query.
  attention.k_proj.: attention.attention.key.
  attention.v_proj.: attention.attention.value.
  attention.o_proj.: attention.output.dense.
  mlp.fc1.: intermediate.dense.
  mlp.fc2.: output.dense.
ignored:
  - vit.pooler.dense.*
  - classifier.* # where a new one takes its place
