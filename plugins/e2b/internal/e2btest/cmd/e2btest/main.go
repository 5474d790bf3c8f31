// Command e2btest runs a command beside a stand-in for E2B, with the variables
// that point E2B's clients at it:
//
//	go run ./plugins/e2b/internal/e2btest/cmd/e2btest COMMAND [ARG...]
//
// With -control, it runs the stand-in alone and takes commands on standard input.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/plugins/e2b/internal/e2btest"
)

func main() {
	err := run(os.Args[1:])
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		os.Exit(exit.ExitCode())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "e2btest:", err)
		os.Exit(1)
	}
}

func run(argv []string) error {
	if len(argv) == 0 {
		return errors.New("give a command to run: e2btest COMMAND [ARG...]")
	}
	if argv[0] == "-control" {
		return control(os.Stdin, os.Stdout)
	}
	server, err := e2btest.New(e2btest.Options{})
	if err != nil {
		return err
	}
	defer server.Close()
	// Neither a real account's settings nor a proxy may lead the client elsewhere.
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(variable), "=")
		return strings.HasPrefix(name, "E2B_") || strings.HasSuffix(name, "_PROXY")
	})
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = slices.Concat(env, server.Env())
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return cmd.Run()
}
