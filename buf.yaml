version: v2
modules:
  - path: protos
    lint:
      use: [STANDARD, COMMENTS]
      except:
        # Standard methods return the resource itself, as in Google's AIPs.
        - RPC_REQUEST_RESPONSE_UNIQUE
        - RPC_RESPONSE_STANDARD_NAME
      # Envoy has chosen these names.
      ignore: [protos/moorage/api/proxy/envoy]
      ignore_only:
        # States are spelled in JSON as users know them: "done", not "RUN_STATUS_DONE".
        ENUM_VALUE_PREFIX: &states
          - protos/moorage/api/common/v1/roles.proto
          - protos/moorage/api/common/v1/states.proto
          - protos/moorage/api/instances/v1/states.proto
          - protos/moorage/api/jobs/v1/states.proto
          - protos/moorage/api/offers/v1/states.proto
          - protos/moorage/api/volumes/v1/states.proto
        ENUM_VALUE_UPPER_SNAKE_CASE: *states
        ENUM_ZERO_VALUE_SUFFIX: *states
    breaking:
      use: [FILE]
  # `make setup` copies google/api here from googleapis-common-protos.
  - path: build/googleapis
