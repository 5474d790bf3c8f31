package remote

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
	"github.com/sbx-provisioner/sbx/sdk/remote/internal/agent"
)

// These scripts get the name of a draft folder first.
const (
	inDraft = `umask 077; d=$r/` + agent.ProgramsDir + `/$2; `

	// writeScript is followed by a command that prints a part, and gets the part's name.
	writeScript = inDraft + `mkdir -p "$d" && { `
	writeEnd    = `; } >"$d/part$3" && say ` + done + `; say ` + failed

	// installScript gets a request. gzip's checksum shows that every part has arrived.
	installScript = inDraft + `cat "$d"/part* | gzip -dc >"$d/agent" && chmod 700 "$d/agent" && "$d/agent" ` + agent.ModeArg + ` "$r" "$3" || say ` + failed

	discardScript = inDraft + `rm -rf "$d"; say ` + done
	presentScript = `[ -x "$r/` + agent.ProgramsDir + `/$2" ] && say ` + done + `; say ` + missing
)

// findProgram prefers a static program, but this one may well run there even if it is not.
func findProgram(architecture string) (guest.Program, error) {
	if program, err := guest.FindStaticProgram(architecture); err == nil {
		return program, nil
	}
	return guest.FindProgram(architecture)
}

// agentName differs for each build. It does not depend on the machine's architecture, which
// would take a command to find out; the script adds that.
var agentName = sync.OnceValue(func() string {
	digests := sha256.New()
	for _, architecture := range []string{runtime.GOARCH, "amd64", "arm64"} {
		program, _ := findProgram(architecture) // place reports one that is needed and missing
		fmt.Fprintln(digests, program.Digest)
	}
	return fmt.Sprintf("%s%.8x", agent.Prefix, digests.Sum(nil))
})

// programFor takes what uname prints.
func programFor(system, architecture string) (guest.Program, error) {
	if system != "Linux" || !regexp.MustCompile(`^\w+$`).MatchString(architecture) { // it becomes part of a path
		return guest.Program{}, sdk.Errorf(sdk.CodeUnsupported, "the remote machine must run Linux, but uname there prints %q and %q", system, architecture)
	}
	return findProgram(guest.Architecture(architecture))
}

// place sends the agent, unless a concurrent call has.
func (m *machine) place(ctx context.Context, ref sdk.Ref, system, architecture, host string) error {
	program, err := programFor(system, architecture)
	if err != nil {
		return err
	}
	name, lock := agentName()+"-"+architecture, m.placing.LoadOrStore(host, make(chan struct{}, 1))
	select {
	case lock <- struct{}{}:
		defer func() { <-lock }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if found, err := m.transport.run(ctx, m, ref, script{presentScript, []string{name}}); err != nil || found.word == done {
		return err
	}

	draft := agent.Prefix + rand.Text()
	if err = m.send(ctx, ref, program, draft, name); err == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	_, _ = m.transport.run(ctx, m, ref, script{discardScript, []string{draft}}) // or else the agent removes it later
	return fmt.Errorf("sending the guest: %w", err)
}

func (m *machine) send(ctx context.Context, ref sdk.Ref, program guest.Program, draft, name string) error {
	content, err := os.ReadFile(program.Path)
	if err != nil {
		return err
	}
	var packed bytes.Buffer
	packer, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed) // the level is valid, and a buffer never fails
	_, _ = packer.Write(content)
	_ = packer.Close()
	if err := m.transport.upload(ctx, m, ref, draft, packed.Bytes()); err != nil {
		return err
	}
	installed, err := m.transport.run(ctx, m, ref, script{installScript, []string{draft, agent.Encode(agent.Request{Op: agent.OpInstall, Program: name})}})
	switch {
	case err == nil:
		_, err = installed.reply()
	case sdk.CodeOf(err) != sdk.CodeInvalid:
	case program.Loader != "":
		err = fmt.Errorf("%w; the plugin is linked dynamically, so build it with CGO_ENABLED=0", err)
	default:
		err = fmt.Errorf("%w; programs must be allowed to run in %s, and an sbx-guest-linux-ARCH beside the plugin must be as new as the plugin's SDK", err, m.root)
	}
	return err
}
