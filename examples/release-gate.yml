# A GitHub Actions workflow that releases a model only if `medagentrx check` accepts it.
#
# The ledger must outlive the job, or every run would start with a fresh budget. So the job runs on the
# custodian's machine, on files that the supervisor has put there, and checks out no code: whatever an
# agent can commit must not run beside the labels. Keep this file in a repository that agents cannot change.
name: release
on:
  workflow_dispatch:
    inputs:
      candidate:
        description: The folder that holds scores.parquet and model.yaml
        required: true

permissions: {}
concurrency: release

jobs:
  check:
    runs-on: [self-hosted, custodian]
    environment: release # give it required reviewers: each check spends alpha, pass or fail
    env:
      GUARD: /srv/guard
      CANDIDATE: ${{ inputs.candidate }}
    steps:
      # Any exit code but 0 fails the job. A re-run has the same id, so it gets the recorded verdict for
      # free, unless a later release has retired that model. The comparator is the model released last,
      # whose scores the ledger holds. The figures stay out of the job's log, because they must never reach an agent.
      - run: |
          umask 077
          medagentrx check "$GUARD/change-plan.yaml" \
            --candidate "$CANDIDATE/scores.parquet" --model-meta "$CANDIDATE/model.yaml" \
            --request-id "ci-$GITHUB_RUN_ID" --json > "$GUARD/check-$GITHUB_RUN_ID.json"

  publish:
    needs: check
    runs-on: ubuntu-latest
    steps:
      - run: echo "Accepted. Put the steps that publish the model here."
