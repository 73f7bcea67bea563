pccp_version: '1.0'
plan:
  id: TEST
  revision: 1
max_updates: 5
modifications:
- id: M1
  type: retrain_same_architecture
  automatic: true
- id: M2
  type: fine_tune
  automatic: false
data_management:
  locked_test_set:
    sha256: 5f76b6978997178a3f2e652c0c52fdc7b45ef29622a230e50638b4e03391dd06
    max_evaluations: 20
performance:
  alpha_total: 0.025
  criteria:
  - metric: auroc
    test: non_inferiority
    vs:
    - previous
    margin: 0.1
