package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/guest"
)

// exec runs a program in a container. It is [sdk.CodeDied] if the program
// fails or the container has ended.
func (c *cluster) exec(ctx context.Context, x box, container string, command []string, stdin io.Reader, stdout io.Writer) error {
	options := &corev1.PodExecOptions{Container: container, Command: command, Stdin: stdin != nil, Stdout: true, Stderr: true}
	address := c.core.Post().Namespace(c.namespace).Resource("pods").Name(x.Name).SubResource("exec").VersionedParams(options, c.parameters).URL()
	modern, modernErr := remotecommand.NewWebSocketExecutor(c.config, http.MethodGet, address.String())
	older, olderErr := remotecommand.NewSPDYExecutor(c.config, http.MethodPost, address)
	executor, err := remotecommand.NewFallbackExecutor(modern, older, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
	if err = errors.Join(modernErr, olderErr, err); err != nil {
		return sdk.Errorf(sdk.CodeInvalid, "preparing the login to %s: %w", c.config.Host, err)
	}
	var complaints sdk.Excerpt
	err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: stdin, Stdout: stdout, Stderr: &complaints})
	if err == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	_, exited := errors.AsType[exec.CodeExitError](err)
	// The kubelet's refusals arrive as text, with the status of an outage.
	for _, words := range []string{"container not found", "pod does not exist", "completed pod", "is not running", "CONTAINER_EXITED", "failed to exec in container"} {
		exited = exited || strings.Contains(err.Error(), words)
	}
	if exited || isMissing(err) {
		return sdk.Errorf(sdk.CodeDied, "in container %s of pod %s: %s", container, x.Name, printable(cmp.Or(complaints.String(), err.Error())))
	}
	if strings.Contains(err.Error(), "is forbidden") && sdk.CodeOf(c.failed(err, "create", "pods/exec")) != sdk.CodeDenied {
		return sdk.Errorf(sdk.CodeDenied, "the cluster refused to create pods/exec in namespace %s: %w", c.namespace, err)
	}
	return c.failed(err, "create", "pods/exec")
}

// errand runs the guest's executable, and returns what it printed.
func (c *cluster) errand(ctx context.Context, x box, container string, args []string) (string, error) {
	var output sdk.Excerpt
	err := c.exec(ctx, x, container, guestCommand(args), nil, &output)
	return output.String(), err
}

// relay is a guest at the far end of an exec stream.
type relay struct {
	sdk.Guest
	ended <-chan struct{}
}

// peekedConn is a connection whose first bytes have been looked at.
type peekedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c peekedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// relay returns once the guest has answered. The stream then outlives ctx.
func (c *cluster) relay(ctx context.Context, x box, container string) (*relay, error) {
	near, far := net.Pipe()
	streaming, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var failure error
	ended := make(chan struct{})
	go func() {
		defer cancel()
		failure = c.exec(streaming, x, container, guestCommand(guest.RelayArgs(privatePath+socketName)), far, far)
		close(ended)
		_ = far.Close() // a pipe always closes
	}()
	defer context.AfterFunc(ctx, cancel)()
	conn := peekedConn{near, bufio.NewReader(near)}
	if _, err := conn.reader.Peek(1); err != nil {
		<-ended
		return nil, cmp.Or(ctx.Err(), failure, sdk.Errorf(sdk.CodeDied, "the guest of pod %s does not answer", x.Name))
	}
	client, err := sdk.DialGuest(conn)
	return &relay{Guest: client, ended: ended}, err
}

func (r *relay) alive() bool {
	select {
	case <-r.ended:
		return false
	default:
		return true
	}
}

// relayPool keeps one relay for each sandbox. Each call of a Runtime connects
// anew, and an exec costs a cluster about a tenth of a second.
type relayPool struct {
	slots sync.Map // a *relaySlot by id and owner
}

type relaySlot struct {
	turn  chan struct{} // held while relay is used or replaced
	relay *relay
}

// pooled is a relay that outlives its user.
type pooled struct{ sdk.Guest }

func (pooled) Close() error { return nil }

func poolKey(ref sdk.Ref) sdk.Ref { return sdk.Ref{ID: ref.ID, Owner: ref.Owner} }

func (p *relayPool) get(ctx context.Context, ref sdk.Ref, open func() (*relay, error)) (sdk.Guest, error) {
	found, _ := p.slots.LoadOrStore(poolKey(ref), &relaySlot{turn: make(chan struct{}, 1)})
	slot := found.(*relaySlot)
	select {
	case slot.turn <- struct{}{}:
		defer func() { <-slot.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if slot.relay == nil || !slot.relay.alive() {
		opened, err := open()
		if err != nil {
			return nil, err
		}
		go func() {
			<-opened.ended
			_ = opened.Close() // nobody is left to tell
		}()
		slot.relay = opened
	}
	return pooled{slot.relay.Guest}, nil
}

// adopt takes a relay, unless there is one already.
func (p *relayPool) adopt(ctx context.Context, ref sdk.Ref, r *relay) (taken bool) {
	_, _ = p.get(ctx, ref, func() (*relay, error) { // it fails only by not taking it
		taken = true
		return r, nil
	})
	return taken
}

// forget keeps later calls off a relay whose process has been ended.
func (p *relayPool) forget(ref sdk.Ref) { p.slots.Delete(poolKey(ref)) }

func (b *backend) guestOf(ctx context.Context, c *cluster, x box) (sdk.Guest, error) {
	return b.relays.get(ctx, x.ref(), func() (*relay, error) { return c.relay(ctx, x, x.active()) })
}

// Exec does not take a stream that an outage has cut for the sandbox's death.
func (r withServices) Exec(ctx context.Context, req sdk.ExecRequest) (sdk.ExecResult, error) {
	result, err := r.Guest.Exec(ctx, req)
	if sdk.CodeOf(err) == sdk.CodeDied {
		if _, _, outage := r.backend.find(ctx, r.ref); sdk.CodeOf(outage) == sdk.CodeUnavailable {
			err = outage
		}
	}
	return result, err
}

func (b *backend) Connect(ctx context.Context, ref sdk.Ref) (sdk.Runtime, error) {
	client, err := b.relays.get(ctx, ref, func() (*relay, error) {
		c, x, err := b.findRunning(ctx, ref)
		if err != nil {
			return nil, err
		}
		return c.relay(ctx, x, x.active())
	})
	if err != nil {
		return nil, err
	}
	return withServices{Guest: client, backend: b, ref: ref}, nil
}
