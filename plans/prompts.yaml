# The guard runs each prompt or program itself, against a language model on this machine, and grades its text.
# Replace the fingerprints, the current prompt's SHA-256, and the endpoint's address and model.
pccp_version: "1.0"
plan: {id: PROMPTS-1, revision: 1}
task: graded
outcome: {grader: exact}
max_updates: 1
modifications:
  - {id: M1, type: retrain_same_architecture, automatic: true}
endpoint:
  url: http://127.0.0.1:8080/v1
  models: [the-name-at-the-endpoint]
  remote: false
  max_tokens: 512
  max_characters: 100000
  max_calls: 8
  concurrency: 8
  seconds: 120
model:
  inputs: [question, context]
  current:
    sha256: "2222222222222222222222222222222222222222222222222222222222222222"
data_management:
  locked_test_set:
    sha256: "0000000000000000000000000000000000000000000000000000000000000000"
    max_evaluations: 20
  release_test_set:
    sha256: "1111111111111111111111111111111111111111111111111111111111111111"
    max_evaluations: 2
performance:
  alpha_total: 0.025
  criteria:
    - {metric: mean_grade, test: non_inferiority, vs: [previous, anchor], margin: 0.02}
    - {metric: unusable_rate, test: non_inferiority, vs: [previous, anchor], margin: 0.05}
