# Set these as protected variables of the environment production, so that no merge request sees them:
# ENGINE_HOST (tcp://engine.example.com:2376), and the files ENGINE_CA, ENGINE_CERT and ENGINE_KEY.

default:
  image: golang:1.26

.sandform:
  before_script:
    - go install github.com/sandform/sandform/cmd/sandform@latest # pin a version

.engine:
  before_script:
    - !reference [.sandform, before_script]
    - export DOCKER_HOST="$ENGINE_HOST" DOCKER_TLS_VERIFY=1 DOCKER_CERT_PATH="$(mktemp -d)"
    - cp "$ENGINE_CA" "$DOCKER_CERT_PATH/ca.pem"
    - cp "$ENGINE_CERT" "$DOCKER_CERT_PATH/cert.pem"
    - cp "$ENGINE_KEY" "$DOCKER_CERT_PATH/key.pem"

# A merge request is not trusted, so this has no secret and no engine: it compares two commits.
plan:
  extends: .sandform
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: "0"
  script:
    - sandform plan -against="$CI_MERGE_REQUEST_DIFF_BASE_SHA" -format=junit >plan.xml || true # the last line decides
    - sandform plan -against="$CI_MERGE_REQUEST_DIFF_BASE_SHA" -format=markdown >plan.md || true
    - sandform plan -against="$CI_MERGE_REQUEST_DIFF_BASE_SHA"
  artifacts:
    when: always
    expose_as: plan
    paths: [plan.md]
    reports:
      junit: plan.xml

# It exits with 3, and changes nothing, while approvals/ lacks a signature that the change needs.
apply:
  extends: .engine
  stage: deploy
  rules:
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  environment: production
  resource_group: production
  script:
    - sandform apply -auto-approve -lock-timeout=10m

# Add a nightly pipeline schedule for the default branch.
drift:
  extends: .engine
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  environment:
    name: production
    action: verify
  script:
    - sandform drift -format=junit >drift.xml
  artifacts:
    when: always
    reports:
      junit: drift.xml
