# How transformers stores LLaVA: under the names of llava-1.5, which versions 4 and 5 both read. schema.h explains the keys.
tensors:
  vision_tower.vision_model.embeddings.patch_embedding.weight: {ours: [vision.patches.weight]}
  vision_tower.vision_model.embeddings.class_embedding: {ours: [vision.class_token]}
  vision_tower.vision_model.embeddings.position_embedding.weight: {ours: [vision.positions]}
  vision_tower.vision_model.pre_layrnorm.*: {ours: [vision.first_norm.*]}
  vision_tower.vision_model.encoder.layers.*.layer_norm1.*: {ours: [vision.layers.*.attention_norm.*]}
  vision_tower.vision_model.encoder.layers.*.self_attn.out_proj.*: {ours: [vision.layers.*.o_proj.*]}
  vision_tower.vision_model.encoder.layers.*.layer_norm2.*: {ours: [vision.layers.*.mlp_norm.*]}
  vision_tower.vision_model.encoder.layers.*.mlp.fc1.*: {ours: [vision.layers.*.up_proj.*]}
  vision_tower.vision_model.encoder.layers.*.mlp.fc2.*: {ours: [vision.layers.*.down_proj.*]}
  vision_tower.vision_model.encoder.layers.*.self_attn.*.*: {ours: [vision.layers.*.*.*]}
  vision_tower.vision_model.post_layernorm.*: {ours: [vision.last_norm.*]}
  multi_modal_projector.*.*:
  language_model.model.*.weight: {ours: [model.*.weight]}
  language_model.model.layers.*.*.weight: {ours: [model.layers.*.*.weight]}
  language_model.model.layers.*.*.*.*: {ours: [model.layers.*.*.*.*]}
  language_model.lm_head.weight: {ours: [lm_head.weight], tied_to: language_model.model.embed_tokens.weight}
renamed:
  model.vision_tower.: vision_tower.
  vision_tower.vision_model.: vision_tower.
  vision_tower.: vision_tower.vision_model.
  model.multi_modal_projector.: multi_modal_projector.
  model.language_model.: language_model.model.
  language_model.lm_head.: lm_head.
  lm_head.: language_model.lm_head.
ignored:
  - vision_tower.vision_model.embeddings.position_ids
  - language_model.model.layers.*.self_attn.rotary_emb.inv_freq
