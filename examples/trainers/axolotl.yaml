# axolotl train examples/trainers/axolotl.yaml
# The rows come from: tokenloom run ... --output out/rows --max-length 2048
base_model: HuggingFaceTB/SmolLM2-135M-Instruct
tokenizer_config: out/rows/tokenizer
datasets:
  # With no `type`, the rows are taken as they are.
  - path: out/rows
    split: train
# At least the max length, since Axolotl drops longer rows.
sequence_len: 2048
micro_batch_size: 2
gradient_accumulation_steps: 1
learning_rate: 2.0e-5
output_dir: out/model
