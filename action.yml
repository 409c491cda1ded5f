name: evalgate
description: Gate a change against main's results, and keep main's results for the next one.

inputs:
  args:
    description: More arguments for evalgate. Quotes group words; nothing is expanded.
    default: ""
  working-directory:
    description: Where evalgate runs.
    default: "."
  regression:
    description: any or significant. By default, the project's setting.
    default: ""
  repeats:
    description: Runs of each case in a baseline. Empty leaves it to the suites.
    default: "5"
  branches:
    description: Branches that keep a baseline besides the default one, separated by spaces.
    default: ""
  trust-older-baseline:
    description: If true, another commit's baseline may excuse a miss when the base commit has none.
    default: "false"
  name:
    description: Names the baseline and the artifact. Give each gate of a repository its own.
    default: evalgate
  shard:
    description: I/N runs that share of the cases, and merge gives the verdict on all shares.
    default: ""

outputs:
  exit-code:
    description: evalgate's exit code, with which the step also ends.
    value: ${{ steps.gate.outputs.exit-code }}
  reports:
    description: The folder that holds junit.xml, evals.json, summary.md and evals.html.
    value: ${{ steps.plan.outputs.reports }}

# Every value reaches the scripts through the environment, so none can be read as a command.
runs:
  using: composite
  steps:
    - name: Install evalgate, unless the project has
      shell: bash
      run: command -v evalgate > /dev/null || python -m pip install "$GITHUB_ACTION_PATH" || exit 2

    - name: Choose the baseline
      id: plan
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        GATE_NAME: ${{ inputs.name }}
        GATE_SHARD: ${{ inputs.shard }}
        GATE_BRANCHES: ${{ inputs.branches }}
        GATE_TRUST_OLDER: ${{ inputs.trust-older-baseline }}
        DEFAULT_BRANCH: ${{ github.event.repository.default_branch }}
        BASE_BRANCH: ${{ github.event.pull_request.base.ref || github.event.merge_group.base_ref }}
        BASE_COMMIT: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha }}
      run: bash "$GITHUB_ACTION_PATH/scripts/action/plan.sh"

    - name: Restore the baseline
      id: restore
      uses: actions/cache/restore@v6
      with:
        path: .evalgate-baseline/report.json
        key: ${{ steps.plan.outputs.base-key }}
        restore-keys: |
          ${{ steps.plan.outputs.base-key }}
          ${{ steps.plan.outputs.branch-key }}
          ${{ steps.plan.outputs.default-key }}

    - name: Download the shards' reports
      if: inputs.shard == 'merge'
      uses: actions/download-artifact@v8
      with:
        pattern: ${{ inputs.name }}-shard-*
        merge-multiple: true
        path: ${{ steps.plan.outputs.shards }}

    - name: Run the gate
      id: gate
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        GATE_ARGS: ${{ inputs.args }}
        GATE_REGRESSION: ${{ inputs.regression }}
        GATE_REPEATS: ${{ inputs.repeats }}
        GATE_TRUST_OLDER: ${{ inputs.trust-older-baseline }}
        GATE_SHARD: ${{ inputs.shard }}
        GATE_REPORTS: ${{ steps.plan.outputs.reports }}
        GATE_SHARDS: ${{ steps.plan.outputs.shards }}
        GATE_ROLE: ${{ steps.plan.outputs.role }}
        GATE_BASE_KEY: ${{ steps.plan.outputs.base-key }}
        GATE_FOUND_KEY: ${{ steps.restore.outputs.cache-matched-key }}
      run: bash "$GITHUB_ACTION_PATH/scripts/action/gate.sh"

    - name: Save the baseline
      if: ${{ !cancelled() && steps.gate.outputs.save == 'true' }}
      uses: actions/cache/save@v6
      with:
        path: .evalgate-baseline/report.json
        key: ${{ steps.plan.outputs.save-key }}

    - name: Upload the reports
      if: ${{ !cancelled() && steps.gate.outputs.exit-code != '' }}
      # A full artifact store does not change the verdict. `merge` notices a missing shard.
      continue-on-error: true
      uses: actions/upload-artifact@v7
      with:
        name: ${{ steps.plan.outputs.artifact }}
        path: ${{ steps.plan.outputs.reports }}
