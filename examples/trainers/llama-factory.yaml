# llamafactory-cli train examples/trainers/llama-factory.yaml
# The rows come from: tokenloom run ... --output out/rows --format arrow --profile llama-factory
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
# A local folder. Under `refresh`, that of one version.
tokenized_path: out/rows
# It must be given, and is not read.
dataset: unused
# A named template would replace the tokenizer's EOS or add tokens.
template: empty
stage: sft
finetuning_type: full
do_train: true
output_dir: out/model
