package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/sbx-provisioner/sbx/sdk/hostfs"
	"github.com/sbx-provisioner/sbx/sdk/internal/duplex"
)

// This file is how a plugin talks to a running gateway. Some confinements let a sandbox
// connect to a socket whose folder it cannot write to, so the socket only rings: what to
// change is in a file, and so is the ticket for the values that cannot be.

// command is the one byte that a caller sends.
type command byte

const (
	commandFlush  command = 'f' // save the log
	commandChange command = 'c' // carry out the request file

	commandCredentials command = 'v' // load the bindings file, with the values that follow
	commandStatus      command = 's'
)

// maxValues is as much as a plugin's messages can hold.
const maxValues = 4 << 20

const (
	flushTimeout  = 2 * time.Second
	changeTimeout = 10 * time.Second
)

type request struct {
	Record Record `json:"record"`
	Narrow bool   `json:"narrow"`
}

type reply struct {
	Ports []Port `json:"ports,omitempty"`
	Error string `json:"error,omitempty"`

	// Rejected says that the gateway is sound, and another would fail as it did.
	Rejected bool `json:"rejected,omitempty"`

	HasValues bool `json:"has_values,omitempty"` // of the saved credentials
}

// RejectedError is a record that a running gateway could not serve. That gateway still
// serves what the record had in common with the last.
type RejectedError string

func (e RejectedError) Error() string { return string(e) }

// Flush has a running gateway save its log. One that does not answer has saved all but
// its last moment.
func (f Folder) Flush(ctx context.Context) { _, _ = f.ring(ctx, commandFlush, flushTimeout, nil) }

// Narrow returns once the gateway carries nothing that next does not allow. After an
// error it may, and must be ended.
func (h *Lock) Narrow(ctx context.Context, next Record) error {
	_, err := h.change(ctx, request{Record: next, Narrow: true})
	return err
}

// Apply has the running gateway serve a record, and fills in the host ports that it
// picked. After any error but a [RejectedError], the gateway must be ended.
func (h *Lock) Apply(ctx context.Context, record *Record) error {
	answer, err := h.change(ctx, request{Record: *record})
	if err == nil {
		record.Ports = answer.Ports
	}
	return err
}

func (h *Lock) change(ctx context.Context, req request) (reply, error) {
	if err := h.write(requestFile, req); err != nil {
		return reply{}, err
	}
	answer, err := h.ring(ctx, commandChange, changeTimeout, nil)
	switch {
	case err != nil:
		return reply{}, errors.Join(err, h.remove(requestFile))
	case answer.Rejected:
		return reply{}, RejectedError(answer.Error)
	case answer.Error != "":
		return reply{}, errors.New(answer.Error)
	default:
		return answer, nil
	}
}

// ring fails if no gateway listens, as the first release's does not.
func (f Folder) ring(ctx context.Context, c command, timeout time.Duration, given *values) (answer reply, _ error) {
	conn, err := hostfs.Dial(f.path(controlFile))
	if err != nil {
		return reply{}, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	if _, err = conn.Write([]byte{byte(c)}); err == nil && given != nil {
		err = json.NewEncoder(conn).Encode(given)
	}
	if err == nil {
		err = json.NewDecoder(conn).Decode(&answer)
	}
	return answer, err
}

// openControl answers until the process exits.
func (s *Server) openControl() error {
	// A request that a killed plugin left was for an earlier gateway.
	if err := s.folder.remove(requestFile); err != nil {
		return err
	}
	socket, err := listenUnix(filepath.Join(filepath.Base(string(s.folder)), controlFile))
	if err != nil {
		return fmt.Errorf("opening the gateway's socket in %s: %w", s.folder, err)
	}
	go func() {
		for conn, err := duplex.Accept(socket.Accept); err == nil; conn, err = duplex.Accept(socket.Accept) {
			go s.answer(conn)
		}
	}()
	return nil
}

func (s *Server) answer(conn net.Conn) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(changeTimeout)) // if it is broken, the read fails
	var c [1]byte
	if _, err := conn.Read(c[:]); err != nil {
		return
	}
	var answer reply
	switch command(c[0]) {
	case commandFlush:
		s.log.save()
	case commandChange:
		answer = s.carryOut()
	case commandStatus:
		answer.HasValues = s.hasValues()
	case commandCredentials:
		var given values
		err := json.NewDecoder(io.LimitReader(conn, maxValues)).Decode(&given)
		if err == nil {
			err = s.loadCredentials(&given)
		}
		if err != nil {
			answer.Error = err.Error()
		}
	default:
		answer.Error = "unknown command"
	}
	_ = json.NewEncoder(conn).Encode(answer) // the caller may have been killed
}

func (s *Server) carryOut() reply {
	s.mu.Lock()
	defer s.mu.Unlock()
	req, err := s.takeRequest()
	switch {
	case err != nil:
	case req.Narrow:
		err = s.narrow(req.Record)
	default:
		if err = s.checkSandbox(); err != nil {
			break
		}
		if err := s.apply(&req.Record); err != nil {
			return reply{Error: err.Error(), Rejected: s.checkSandbox() == nil}
		}
	}
	if err != nil {
		return reply{Error: err.Error()}
	}
	return reply{Ports: req.Record.Ports}
}

// takeRequest refuses fields that it does not know, so that a later sbx replaces this
// gateway instead of trusting it with them.
func (s *Server) takeRequest() (req request, _ error) {
	text, err := os.ReadFile(s.folder.path(requestFile))
	if err = errors.Join(err, s.folder.remove(requestFile)); err != nil {
		return request{}, err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&req)
	return req, err
}
