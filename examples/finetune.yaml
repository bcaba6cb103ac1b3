# audition finetune examples/finetune.yaml
# The dialogues are generated, from phrases that a language model wrote.
base_model: HuggingFaceTB/SmolLM2-135M-Instruct
dataset: finetune-dialogues.jsonl
objective: sft
max_length: 128
load_in_bits: 8
max_steps: 12
checkpoint_steps: 4
held_out_share: 0.1
lora:
  r: 16
  alpha: 32
optimizer:
  learning_rate: 5e-4
  batch_size: 4
submit:
  model_name: Sailor
