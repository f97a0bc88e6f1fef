# Fails if anything has moved since it was applied, and files each finding under code scanning.
name: Drift

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read
  actions: read
  security-events: write

jobs:
  drift:
    runs-on: ubuntu-latest
    environment: production
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/engine
        with:
          host: ${{ vars.DOCKER_HOST }}
          ca: ${{ secrets.DOCKER_CA }}
          cert: ${{ secrets.DOCKER_CERT }}
          key: ${{ secrets.DOCKER_KEY }}

      - name: Look # 2 is drift, which the last step reports
        run: sandform drift -format=sarif >drift.sarif || [ $? = 2 ]

      - uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: drift.sarif
          category: sandform-drift

      - name: Fail on drift
        if: ${{ !cancelled() }}
        run: sandform drift -format=markdown >>"$GITHUB_STEP_SUMMARY"
