# audition finetune examples/finetune-reward.yaml
# The pairs are generated, from phrases that a language model wrote. Warm replies win.
base_model: openai-community/gpt2
dataset: finetune-pairs.jsonl
objective: reward
max_steps: 30
held_out_share: 0.2
optimizer:
  learning_rate: 5e-4
submit:
  model_repo: HuggingFaceTB/SmolLM2-135M-Instruct
