# A nightly mix of eight sources. docs/guide/night.md walks through it.
tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct
chat_template: examples/cookbook/tools.jinja  # SmolLM2's own cannot show tool calls
output: out/mix
max_length: 256
mix_by: rows
dedup: true
shuffle: true

sources:
  support:  # ShareGPT, exported anew every night
    inputs: examples/mix/support.jsonl
    system: You answer for a wool shop.
    weight: 4
  general:  # Alpaca
    inputs: examples/sft.jsonl
    limit: 8
    weight: 2
  quiz:  # a CSV table, whose columns become a question and an answer
    inputs: examples/cookbook/quiz.csv
    set:
      instruction: "{{ question }}\nA. {{ A }}\nB. {{ B }}\nC. {{ C }}"
      output: "{{ answer }}. {{ record[answer] }}"
    weight: 1
  chosen:  # preference pairs, of which the better answer is trained
    inputs: examples/pairs.jsonl
    column: {output: chosen}
    ignore_field: rejected
    weight: 1
  rated:  # chats with scores
    inputs: examples/cookbook/rated_chats.jsonl
    where: score >= 4
    train_on: last
    weight: 1
  agent:  # traces with tool calls
    inputs: examples/cookbook/traces.jsonl
    where: resolved
    overflow: drop
    repeat: 1
  identity:  # two chats that should be seen often
    inputs: examples/mix/identity.jsonl
    dedup: false
    repeat: 3
  handbook:  # plain text, as replay
    inputs: examples/mix/handbook.jsonl
    task: text
    min_length: 8
    repeat: 1
