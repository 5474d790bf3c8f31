package service

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// maxReply bounds what a probe reads, since the sandbox controls the server.
const maxReply = 1 << 20

// farewell is how long a server gets to close its end of a probe's connection.
const farewell = 500 * time.Millisecond

// Probe returns nil if a service answers as a ready one would. A readiness
// command is the caller's to run.
func Probe(ctx context.Context, runtime sdk.Runtime, s model.Service, access model.Access) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// A preset's probe also prepares it, so it comes before any of the user's.
	var err error
	switch s.Preset {
	case model.Postgres:
		err = probePostgres(ctx, runtime, access)
	case model.MySQL:
		err = probeMySQL(ctx, runtime, access)
	case model.Redis:
		err = probeRedis(ctx, runtime, access)
	case model.Mongo:
		err = probeMongo(ctx, runtime, access)
	}
	switch {
	case err != nil:
		return err
	case s.Ready.HTTP != "":
		return probeHTTP(ctx, runtime, s.Ready.HTTP)
	case s.Ready.TCP != 0:
		return Listening(ctx, runtime, s.Ready.TCP)
	case s.Port == 0 || s.Preset != "":
		return nil
	}
	// A readiness command decides alone, unless another's server could be answering it.
	if err := Listening(ctx, runtime, s.Port); s.Ready.Command.IsZero() && s.Ready.Exec.IsZero() || sdk.CodeOf(err) == sdk.CodeDenied {
		return err
	}
	return nil
}

// Listening returns nil if a port of the sandbox's loopback takes connections. If the listener
// is not the sandbox's, the error has [sdk.CodeDenied].
func Listening(ctx context.Context, runtime sdk.Runtime, port uint16) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	conn, err := runtime.Dial(ctx, sdk.DialRequest{Port: port, OnlyOwn: true})
	if err != nil {
		return err
	}
	defer conn.Close()
	// Connecting was the whole test. But Close alone resets the connection, as does leaving a
	// greeting unread, and a server that does not expect that may crash.
	defer time.AfterFunc(farewell, cancel).Stop()
	if conn.CloseWrite() == nil {
		_, _ = io.CopyN(io.Discard, conn, maxReply)
	}
	return nil
}

// Taken reports whether anybody listens on a port of the sandbox's loopback.
func Taken(ctx context.Context, runtime sdk.Runtime, port uint16) bool {
	err := Listening(ctx, runtime, port)
	return err == nil || sdk.CodeOf(err) == sdk.CodeDenied
}

// dial returns a connection with deadlines, for libraries that want a net.Conn.
func dial(ctx context.Context, runtime sdk.Runtime, port uint16) (net.Conn, error) {
	inside, err := runtime.Dial(ctx, sdk.DialRequest{Port: port, OnlyOwn: true})
	if err != nil {
		return nil, err
	}
	ours, theirs := net.Pipe()
	carry := func(to io.WriteCloser, from io.Reader) {
		_, _ = io.Copy(to, from) // the user of the connection sees it end
		_ = to.Close()
	}
	go carry(theirs, io.LimitReader(inside, maxReply))
	go carry(inside, theirs)
	context.AfterFunc(ctx, func() { _ = ours.Close() })
	return ours, nil
}

func probeHTTP(ctx context.Context, runtime sdk.Runtime, url string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	// A transport alone follows no redirect, and this one knows no proxy.
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
		_, port, _ := net.SplitHostPort(address) // the transport has joined them
		number, err := strconv.ParseUint(port, 10, 16)
		if err != nil {
			return nil, err
		}
		return dial(ctx, runtime, uint16(number))
	}}
	response, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("%s answers with status %d", url, response.StatusCode)
	}
	return nil
}

func probeRedis(ctx context.Context, runtime sdk.Runtime, access model.Access) error {
	conn, err := dial(ctx, runtime, access.Port)
	if err != nil {
		return err
	}
	defer conn.Close()
	replies, login := bufio.NewReader(conn), "AUTH "
	if access.User != redisDefaultUser {
		login += access.User + " "
	}
	// While it loads its data, it accepts AUTH but not PING.
	for _, command := range []string{login + redisQuote(access.Password), "PING"} {
		fmt.Fprintf(conn, "%s\r\n", command)
		if reply, err := replies.ReadString('\n'); err != nil {
			return err
		} else if reply[0] != '+' {
			return fmt.Errorf("it answers %.100q", reply)
		}
	}
	return nil
}
