package main

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
	"github.com/sbx-provisioner/sbx/sdk/guest/subcommand"
)

// awaitGuestScript is the receiving container. It fails, and so ends the pod,
// if the plugin that should bring the guest has been killed.
const awaitGuestScript = `trap 'exit 0' USR1; trap 'exit 1' TERM
[ -e ` + guestPath + ` ] && exit 0
sleep 300 & wait $! && echo "sbx sent no guest for 5 minutes" >&2
exit 1`

// receiveScript prints the node's architecture, and reads a digest and a guest. Its arguments are
// userArgs. Several may run at once, and the first to finish ends the container.
func (s spec) receiveScript() string {
	steps := []string{"set -e", "uname -m", "read -r digest", "new=" + guestPath + ".$$", "cat >$new", "chmod 755 $new"}
	if volume, folder := s.workspace(); volume != folder {
		steps = append(steps, "mkdir -p "+folder)
	}
	if s.HelperImage == "" && s.userArgs() != nil {
		steps = append(steps, `$new "$@"`)
	}
	return strings.Join(append(steps, "$new "+strings.Join(subcommand.InstallArgs(guestPath), " ")+` "$digest"`, "kill -USR1 1"), "\n")
}

// deliver copies the guest into a pod whose receiver is running.
func (c *cluster) deliver(ctx context.Context, x sandboxPod) (err error) {
	// An exec need not end when its container does, as when another Create was first.
	receiving, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		if c.awaitExit(receiving, x, receiverContainer) == nil {
			stop()
		}
	}()
	for range 3 {
		err = c.send(receiving, x)
		if receiving.Err() != nil {
			return ctx.Err()
		}
		if sdk.CodeOf(err) != sdk.CodeDied && sdk.CodeOf(err) != sdk.CodeUnavailable {
			return err
		}
		// When the receiver exits after a successful copy, the exec's status may be lost.
		if sdk.Sleep(receiving, 5*time.Second) != nil {
			return ctx.Err()
		}
	}
	if sdk.CodeOf(err) == sdk.CodeDied {
		return sdk.Errorf(sdk.CodeInvalid, "sending the guest: %w; if the image lacks a program, set helper_image to one such as busybox", err)
	}
	return err
}

func (c *cluster) send(ctx context.Context, x sandboxPod) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stdin, feed := io.Pipe()
	answers, stdout := io.Pipe()
	defer stdin.Close()
	defer stdout.Close()
	go func() {
		machine, err := bufio.NewReader(io.LimitReader(answers, 64)).ReadString('\n')
		go func() { _, _ = io.Copy(io.Discard, answers) }()
		if err == nil {
			if err := writeGuest(feed, strings.TrimSpace(machine)); err != nil {
				cancel(err)
				return
			}
		}
		_ = feed.Close() // a pipe always closes
	}()
	err := c.exec(ctx, x, receiverContainer, append([]string{"/bin/sh", "-c", x.spec.receiveScript(), "sh"}, x.spec.userArgs()...), stdin, stdout)
	return cmp.Or(context.Cause(ctx), err)
}

// digests holds each guest's SHA-256, by [guest.Program.Digest].
var digests sync.Map

// writeGuest writes what receiveScript reads. It ignores a failed write, since the receiver checks what it got.
func writeGuest(to io.Writer, machine string) error {
	if !regexp.MustCompile(`^\w+$`).MatchString(machine) { // it becomes part of a path
		return sdk.Errorf(sdk.CodeInvalid, "`uname -m` in the image prints %q; set helper_image to one such as busybox", machine)
	}
	program, err := guest.FindStaticProgram(guest.Architecture(machine))
	if err != nil {
		return err
	}
	file, err := os.Open(program.Path)
	if err != nil {
		return fmt.Errorf("reading the guest: %w", err)
	}
	defer file.Close()
	digest, known := digests.Load(program.Digest)
	if !known {
		hash := sha256.New()
		if _, err := io.Copy(hash, io.NewSectionReader(file, 0, 1<<40)); err != nil {
			return fmt.Errorf("reading the guest: %w", err)
		}
		digest = hash.Sum(nil)
		digests.Store(program.Digest, digest)
	}
	fmt.Fprintf(to, "%x\n", digest)
	_, _ = io.Copy(to, file)
	return nil
}
