# A GitHub Actions workflow that deploys a model only if it was released, and is still in service.
#
# The ledger must outlive the job, or every run would start with a fresh budget. So `check` runs on the
# custodian's machine, on files that the supervisor has put there, and checks out no code: whatever an
# agent can commit must not run beside the labels. Keep this file in a repository that agents cannot change.
name: release
on:
  workflow_dispatch:
    inputs:
      candidate:
        description: The folder that holds model.onnx and model.yaml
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
      # Any exit code but 0 fails the job: 1 is FAILED, 2 OUTSIDE_PLAN, 3 bad input and 4 PENDING.
      #
      # PENDING means that the model passed, but gained more than the plan's `max_gain` or needs approvals.
      # It has no certificate yet. Someone other than the person who started the run reads the report, runs
      # `medagentrx approve --by NAME --reason TEXT --out FOLDER` on the report's folder, and re-runs this job.
      # A re-run has the same id, so it gets the recorded verdict, as it now stands, for free.
      #
      # The report and the figures stay out of the log and the artifact: they must never reach an agent.
      - run: |
          umask 077
          out="$GUARD/check-$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT"
          code=0
          medagentrx check "$GUARD/change-plan.yaml" \
            --model "$CANDIDATE/model.onnx" --model-meta "$CANDIDATE/model.yaml" --by "$GITHUB_ACTOR" \
            --request-id "ci-$GITHUB_RUN_ID" --out "$out" --json > "$out.json" || code=$?
          if [ "$code" = 4 ]; then
            echo "::notice::PENDING. Read $out/report.html, run medagentrx approve --out $out, and re-run this job."
          fi
          [ "$code" = 0 ] || exit "$code"
          mkdir -p "$RUNNER_TEMP/release"
          cp "$out/model.onnx" "$out/certificate.json" "$RUNNER_TEMP/release"
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: ${{ runner.temp }}/release

  deploy:
    needs: check
    runs-on: [self-hosted, deploy] # it needs the `medagentrx` command, but no ledger and no patient's data
    env:
      # The key that `init` printed. Keep it in the repository's settings: one that came with the model proves nothing.
      PUBLIC_KEY: ${{ vars.MEDAGENTRX_PUBLIC_KEY }}
      # Where `medagentrx serve` runs. This job may be re-run long after the check, so it asks the guard now.
      GUARD_URL: ${{ vars.MEDAGENTRX_URL }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: release
          path: release
      # Stops the job unless these very bytes were released under that key, are still in service and have no
      # alarm. It exits 1 if they are not, and 3 if the guard cannot be reached.
      - run: |
          medagentrx model verify release/model.onnx \
            --certificate release/certificate.json --public-key "$PUBLIC_KEY" --url "$GUARD_URL"
      - run: echo "Verified. Put the steps that deploy release/model.onnx here."
