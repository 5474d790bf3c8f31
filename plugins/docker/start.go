package docker

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/sbx-provisioner/sbx/plugins/docker/internal/dockerclient"
	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	// socketPatience is how long a new guest gets to bring up its shared socket
	// before the engine is asked what has become of it.
	socketPatience = 500 * time.Millisecond

	startTimeout = 2 * time.Minute
	stopSeconds  = 10 // the guest needs a moment; then the engine kills it
)

// startup is what starting a container takes knowing.
type startup struct {
	shared  bool     // it mounts the folder for a shared socket
	command []string // the guest's executable
	image   string
}

func (b *backend) Start(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	e, x, err := b.find(ctx, ref)
	if err != nil {
		return sdk.Sandbox{}, err
	}
	return b.start(ctx, e, x)
}

func (b *backend) start(ctx context.Context, e *engine, x box) (sdk.Sandbox, error) {
	details, err := e.details(ctx, x)
	if err != nil {
		return sdk.Sandbox{}, err
	}
	if hasExpired(details.State) {
		return sdk.Sandbox{}, errExpired(x)
	}
	x.state = details.State.Status
	// A snapshot that its end has cut off cannot go on.
	if x.state == container.StateExited {
		if err := e.dismissSavers(ctx, x.ref()); err != nil {
			return sdk.Sandbox{}, err
		}
	}
	if x.labels[labelMount] != "" && x.state != container.StateRunning && x.state != container.StatePaused {
		switch replaced, err := b.rebind(ctx, e, x, details); {
		case err != nil:
			return sdk.Sandbox{}, err
		case replaced:
			return b.Inspect(ctx, x.ref())
		}
	}
	shared := slices.ContainsFunc(details.Mounts, func(m container.MountPoint) bool { return m.Destination == sharedPath })
	return b.boot(ctx, e, x, startup{shared: shared, command: guestCommand(details), image: details.Image})
}

// guestCommand returns the guest of the version that made a container.
func guestCommand(details container.InspectResponse) []string {
	if strings.HasSuffix(details.Path, "/"+loaderName) {
		return guestProgram{Loader: loaderName}.command()
	}
	return guestProgram{}.command()
}

// boot returns once a command has run in the container.
func (b *backend) boot(ctx context.Context, e *engine, x box, how startup) (sdk.Sandbox, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	ref := x.ref()
	b.relays.forget(ref)
	switch x.state {
	case container.StateRunning:
	case container.StatePaused:
		if err := e.ContainerUnpause(ctx, x.id); err != nil {
			return sdk.Sandbox{}, e.Wrap(err, "resuming the container")
		}
	default:
		var err error
		if x, err = b.startSandbox(ctx, e, x, how); err != nil {
			return sdk.Sandbox{}, err
		}
	}
	conn, err := b.awaitGuest(ctx, e, x, ref, how)
	if err == nil {
		err = check(ctx, conn)
	}
	if sdk.CodeOf(err) == sdk.CodeDied {
		err = e.whyDead(ctx, x, err)
	}
	return x.running(), err
}

// startSandbox returns the container that has started, which is a new one if x was stuck.
func (b *backend) startSandbox(ctx context.Context, e *engine, x box, how startup) (box, error) {
	sockets := b.socketsOf(x.ref())
	stray, noStray := sockets.dial()
	if noStray == nil {
		defer stray.Close()
	}
	start := func() error {
		if how.shared {
			if err := sockets.prepare(); err != nil {
				return err
			}
		}
		return b.startContainer(ctx, e, x, x.claim(how.image))
	}
	err := start()
	if !dockerclient.IsStaleTask(err, x.id) {
		return x, err
	}
	if x, err = e.succeed(ctx, x); err != nil {
		return x, err
	}
	if noStray == nil {
		endStray(ctx, stray)
	}
	if err := start(); err != nil {
		return x, err
	}
	return x, e.removeSuperseded(ctx, x)
}

func (b *backend) startContainer(ctx context.Context, e *engine, x box, c claim) error {
	err := e.ContainerStart(ctx, x.id, container.StartOptions{})
	if isGuestMissing(err) {
		program, findErr := e.guest(ctx)
		if findErr != nil {
			return findErr
		}
		if err := b.fillGuest(ctx, e, c, program); err != nil {
			return err
		}
		err = e.ContainerStart(ctx, x.id, container.StartOptions{})
	}
	return e.Wrap(err, "starting the container")
}

// awaitGuest connects to a guest that may still be starting, and so finds out
// whether its socket can be shared.
func (b *backend) awaitGuest(ctx context.Context, e *engine, x box, ref sdk.Ref, how startup) (net.Conn, error) {
	if !how.shared || b.settings.Transport == transportEngine {
		return e.relay(ctx, x.id, how.command)
	}
	sockets := b.socketsOf(ref)
	for deadline := time.Now().Add(socketPatience); time.Now().Before(deadline); {
		if conn, err := sockets.dial(); err == nil {
			return conn, nil
		}
		if err := sdk.Sleep(ctx, time.Millisecond); err != nil {
			return nil, err
		}
	}
	relayed, err := e.relay(ctx, x.id, how.command)
	if err != nil {
		return nil, err
	}
	// A guest that answers the relay has been through its shared socket.
	if conn, err := sockets.dial(); err == nil {
		return conn, relayed.Close()
	}
	if b.settings.Transport == transportSocket {
		return nil, errors.Join(sdk.Errorf(sdk.CodeUnsupported, `transport is "socket", but a socket in the container cannot be reached from this machine; remove that setting`), relayed.Close())
	}
	sockets.withdraw()
	return relayed, nil
}

// check takes a command of the sandbox's user through every step but the last,
// since an image may have no program to run.
func check(ctx context.Context, conn net.Conn) error {
	runtime, err := sdk.DialGuest(conn)
	if err != nil {
		return err
	}
	defer runtime.Close()
	var complaint sdk.Excerpt
	_, err = runtime.Exec(ctx, sdk.ExecRequest{Argv: []string{os.DevNull}, Stderr: &complaint})
	if reason := strings.TrimPrefix(complaint.String(), "sbx: "+os.DevNull+": "); err == nil && reason != syscall.EACCES.Error() {
		return sdk.Errorf(sdk.CodeInvalid, "no command can run in the sandbox (%s); check its user, runtime and limits", reason)
	}
	return err
}

// whyDead explains a guest that did not answer by its last words.
func (e *engine) whyDead(ctx context.Context, x box, failure error) error {
	waitCtx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_ = e.awaitExit(waitCtx, x.id) // it may well be running
	details, err := e.details(ctx, x)
	if err != nil || details.State.Running {
		return cmp.Or(err, failure)
	}
	if hasExpired(details.State) {
		return errExpired(x)
	}
	_, _, detail := interpret(details.State)
	// The log has the complaints of earlier starts too.
	if complaints := strings.Split(e.lastWords(ctx, x.id), "sbx guest: "); details.State.ExitCode > 0 && details.State.ExitCode < 128 {
		detail = cmp.Or(complaints[len(complaints)-1], detail)
	}
	return sdk.Errorf(sdk.CodeInvalid, "the sandbox ended as it started: %s", detail)
}

func (e *engine) lastWords(ctx context.Context, id string) string {
	var words sdk.Excerpt
	if logs, err := e.ContainerLogs(ctx, id, container.LogsOptions{ShowStderr: true, Tail: "10"}); err == nil {
		defer logs.Close()
		_, _ = stdcopy.StdCopy(&words, &words, logs) // not every log driver can be read
	}
	return words.String()
}

func (b *backend) Stop(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	e, x, err := b.find(ctx, ref)
	if err == nil {
		err = e.stop(ctx, x)
	}
	if err != nil {
		return sdk.Sandbox{}, err
	}
	b.relays.forget(ref)
	x.state = container.StateExited
	return e.describe(ctx, x)
}

func (e *engine) stop(ctx context.Context, x box) error {
	if x.state == container.StatePaused {
		_ = e.ContainerUnpause(ctx, x.id) // if it stays paused, stopping says so
	}
	if err := e.eachService(ctx, servicesOf(x.ref()), e.retireService); err != nil {
		return err
	}
	err := e.ContainerStop(ctx, x.id, container.StopOptions{Timeout: new(stopSeconds)})
	if dockerclient.IsContainerGone(err) {
		return notFound(x.labels[labelID])
	}
	return e.Wrap(err, "stopping container %.12s", x.id)
}
