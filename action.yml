name: otel-agent-diff
description: Compare agent runs with their baselines, and write the report to the job summary.

inputs:
  baseline:
    description: A trace file, a card or a directory of those.
    required: true
  candidate:
    description: The candidate runs, in any of the same forms.
    required: true
  policy:
    description: The policy file. By default, the project's otel-agent-diff.toml or pyproject.toml.
    default: ""
  key:
    description: The digest key of the cards, from a secret. `otel-agent-diff key` prints it.
    default: ""
  options:
    description: More options of the command, split on whitespace, such as `--gate effects`.
    default: ""
  show-values:
    description: With `true`, the summary, the page and the comment hold arguments, results and text from the traces.
    default: "false"
  upload-page:
    description: With `true`, the HTML page is uploaded as an artifact, and the summary links to it.
    default: "true"
  comment:
    description: With `true`, one pull-request comment is kept up to date with the report.
    default: "false"
  comment-key:
    description: Distinguishes the comments of several uses of this action in one job. By default, `baseline`.
    default: ""
  token:
    description: The token for the comment, with write permission for pull requests.
    default: ${{ github.token }}

outputs:
  verdict:
    description: pass, fail, incomplete, or error if the runs could not be compared.
    value: ${{ steps.compare.outputs.verdict }}
  report:
    description: The path of the Markdown report.
    value: ${{ steps.compare.outputs.report }}
  page:
    description: The path of the HTML page, or empty if there is none.
    value: ${{ steps.compare.outputs.page }}
  page-url:
    description: The URL of the uploaded page, or empty if none was uploaded.
    value: ${{ steps.upload.outputs.artifact-url }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v7
      with:
        python-version: "3.15"
        update-environment: false

    # -I prevents the job's files and PYTHONPATH from shadowing installed modules.
    - id: install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        OPTIONS: ${{ inputs.options }}
      run: |
        venv=$(mktemp -d "$RUNNER_TEMP/otel-agent-diff.XXXXXX")
        "$PYTHON" -I -m venv "$venv"
        python="$venv/bin/python"
        [ -e "$python" ] || python="$venv/Scripts/python.exe"
        extras=""
        [[ "$OPTIONS" != *--estimate-cost* ]] || extras="[prices]"
        "$python" -I -m pip install --quiet --disable-pip-version-check "$GITHUB_ACTION_PATH$extras"
        echo "python=$python" >> "$GITHUB_OUTPUT"

    - id: compare
      shell: bash
      env:
        PYTHON: ${{ steps.install.outputs.python }}
        BASELINE: ${{ inputs.baseline }}
        CANDIDATE: ${{ inputs.candidate }}
        POLICY: ${{ inputs.policy }}
        OPTIONS: ${{ inputs.options }}
        SHOW_VALUES: ${{ inputs.show-values }}
        DIGEST_KEY: ${{ inputs.key }}
      run: |
        # Without the input, a key in the job's environment still applies.
        [ -z "$DIGEST_KEY" ] || export OTEL_AGENT_DIFF_KEY="$DIGEST_KEY"
        read -r -d '' -a options <<< "$OPTIONS" || true
        compare() {
          "$PYTHON" -I -m otel_agent_diff --format markdown ${POLICY:+"--policy=$POLICY"} "${options[@]}" "$@" \
            -- "$BASELINE" "$CANDIDATE"
        }
        report=$(mktemp "$RUNNER_TEMP/otel-agent-diff.XXXXXX")

        # An error message may quote a trace, which must not be parsed as a workflow command.
        token=$("$PYTHON" -I -c 'import secrets; print(secrets.token_hex())')
        echo "::stop-commands::$token"
        status=0
        compare > "$report" || status=$?
        case $status in
          0) verdict=pass ;;
          1) verdict=fail ;;
          3) verdict=incomplete ;;
          *) verdict=error ;;
        esac
        headline=$(head -n 1 "$report")
        if [ "$verdict" = error ]; then
          echo "### The runs could not be compared; the step's log says why" > "$report"
        elif [ "$SHOW_VALUES" != true ]; then
          # Tolerances and output drift need the values, so the verdict stays that of the comparison above.
          redacted=$(compare --content none) || true
          if [ "${redacted%%$'\n'*}" = "$headline" ]; then
            printf '%s\n' "$redacted"
          else
            printf '%s\n\n' "$headline" "That rests on values, which are not shown. Without them it would be:" "$redacted"
          fi > "$report"
        fi
        page=""
        if [ "$verdict" != error ]; then
          # The file name becomes the artifact's name, which must be unique among the jobs of a run.
          page="$RUNNER_TEMP/otel-agent-diff-$verdict-${token:0:8}.html"
          page_options=(--format html)
          [ "$SHOW_VALUES" = true ] || page_options+=(--content none)
          page_status=0
          compare "${page_options[@]}" > "$page" || page_status=$?
          if [ "$page_status" != "$status" ]; then
            printf '\n%s\n' "There is no page, because it would show another verdict." >> "$report"
            page=""
          fi
        fi
        echo "${headline#\#\#\# }"
        echo "::$token::"

        cat "$report" >> "$GITHUB_STEP_SUMMARY"
        printf 'verdict=%s\nreport=%s\npage=%s\n' "$verdict" "$report" "$page" >> "$GITHUB_OUTPUT"
        exit "$status"

    # The remaining steps run after a failed comparison too, and do not change the job's result.
    - id: upload
      if: ${{ !cancelled() && inputs.upload-page == 'true' && steps.compare.outputs.page }}
      continue-on-error: true
      uses: actions/upload-artifact@v7
      with:
        path: ${{ steps.compare.outputs.page }}
        archive: false

    - id: publish
      if: ${{ !cancelled() && steps.compare.outputs.report }}
      continue-on-error: true
      shell: bash
      env:
        PYTHON: ${{ steps.install.outputs.python }}
        REPORT: ${{ steps.compare.outputs.report }}
        PAGE_URL: ${{ steps.upload.outputs.artifact-url }}
        COMMENT: ${{ inputs.comment }}
        COMMENT_KEY: ${{ inputs.comment-key }}
        BASELINE: ${{ inputs.baseline }}
        MATRIX_INDEX: ${{ strategy.job-index }}
        NUMBER: ${{ github.event.pull_request.number }}
        COMMIT: ${{ github.event.pull_request.head.sha }}
        TOKEN: ${{ inputs.token }}
      run: |
        links="[Workflow run]($GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID)"
        if [ -n "$PAGE_URL" ]; then
          printf '\n%s\n' "[Open the page]($PAGE_URL)" >> "$GITHUB_STEP_SUMMARY"
          links="[Open the page]($PAGE_URL) · $links"
        fi
        if [ "$COMMENT" = true ] && [ -n "$NUMBER" ]; then
          "$PYTHON" -I -m otel_agent_diff.cli.github_comment "$REPORT" --api-url="$GITHUB_API_URL" \
            --repository="$GITHUB_REPOSITORY" --number="$NUMBER" --commit="$COMMIT" --links="$links" \
            --key="$GITHUB_WORKFLOW/$GITHUB_JOB/$MATRIX_INDEX/${COMMENT_KEY:-$BASELINE}" <<< "$TOKEN"
        fi
