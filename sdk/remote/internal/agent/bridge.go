package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/gob"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/hostfs"
	"github.com/sbx-provisioner/sbx/sdk/remote/internal/tunnel"
)

// A bridge is a process that holds a connection to a guest between the commands of a tunnel.

const (
	// LongestPoll is how long a send waits for room, and a receive for data.
	LongestPoll = 10 * time.Second

	// abandonedAfter ends a bridge whose plugin has stopped asking, and so the commands
	// that it carries.
	abandonedAfter = 3 * LongestPoll

	bridgeBuffer = 4 << 20
)

// startBridge prints the reply of a new bridge, which keeps none of this command's streams.
func (r root) startBridge(req Request) error {
	req.Op = OpBridge
	cmd := exec.Command(ownProgram, ModeArg, string(r), Encode(req))
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Setsid: true}
	reply, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err == nil {
		_, err = io.Copy(os.Stdout, reply)
	}
	return err
}

func (r root) askBridge(req Request) (reply Reply, err error) {
	conn, err := hostfs.Dial(r.path(tunnelsDir, req.Tunnel))
	if err == nil {
		defer conn.Close()
		err = gob.NewEncoder(conn).Encode(req)
	}
	if err == nil {
		err = gob.NewDecoder(conn).Decode(&reply)
	}
	if err != nil { // a bridge exits as soon as it has nothing more to give
		return Reply{Closed: true}, nil //nolint:nilerr // as above
	}
	return reply, nil
}

func (r root) bridge(ctx context.Context, req Request) error {
	name := Prefix + rand.Text()
	defer func() { _ = os.Remove(r.path(tunnelsDir, name)) }() // or else tidy does
	key := tunnel.NewKey()
	end := tunnel.NewEnd(bridgeBuffer)
	stream, keyErr := end.Open(key, req.PublicKey)
	listener, listenErr := r.listen(name)
	conn, reply, err := r.connect(req)
	failure := cmp.Or(err, keyErr, listenErr)
	reply.Tunnel, reply.PublicKey = name, key.PublicKey().Bytes()
	if err := errors.Join(answer(os.Stdout, reply, failure), os.Stdout.Close()); err != nil || failure != nil {
		return err
	}

	go func() { _, _ = io.Copy(conn, stream) }() // a failure also ends the other direction
	go func() {
		_, _ = io.Copy(stream, conn) // the plugin asks what became of the sandbox
		end.Out.Close()
	}()
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	abandoned := time.AfterFunc(abandonedAfter, hangUp)
	go func() {
		defer hangUp()
		for call, err := listener.Accept(); err == nil; call, err = listener.Accept() {
			abandoned.Reset(abandonedAfter)
			go func() {
				defer call.Close()
				var req Request
				if gob.NewDecoder(call).Decode(&req) != nil {
					return
				}
				reply := exchange(ctx, end, req)
				_ = gob.NewEncoder(call).Encode(reply) // a plugin that misses it asks again
				if reply.Closed {
					hangUp()
				}
			}()
		}
	}()
	<-ctx.Done()
	return nil
}

func (r root) listen(name string) (net.Listener, error) {
	if err := os.MkdirAll(r.path(tunnelsDir), 0o700); err != nil {
		return nil, err
	}
	socket, err := hostfs.Listen(r.path(tunnelsDir, name))
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	return net.FileListener(socket)
}

func exchange(ctx context.Context, end tunnel.End, req Request) (reply Reply) {
	ctx, cancel := context.WithTimeout(ctx, LongestPoll)
	defer cancel()
	var err error
	switch req.Op {
	case OpSend:
		reply.Offset, err = end.In.Put(ctx, req.Offset, req.Data)
	case OpReceive:
		reply.Data, err = end.Out.Next(ctx, req.Offset, req.Limit)
	default: // OpHangUp
		err = io.EOF
	}
	reply.Closed = err != nil && ctx.Err() == nil
	return reply
}
