package intercept

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"testing"
	"time"
)

func TestAnswerTooLongForADatagramSendsItsClientToTCP(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(err)
	defer socket.Close()
	l := &Listener{ctx: t.Context(), conns: make(chan Conn), udp: []*net.UDPConn{socket}}
	l.AcceptLookups()
	client, err := net.Dial("udp", socket.LocalAddr().String())
	check(err)
	defer client.Close()
	check(client.SetDeadline(time.Now().Add(20 * time.Second))) // a hang fails

	const question = "\x00\x01\x00\x00\x00\x00\x00\x00\x01a\x00\x00\x10\x00\x01"
	fits := append([]byte("id\x81\x80"+question), make([]byte, maxAnswer-4-len(question))...)
	for answer, want := range map[string]string{string(fits): string(fits), string(fits) + "+": "id\x83\x80" + question} {
		_, err = io.WriteString(client, "id\x01\x00"+question)
		check(err)
		conn, err := l.Accept()
		check(err)
		_, err = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(answer))), answer...))
		check(err)
		got := make([]byte, 2*maxAnswer)
		n, err := client.Read(got)
		if check(err); !bytes.Equal(got[:n], []byte(want)) {
			t.Errorf("an answer of %d bytes came as %d: %.40q", len(answer), n, got[:n])
		}
	}
}
