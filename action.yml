# A composite action cannot run anything when the job ends, so follow it with:
#
#   - run: sbx destroy --auto-approve --discard
#     if: always()
name: sbx
description: Build sbx, put it on PATH, and apply the repository's sandboxes.

inputs:
  working-directory:
    description: The folder of the configuration.
    default: .
  instance:
    description: The instance's key, which later steps get as SBX_INSTANCE. By default it is the job's own.
    default: ""
  args:
    description: More arguments for sbx apply, such as --target web, split at spaces and line breaks.
    default: ""
  apply:
    description: Set it to false to only install sbx.
    default: "true"
  kubernetes:
    description: Set it to true to build the Kubernetes plugin too.
    default: "false"
  fix:
    description: Set it to false to never install an AppArmor profile for sbx, which needs sudo.
    default: "true"

outputs:
  instance:
    description: The instance's key.
    value: ${{ steps.build.outputs.instance }}

runs:
  using: composite
  steps:
    - id: build
      name: Build sbx
      shell: bash
      env:
        CGO_ENABLED: "0"
        GOTOOLCHAIN: auto # the runner's Go fetches the one that sbx needs, and the job keeps its own
        INSTANCE: ${{ inputs.instance }}
        KUBERNETES: ${{ inputs.kubernetes }}
      run: |
        bin="$RUNNER_TEMP/sbx-bin"
        go -C "$GITHUB_ACTION_PATH" build -o "$bin/sbx" ./cmd/sbx
        if [ "$KUBERNETES" = true ]; then
          go -C "$GITHUB_ACTION_PATH/plugins/kubernetes" build -o "$bin/sbx-plugin-kubernetes" .
        fi
        # The jobs of a matrix share all of their names.
        instance="${INSTANCE:-${SBX_INSTANCE:-$GITHUB_JOB-$GITHUB_RUN_ID-$RANDOM$RANDOM}}"
        if [[ "$instance" == *$'\n'* ]]; then
          echo "::error::The instance's key has a line break."
          exit 1
        fi
        echo "$bin" >>"$GITHUB_PATH"
        echo "SBX_INSTANCE=$instance" >>"$GITHUB_ENV"
        echo "instance=$instance" >>"$GITHUB_OUTPUT"

    - name: Allow sbx user namespaces
      if: inputs.fix == 'true'
      shell: bash
      run: |
        # With the variable, a failure would be annotated as an error.
        GITHUB_ACTIONS='' sbx doctor --fix --auto-approve </dev/null ||
          echo "::warning::sbx could not install its AppArmor profile, so localproc may lack user namespaces."

    - name: Apply
      if: inputs.apply == 'true'
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        ARGS: ${{ inputs.args }}
      run: |
        read -r -d '' -a args <<<"$ARGS" || true
        # The runner signals only the step's own process when a job is cancelled.
        exec sbx apply --auto-approve --discard "${args[@]}"
