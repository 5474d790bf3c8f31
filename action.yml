# A composite action cannot run a command when the job ends, so follow it with:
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
  cache:
    description: Set it to true to restore and save localproc's cached setups and caches. Pull requests can then read them.
    default: "false"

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

    - id: cache
      name: Choose the cache's folder
      if: inputs.cache == 'true'
      shell: bash
      env:
        SCOPE: ${{ github.workflow }} ${{ github.job }} ${{ inputs.working-directory }} ${{ toJSON(matrix) }}
      run: |
        dir="${SBX_CACHE_DIR:-$RUNNER_TEMP/sbx-cache}"
        [[ "$dir" == /* ]] || dir="$PWD/$dir"
        scope="$({ echo "$SCOPE"; cat /etc/os-release 2>/dev/null || true; } | cksum)"
        echo "SBX_CACHE_DIR=$dir" >>"$GITHUB_ENV"
        echo "dir=$dir" >>"$GITHUB_OUTPUT"
        echo "prefix=sbx-$RUNNER_OS-$RUNNER_ARCH-${scope%% *}-" >>"$GITHUB_OUTPUT"

    # This one saves the folder when the job has succeeded. What is saved never changes, so each commit has a key.
    # Services' data is left out, since no other state could use it.
    - name: Restore the cache
      if: inputs.cache == 'true'
      uses: actions/cache@v4
      with:
        path: |
          ${{ steps.cache.outputs.dir }}/localproc-caches/*
          !${{ steps.cache.outputs.dir }}/localproc-caches/*-i[0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f]
        key: ${{ steps.cache.outputs.prefix }}${{ github.sha }}
        restore-keys: ${{ steps.cache.outputs.prefix }}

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
