module moorage-example

go 1.21

require (
	google.golang.org/grpc v1.64.1
	google.golang.org/protobuf v1.34.2
	moorage-stubs v0.0.0
)

replace moorage-stubs => ../../build/stubs/go
