//go:build interop

package desktop

import (
	"crypto/des" //nolint:gosec // VNC's own cipher
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"strings"
	"time"

	"golang.org/x/net/websocket"
)

// logIn does what noVNC's page does first, as RFC 6143 describes it, and returns the screen's size.
func logIn(url, password string) (size [2]uint16, err error) {
	conn, err := websocket.Dial(strings.Replace(url, "http", "ws", 1)+"/websockify", "binary", url)
	if err != nil {
		return size, err
	}
	defer conn.Close()
	conn.PayloadType, err = websocket.BinaryFrame, conn.SetDeadline(time.Now().Add(time.Minute))
	exchange := func(message []byte, replySize int) []byte {
		reply := make([]byte, replySize)
		if err == nil && message != nil {
			_, err = conn.Write(message)
		}
		if err == nil {
			_, err = io.ReadFull(conn, reply)
		}
		return reply
	}

	const byPassword = 2
	version := exchange(nil, len("RFB 003.008\n"))
	if ways := exchange(version, 2); err == nil && (ways[0] != 1 || ways[1] != byPassword) {
		return size, fmt.Errorf("a password is not the only way to log in: %v", ways)
	}
	challenge, key := exchange([]byte{byPassword}, 16), []byte(password)
	for i := range key {
		key[i] = bits.Reverse8(key[i])
	}
	cipher, keyErr := des.NewCipher(key) //nolint:gosec // as above
	if keyErr != nil {
		return size, keyErr
	}
	cipher.Encrypt(challenge[:8], challenge[:8])
	cipher.Encrypt(challenge[8:], challenge[8:])
	if result := exchange(challenge, 4); binary.BigEndian.Uint32(result) != 0 {
		return size, errors.New("the password was refused")
	}
	screen := exchange([]byte{1}, 4)
	return [2]uint16{binary.BigEndian.Uint16(screen), binary.BigEndian.Uint16(screen[2:])}, err
}
