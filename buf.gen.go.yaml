# For `make stubs`, which names the public services.
version: v2
clean: true
managed:
  enabled: true
  disable:
    - path: google
  override:
    - file_option: go_package_prefix
      value: moorage-stubs
plugins:
  - local: protoc-gen-go
    out: build/stubs/go
    opt: paths=source_relative
  - local: protoc-gen-go-grpc
    out: build/stubs/go
    opt: paths=source_relative
