name: Sandform and its engine
description: Installs Sandform, and points it at a Docker engine over TLS.

inputs:
  host:
    description: Such as tcp://engine.example.com:2376.
    required: true
  ca:
    description: The certificate of the engine's authority, in PEM.
    required: true
  cert:
    description: The client's certificate, in PEM.
    required: true
  key:
    description: The client's key, in PEM.
    required: true

runs:
  using: composite
  steps:
    - uses: actions/setup-go@v6
      with:
        go-version: stable
        cache: false
    - shell: bash
      run: go install github.com/sandform/sandform/cmd/sandform@latest # pin a version
    - shell: bash
      env:
        HOST: ${{ inputs.host }}
        CA: ${{ inputs.ca }}
        CERT: ${{ inputs.cert }}
        KEY: ${{ inputs.key }}
      run: |
        certs=$(mktemp -d -p "$RUNNER_TEMP")
        printenv CA >"$certs/ca.pem"
        printenv CERT >"$certs/cert.pem"
        printenv KEY >"$certs/key.pem"
        printf '%s\n' "DOCKER_HOST=$HOST" DOCKER_TLS_VERIFY=1 "DOCKER_CERT_PATH=$certs" >>"$GITHUB_ENV"
