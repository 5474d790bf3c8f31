package sdk

import (
	"bytes"
	"io"
	"sync"

	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

const (
	// gRPC clears a whole megabyte for each message of more than smallMessage
	// bytes, on both sides.
	smallMessage = 32 << 10
	// chunkRoom holds a message with a whole chunk in it.
	chunkRoom = chunkSize + 64
)

// chunkCodec speaks plain protobuf, but moves the chunks of a large transfer
// through buffers that it reuses.
type chunkCodec struct{ encoding.CodecV2 }

func newChunkCodec() chunkCodec { return chunkCodec{encoding.GetCodecV2(grpcproto.Name)} }

func (c chunkCodec) Marshal(v any) (mem.BufferSlice, error) {
	message, ok := v.(proto.Message)
	if !ok || !isChunky(proto.Size(message)) {
		return c.CodecV2.Marshal(v)
	}
	encoded, err := proto.MarshalOptions{}.MarshalAppend(*chunkBuffers.Get(0), message)
	if err != nil {
		return nil, err
	}
	return mem.BufferSlice{mem.NewBuffer(&encoded, &chunkBuffers)}, nil
}

func (c chunkCodec) Unmarshal(data mem.BufferSlice, v any) error {
	message, ok := v.(proto.Message)
	if !ok || !isChunky(data.Len()) {
		return c.CodecV2.Unmarshal(data, v)
	}
	if field, fill := bulkField(message); fill != nil {
		if chunk, ok := loneField(data, field); ok {
			proto.Reset(message)
			fill(chunk)
			return nil
		}
	}
	encoded := data.MaterializeToBuffer(&chunkBuffers)
	defer encoded.Free()
	return proto.Unmarshal(encoded.ReadOnlyData(), message)
}

// bulkField is where a message carries a transfer. Whoever receives one gives
// that field's bytes back to chunkBuffers.
func bulkField(message proto.Message) (field protowire.Number, fill func(chunk []byte)) {
	switch m := message.(type) {
	case *pb.WriteRequest:
		return 4, func(chunk []byte) { m.Data = chunk }
	case *pb.Chunk:
		return 1, func(chunk []byte) { m.Data = chunk }
	case *pb.ExecRequest:
		return 2, func(chunk []byte) { m.Stdin = chunk }
	case *pb.ExecResponse:
		return 2, func(chunk []byte) { m.Event = &pb.ExecResponse_Stdout{Stdout: chunk} }
	default:
		return 0, nil
	}
}

// warmCodec builds the tables that protobuf would otherwise build during the
// first calls. That takes a millisecond, which a plugin's start has to spare.
func warmCodec() {
	for _, message := range []proto.Message{&pb.ConfigureRequest{}, &pb.ConfigureResponse{}, &pb.Target{}, &pb.ExecRequest{}, &pb.ExecResponse{}} {
		proto.Size(message)
	}
}

func isChunky(size int) bool { return size > smallMessage && size <= chunkRoom }

// loneField returns a field's bytes, if a chunky message has nothing else.
func loneField(data mem.BufferSlice, field protowire.Number) ([]byte, bool) {
	var prefix [4]byte // a tag, and a length of this order
	size := data.Len() - len(prefix)
	want := protowire.AppendVarint(protowire.AppendTag(nil, field, protowire.BytesType), uint64(size))
	reader := data.Reader()
	defer reader.Close()
	if _, err := io.ReadFull(reader, prefix[:]); err != nil || !bytes.Equal(prefix[:], want) {
		return nil, false
	}
	chunk := *chunkBuffers.Get(size)
	_, err := io.ReadFull(reader, chunk)
	return chunk, err == nil
}

var chunkBuffers chunkPool

// chunkPool lends buffers of up to chunkRoom bytes. They are not cleared, so a
// borrower passes on only what it has written.
type chunkPool struct{ free sync.Pool }

func (p *chunkPool) Get(length int) *[]byte {
	room, ok := p.free.Get().(*[chunkRoom]byte)
	if !ok {
		room = new([chunkRoom]byte)
	}
	return new(room[:length])
}

// Put takes any buffer that nothing else refers to, and keeps it if it fits.
func (p *chunkPool) Put(buffer *[]byte) {
	if cap(*buffer) == chunkRoom {
		p.free.Put((*[chunkRoom]byte)((*buffer)[:chunkRoom]))
	}
}
