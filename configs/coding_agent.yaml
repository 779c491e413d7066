# A small model learns the example tasks in the built-in shell harness. Run it from the clone's root.
algorithm:
  name: GRPO
  batch_size: 16
  max_output_tokens: 48

llm:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  max_turns: 3

tasks:
  source: configs/tasks
  warm_start: solutions
  warm_epochs: 8

training:
  pop_size: 1
  max_steps: 6
  evo_steps: 3
