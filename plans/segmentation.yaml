# The guard runs each model on images, and grades its masks against the references.
# Replace the fingerprints, the current model's SHA-256 and the folder of the files.
pccp_version: "1.0"
plan: {id: SEGMENTATION-1, revision: 1}
task: segmentation
outcome: {structures: {liver: 1, tumour: 2}, tolerance: 2, small_under: [500000, 1000]}
max_updates: 1
modifications:
  - {id: M1, type: retrain_same_architecture, automatic: true}
model:
  inputs: [image]
  current:
    sha256: "2222222222222222222222222222222222222222222222222222222222222222"
data_management:
  locked_test_set:
    sha256: "0000000000000000000000000000000000000000000000000000000000000000"
    max_evaluations: 20
  release_test_set:
    sha256: "1111111111111111111111111111111111111111111111111111111111111111"
    max_evaluations: 2
  files: {columns: [image], roots: [/data/ct], dicom_tags: [Manufacturer], in_manifest: false}
performance:
  alpha_total: 0.025
  criteria:
    - {metric: dice, test: non_inferiority, vs: [previous, anchor], margin: 0.02}
    - {metric: surface_dice, test: non_inferiority, vs: [previous, anchor], margin: 0.05}
    - {metric: failure_rate, test: non_inferiority, vs: [previous, anchor], margin: 0.05}
