// Package tunnel has the two ends of a byte stream that separate calls carry. Each piece is
// named by its offset, so a call whose outcome is unknown can be repeated.
package tunnel

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdh"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"slices"
)

// End is one end of a tunnel. Whatever carries it takes from Out, and puts into In.
type End struct{ In, Out *Queue }

// NewEnd returns an end that holds about limit bytes for each direction.
func NewEnd(limit int) End { return End{newQueue(limit), newQueue(limit)} }

// Close ends both directions.
func (e End) Close() error {
	e.In.Close()
	e.Out.Close()
	return nil
}

// NewKey returns a key for one end of one tunnel.
func NewKey() *ecdh.PrivateKey {
	key, _ := ecdh.X25519().GenerateKey(rand.Reader) // that reader never fails
	return key
}

// Open returns the stream. It is encrypted, because it carries secrets and travels in command
// lines, which process lists show and services log. Nothing is authenticated: whoever can
// change a command line can already run anything.
func (e End) Open(own *ecdh.PrivateKey, peerPublicKey []byte) (io.ReadWriteCloser, error) {
	var secret []byte
	peer, err := ecdh.X25519().NewPublicKey(peerPublicKey)
	if err == nil {
		secret, err = own.ECDH(peer)
	}
	if err != nil {
		return nil, fmt.Errorf("agreeing on the tunnel's key: %w", err)
	}
	// Each key encrypts one stream, so its counter can start at zero.
	sentBy := func(sender *ecdh.PublicKey) cipher.Stream {
		key := sha256.Sum256(slices.Concat(secret, sender.Bytes()))
		block, _ := aes.NewCipher(key[:]) // it has a valid length
		return cipher.NewCTR(block, make([]byte, aes.BlockSize))
	}
	return struct {
		io.Reader
		io.Writer
		io.Closer
	}{cipher.StreamReader{S: sentBy(peer), R: e.In}, cipher.StreamWriter{S: sentBy(own.PublicKey()), W: e.Out}, e}, nil
}
