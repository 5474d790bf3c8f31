package sdk

import (
	"bytes"
	"crypto/rand"
	"slices"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

func TestChunkCodecSpeaksPlainProtobuf(t *testing.T) {
	codec := newChunkCodec()
	for _, size := range []int{0, 1, smallMessage - 4, smallMessage - 3, chunkSize, chunkRoom - 4, chunkRoom - 3} {
		data := make([]byte, size)
		_, _ = rand.Read(data)
		for _, sent := range []proto.Message{
			&pb.WriteRequest{Data: data}, &pb.WriteRequest{Path: "p", Data: data}, &pb.Chunk{Data: data}, &pb.ExecRequest{Stdin: data},
			&pb.ExecResponse{Event: &pb.ExecResponse_Stdout{Stdout: data}}, &pb.ExecResponse{Event: &pb.ExecResponse_Stderr{Stderr: data}},
		} {
			plain, err := proto.Marshal(sent)
			if err != nil {
				t.Fatal(err)
			}
			encoded, err := codec.Marshal(sent)
			if err != nil || !bytes.Equal(encoded.Materialize(), plain) {
				t.Fatalf("a %T of %d bytes was encoded differently: %v", sent, size, err)
			}
			encoded.Free()

			var frames mem.BufferSlice
			for frame := range slices.Chunk(plain, 16<<10) {
				frames = append(frames, mem.SliceBuffer(frame))
			}
			received := sent.ProtoReflect().New().Interface()
			if err := codec.Unmarshal(frames, received); err != nil || !proto.Equal(received, sent) {
				t.Fatalf("a %T of %d bytes was decoded differently: %v", sent, size, err)
			}
			if size > 1 && codec.Unmarshal(mem.BufferSlice{mem.SliceBuffer(plain[:len(plain)-1])}, received) == nil {
				t.Fatalf("a cut %T of %d bytes was accepted", sent, size)
			}
		}
	}
}
