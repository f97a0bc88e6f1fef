# Plans again after the merge, and matches what needs approval with the signatures in approvals/.
name: Apply

on:
  push:
    branches: [main]

permissions:
  contents: read

concurrency: apply

jobs:
  apply:
    runs-on: ubuntu-latest
    environment: production # restrict it to main, as it holds the engine's key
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

      - name: Write the summary
        run: sandform plan -format=markdown >>"$GITHUB_STEP_SUMMARY"

      - name: Apply # exits with 3, and changes nothing, while an approval is lacking
        run: sandform apply -auto-approve -lock-timeout=10m
