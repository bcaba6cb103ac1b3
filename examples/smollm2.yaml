# audition deploy examples/smollm2.yaml
model_repo: HuggingFaceTB/SmolLM2-135M-Instruct
quantization: w8

# A relevance model, standing in for a trained reward model: it is small and public.
reward_repo: cross-encoder/ms-marco-MiniLM-L6-v2

generation_params:
  temperature: 0.7
  top_k: 40
  best_of: 4
  max_input_tokens: 512
  max_output_tokens: 48
