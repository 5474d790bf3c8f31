package dockerclient

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"
)

// BuildKit reads a build's folders through the session. sbx lists a folder's files, and
// BuildKit asks for the contents that it wants, by their places in that list.
const (
	filesService = "moby.filesync.v1.FileSync"

	// SessionContext is the remote context of a build whose files come from its session.
	SessionContext = "client-session"

	packetKind, packetStat, packetID, packetData     = 1, 2, 3, 4    // of Packet
	statPath, statMode, statSize, statTime, statLink = 1, 2, 5, 6, 7 // of Stat

	kindStat, kindRequest, kindData, kindEnd, kindError = 0, 1, 2, 3, 4
)

// BuildFile is a file, a folder or a link that a build can read.
type BuildFile struct {
	Name    string // relative, with slashes
	Mode    fs.FileMode
	Size    int64
	ModTime time.Time
	Link    string

	Open func() (io.ReadCloser, error) // for a regular file
}

// BuildFiles is all that a build reads.
type BuildFiles struct {
	// Digest changes with their content. BuildKit reuses the files that it got under the
	// same one, going by their sizes and times.
	Digest string

	Dockerfile BuildFile
	Context    []BuildFile // in the order of [fs.WalkDir], with every file's folders
}

func (f BuildFiles) serve(_ any, stream grpc.ServerStream) error {
	asked, _ := metadata.FromIncomingContext(stream.Context())
	files := f.Context
	if slices.Contains(asked.Get("dir-name"), "dockerfile") {
		files = []BuildFile{f.Dockerfile}
	} else if slices.Equal(asked.Get("followpaths"), []string{".dockerignore"}) {
		files = nil // its rules have been applied
	}
	send := func(kind uint64, fields []byte) error {
		return stream.SendMsg(messageOf(withNumber(fields, packetKind, kind)))
	}
	// BuildKit queues its requests apart from reading, so the list can be sent first.
	for _, file := range files {
		if err := send(kindStat, withBytes(nil, packetStat, file.stat())); err != nil {
			return err
		}
	}
	if err := send(kindStat, nil); err != nil {
		return err
	}
	for {
		var received emptypb.Empty
		if err := stream.RecvMsg(&received); err != nil {
			return err
		}
		packet := received.ProtoReflect().GetUnknown()
		switch id := numberOf(packet, packetID); numberOf(packet, packetKind) {
		case kindEnd:
			return send(kindEnd, nil)
		case kindError:
			return errors.New(string(slices.Concat(fieldsOf(packet, packetData)...)))
		case kindRequest:
			if id >= uint64(len(files)) || files[id].Open == nil {
				return fmt.Errorf("entry %d of the build's folder is not a file", id)
			}
			err := files[id].inChunks(func(chunk []byte) error {
				return send(kindData, withBytes(withNumber(nil, packetID, id), packetData, chunk))
			})
			if err != nil {
				return err
			}
		}
	}
}

func (f BuildFile) stat() []byte {
	stat := withBytes(withBytes(nil, statPath, []byte(f.Name)), statLink, []byte(f.Link))
	stat = withNumber(withNumber(stat, statMode, uint64(f.Mode)), statSize, uint64(f.Size))
	return withNumber(stat, statTime, uint64(f.ModTime.UnixNano()))
}

// inChunks ends with an empty chunk.
func (f BuildFile) inChunks(send func([]byte) error) error {
	content, err := f.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	for chunk := make([]byte, min(f.Size+1, 32<<10)); ; {
		n, err := io.ReadFull(content, chunk)
		if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
			return err
		}
		if err := send(chunk[:n]); err != nil || n == 0 {
			return err
		}
	}
}

func withBytes(message []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, number, protowire.BytesType), value)
}

func withNumber(message []byte, number protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(message, number, protowire.VarintType), value)
}

func messageOf(fields []byte) *emptypb.Empty {
	message := &emptypb.Empty{}
	message.ProtoReflect().SetUnknown(fields)
	return message
}

// numberOf returns a message's integer with that number, which is zero if it is left out.
func numberOf(message []byte, wanted protowire.Number) uint64 {
	for {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return 0
		}
		if number == wanted && kind == protowire.VarintType {
			value, _ := protowire.ConsumeVarint(message[protowire.SizeTag(number):])
			return value
		}
		message = message[size:]
	}
}
