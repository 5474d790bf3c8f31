package credential

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
)

// A client of these protocols may wait for a whole message before it sends anything, so the
// end of one is never held back.

// maxMessage bounds what is held in memory: a piece of a message, or a whole compressed one.
const maxMessage = 4 << 20

// readPiece reads up to limit of the bytes that are left of a message.
func readPiece(from io.Reader, left *uint64, limit uint64) ([]byte, error) {
	var piece bytes.Buffer // it grows with what arrives, not with what was announced
	n, err := io.CopyN(&piece, from, int64(min(*left, limit)))
	if *left -= uint64(n); errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return piece.Bytes(), err
}

// hasEnvelopes is true for gRPC, and the forms of gRPC-Web and Connect that have its framing.
func hasEnvelopes(contentType string) bool {
	contentType = strings.ToLower(contentType)
	return strings.HasPrefix(contentType, "application/grpc") && !strings.HasPrefix(contentType, "application/grpc-web-text") ||
		strings.HasPrefix(contentType, "application/connect+")
}

// envelopes masks messages that each follow a byte of flags and their length. It passes a
// compressed one on as plain, which a server sends if its client did.
func (m *masker) envelopes(body io.Reader) func() ([]byte, error) {
	const compressed = 1
	var left uint64
	message := stream{masker: m}
	return func() ([]byte, error) {
		var head []byte
		if left == 0 {
			head = make([]byte, 5)
			if _, err := io.ReadFull(body, head); err != nil {
				return nil, err
			}
			if head[0]&^0x83 != 0 {
				return nil, errors.New("the response is not made of gRPC's messages")
			}
			if left = uint64(binary.BigEndian.Uint32(head[1:])); head[0]&compressed != 0 {
				plain, err := inflate(body, &left)
				if err != nil {
					return nil, err
				}
				return append(binary.BigEndian.AppendUint32([]byte{head[0] &^ compressed}, uint32(len(plain))), m.mask(plain)...), nil
			}
		}
		piece, err := readPiece(body, &left, pieceSize)
		if err != nil {
			return nil, err
		}
		return append(head, message.next(piece, left == 0)...), nil
	}
}

func inflate(body io.Reader, left *uint64) ([]byte, error) {
	packed, err := readPiece(body, left, maxMessage)
	if err != nil {
		return nil, err
	}
	plain, err := io.ReadAll(io.LimitReader(&gunzipper{from: bytes.NewReader(packed)}, maxMessage+1))
	if *left > 0 || len(plain) > maxMessage {
		err = fmt.Errorf("a compressed message is larger than %d MiB", maxMessage>>20)
	}
	return plain, err
}

// The bits and lengths of a WebSocket frame, from RFC 6455.
const (
	frameFinal    = 0x80
	frameReserved = 0x70
	frameControl  = 0x08
	frameOpcode   = 0x0f
	frameMasked   = 0x80

	length16 = 126
	length64 = 127
)

// webSocketFrames masks a server's messages, also across their fragments. A frame keeps its
// size unless it is one of several, or very large.
func (m *masker) webSocketFrames(server io.Reader) func() ([]byte, error) {
	var (
		first byte // of the frame that is being read
		left  uint64
	)
	message := stream{masker: m}
	return func() (_ []byte, err error) {
		if left == 0 {
			if first, left, err = readFrameHead(server); err != nil {
				return nil, err
			}
		}
		piece, err := readPiece(server, &left, maxMessage)
		if err != nil {
			return nil, err
		}
		if first&frameControl != 0 {
			return frame(first, m.mask(piece)), nil
		}
		sent := first
		if left > 0 {
			sent, first = first&^frameFinal, first&^frameOpcode // the rest continues it
		}
		return frame(sent, message.next(piece, sent&frameFinal != 0)), nil
	}
}

func readFrameHead(server io.Reader) (first byte, length uint64, err error) {
	var head [2]byte
	if _, err := io.ReadFull(server, head[:]); err != nil {
		return 0, 0, err
	}
	if head[0]&frameReserved != 0 || head[1]&frameMasked != 0 || head[0]&frameControl != 0 && head[1] >= length16 {
		return 0, 0, errors.New("the server sent a WebSocket frame that is not valid")
	}
	switch length = uint64(head[1]); length {
	case length16:
		var short uint16
		err = binary.Read(server, binary.BigEndian, &short)
		length = uint64(short)
	case length64:
		err = binary.Read(server, binary.BigEndian, &length)
	}
	return head[0], length, err
}

func frame(first byte, payload []byte) []byte {
	var head []byte
	switch length := len(payload); {
	case length < length16:
		head = []byte{first, byte(length)}
	case length <= math.MaxUint16:
		head = binary.BigEndian.AppendUint16([]byte{first, length16}, uint16(length))
	default:
		head = binary.BigEndian.AppendUint64([]byte{first, length64}, uint64(length))
	}
	return append(head, payload...)
}
