# A pull request is not trusted, so this has no secret and no engine: it compares two commits.
name: Plan

on: pull_request

permissions:
  contents: read
  pull-requests: write # GitHub withholds it from a fork

concurrency:
  group: plan-${{ github.ref }}
  cancel-in-progress: true

jobs:
  plan:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2 # HEAD is the trial merge, and HEAD^1 is its target
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: stable
          cache: false
      - run: go install github.com/sandform/sandform/cmd/sandform@latest # pin a version

      - name: Annotate the changed lines
        run: sandform plan -against=HEAD^1 -format=github 2>"$RUNNER_TEMP/mistakes"

      - name: Show any mistakes # they quote the pull request, so the runner must not obey them
        if: ${{ !cancelled() }}
        run: |
          token=$(openssl rand -hex 16)
          echo "::stop-commands::$token"
          cat "$RUNNER_TEMP/mistakes"
          printf '\n::%s::\n' "$token"

      - name: Write the summary
        if: ${{ !cancelled() }}
        run: sandform plan -against=HEAD^1 -format=markdown 2>/dev/null | tee -a "$GITHUB_STEP_SUMMARY" >"$RUNNER_TEMP/plan.md"

      - name: Comment
        if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          if [ -s "$RUNNER_TEMP/plan.md" ]; then
            gh pr comment "$NUMBER" --edit-last --create-if-none --body-file "$RUNNER_TEMP/plan.md"
          fi
