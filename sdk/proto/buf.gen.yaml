version: v2
clean: true
plugins:
  - local: protoc-gen-go
    out: ../internal/pb
    opt: module=github.com/sbx-provisioner/sbx/sdk/internal/pb
  - local: protoc-gen-go-grpc
    out: ../internal/pb
    opt: module=github.com/sbx-provisioner/sbx/sdk/internal/pb
