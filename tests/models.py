"""The real tokenizers that the tests load by name."""

GPT2 = "openai-community/gpt2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BERT = "google-bert/bert-base-uncased"
T5 = "google/flan-t5-small"
ROBERTA = "FacebookAI/roberta-base"
XLMR = "FacebookAI/xlm-roberta-base"
SMOL3 = "HuggingFaceTB/SmolLM3-3B"
