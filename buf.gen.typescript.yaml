# For `make stubs`, which names the public services.
version: v2
clean: true
plugins:
  - local: node_modules/.bin/protoc-gen-es
    out: build/stubs/typescript
    opt: [target=ts, import_extension=js]
    include_imports: true # google/api, which no npm package of Buf's has
    strategy: all
