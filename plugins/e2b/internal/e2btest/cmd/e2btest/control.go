package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/e2btest"
)

// state is the reply to every control command.
type state struct {
	Unavailable          string   // why the stand-in cannot run on this host
	Env                  []string // points a client at the stand-in
	APIKey, OtherTeamKey string
	Deadlines            []time.Time // one for each sandbox
	Requests             []string    // all that were received, as "METHOD URL"
}

// control runs a stand-in until commands ends, for tests that cannot import it.
// It writes the state as a line of JSON at the start and after each line of commands.
func control(commands io.Reader, replies io.Writer) error {
	encoder := json.NewEncoder(replies)
	if err := e2btest.Available(); err != nil {
		return encoder.Encode(state{Unavailable: err.Error()})
	}
	server, err := e2btest.New(e2btest.Options{})
	if err != nil {
		return err
	}
	defer server.Close()
	for lines := bufio.NewScanner(commands); ; {
		if err := encoder.Encode(stateOf(server)); err != nil {
			return err
		}
		if !lines.Scan() {
			return lines.Err()
		}
		if err := perform(server, lines.Text()); err != nil {
			return err
		}
	}
}

func perform(server *e2btest.Server, command string) error {
	switch name, argument, _ := strings.Cut(command, " "); name {
	case "state":
	case "rotate-key":
		server.RotateKey()
	case "delete-paused":
		server.DeletePaused()
	case "lose-create":
		server.Inject(e2btest.RouteCreate, 1, e2btest.LoseReply())
	case "cut-code":
		server.Inject(e2btest.RouteExecute, 1, e2btest.CutStream(1))
	case "elapse":
		d, err := time.ParseDuration(argument)
		if err != nil {
			return err
		}
		server.Elapse(d)
	default:
		return fmt.Errorf("unknown control command %q", command)
	}
	return nil
}

func stateOf(server *e2btest.Server) state {
	s := state{OtherTeamKey: e2btest.OtherTeamKey, APIKey: server.APIKey, Env: server.Env()}
	for _, sandbox := range server.Sandboxes() {
		s.Deadlines = append(s.Deadlines, sandbox.EndAt)
	}
	for _, request := range server.Requests() {
		s.Requests = append(s.Requests, request.Method+" "+request.URL.String())
	}
	return s
}
