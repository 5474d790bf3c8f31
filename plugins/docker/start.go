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
	// socketTimeout is how long a new guest gets to bring up its shared socket
	// before the engine is asked whether it still runs.
	socketTimeout = 500 * time.Millisecond

	startTimeout = 2 * time.Minute
	stopSeconds  = 10 // the guest needs a moment; then the engine kills it
)

// startup has what boot needs to know about a container.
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
	sandbox, err := b.start(ctx, e, x)
	if err == nil && ref.Notes != "" {
		sandbox.Notes, err = b.setNames(ctx, x, decodeNames(ref.Notes), ref.Notes)
	}
	return sandbox, err
}

func (b *backend) start(ctx context.Context, e *engine, x containerInfo) (sdk.Sandbox, error) {
	details, err := e.details(ctx, x)
	if err != nil {
		return sdk.Sandbox{}, err
	}
	if hasExpired(details.State) {
		return sdk.Sandbox{}, errExpired(x)
	}
	x.state = details.State.Status
	// A snapshot that was in progress when the container exited cannot finish.
	if x.state == container.StateExited {
		if err := e.abortSnapshots(ctx, x.ref()); err != nil {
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
func (b *backend) boot(ctx context.Context, e *engine, x containerInfo, how startup) (sdk.Sandbox, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	b.relays.Forget(x.ref())
	switch x.state {
	case container.StateRunning:
	case container.StatePaused:
		if err := e.ContainerUnpause(ctx, x.id); err != nil {
			return sdk.Sandbox{}, e.Wrap(err, "resuming the container")
		}
	default:
		var err error
		if x, err = b.startSandbox(ctx, e, x, how); err != nil {
			return sdk.Sandbox{}, x.explainPorts(err)
		}
	}
	conn, err := b.awaitGuest(ctx, e, x, how)
	if err == nil {
		err = checkExec(ctx, conn)
	}
	if sdk.CodeOf(err) == sdk.CodeDied {
		err = e.explainExit(ctx, x, err)
	}
	return e.running(x), err
}

// startSandbox returns the container that has started, which is a new one if x had a stale task.
func (b *backend) startSandbox(ctx context.Context, e *engine, x containerInfo, how startup) (containerInfo, error) {
	dir := b.hostDirOf(x.ref())
	orphan, dialErr := dir.dial()
	if dialErr == nil {
		defer orphan.Close()
	}
	start := func() error {
		if how.shared {
			if err := dir.prepare(); err != nil {
				return err
			}
		}
		return b.startContainer(ctx, e, x.id, x.reservation(how.image))
	}
	err := start()
	if !dockerclient.IsStaleTask(err, x.id) {
		return x, err
	}
	if x, err = e.recreate(ctx, x); err != nil {
		return x, err
	}
	if dialErr == nil {
		endOrphanedGuest(ctx, orphan)
	}
	if err := start(); err != nil {
		return x, err
	}
	return x, e.removeSuperseded(ctx, x)
}

func (b *backend) startContainer(ctx context.Context, e *engine, id string, res reservation) error {
	err := e.ContainerStart(ctx, id, container.StartOptions{})
	if isGuestMissing(err) {
		program, findErr := e.guest(ctx)
		if findErr != nil {
			return findErr
		}
		if err := b.fillGuest(ctx, e, res, program); err != nil {
			return err
		}
		err = e.ContainerStart(ctx, id, container.StartOptions{})
	}
	// A container that was starting as the overlay was unmounted has it for a moment more.
	for tries := 0; tries < 20 && dockerclient.Mentions(err, "index=on: device or resource busy") && sdk.Sleep(ctx, 100*time.Millisecond) == nil; tries++ {
		err = e.ContainerStart(ctx, id, container.StartOptions{})
	}
	return e.Wrap(err, "starting the container")
}

// awaitGuest connects to a guest that may still be starting, and so finds out
// whether its socket can be shared.
func (b *backend) awaitGuest(ctx context.Context, e *engine, x containerInfo, how startup) (net.Conn, error) {
	if !how.shared || b.settings.Transport == transportEngine {
		return e.relay(ctx, x.id, how.command)
	}
	dir := b.hostDirOf(x.ref())
	for deadline := time.Now().Add(socketTimeout); time.Now().Before(deadline); {
		if conn, err := dir.dial(); err == nil {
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
	// A guest that answers the relay has already tried to open its shared socket.
	if conn, err := dir.dial(); err == nil {
		return conn, relayed.Close()
	}
	if b.settings.Transport == transportSocket {
		return nil, errors.Join(sdk.Errorf(sdk.CodeUnsupported, `transport is "socket", but a socket in the container cannot be reached from this machine; remove that setting`), relayed.Close())
	}
	dir.detachShared()
	return relayed, nil
}

// checkExec checks that a command can start as the sandbox's user. An image may have no
// program to run, so it runs /dev/null, and expects only the final execve to fail.
func checkExec(ctx context.Context, conn net.Conn) error {
	runtime, err := sdk.DialGuest(conn)
	if err != nil {
		return err
	}
	defer runtime.Close()
	var stderr sdk.Excerpt
	_, err = runtime.Exec(ctx, sdk.ExecRequest{Argv: []string{os.DevNull}, Stderr: &stderr})
	if reason := strings.TrimPrefix(stderr.String(), "sbx: "+os.DevNull+": "); err == nil && reason != syscall.EACCES.Error() {
		return sdk.Errorf(sdk.CodeInvalid, "no command can run in the sandbox (%s); check its user, runtime and limits", reason)
	}
	return err
}

// explainExit uses the exit status and the log to explain why a guest did not answer.
func (e *engine) explainExit(ctx context.Context, x containerInfo, failure error) error {
	waitCtx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_, _ = e.awaitExit(waitCtx, x.id) // it may well be running
	details, err := e.details(ctx, x)
	if err != nil || details.State.Running {
		return cmp.Or(err, failure)
	}
	if hasExpired(details.State) {
		return errExpired(x)
	}
	_, _, detail := interpret(details.State)
	// The log has the errors of earlier starts too.
	if stderr := strings.Split(e.lastStderr(ctx, x.id), "sbx guest: "); details.State.ExitCode > 0 && details.State.ExitCode < 128 {
		detail = cmp.Or(stderr[len(stderr)-1], detail)
	}
	return sdk.Errorf(sdk.CodeInvalid, "the sandbox ended as it started: %s", detail)
}

func (e *engine) lastStderr(ctx context.Context, id string) string {
	var text sdk.Excerpt
	if logs, err := e.ContainerLogs(ctx, id, container.LogsOptions{ShowStderr: true, Tail: "10"}); err == nil {
		defer logs.Close()
		_, _ = stdcopy.StdCopy(&text, &text, logs) // not every log driver can be read
	}
	return text.String()
}

func (b *backend) Stop(ctx context.Context, ref sdk.Ref) (sdk.Sandbox, error) {
	e, x, err := b.find(ctx, ref)
	if err != nil {
		return sdk.Sandbox{}, err
	}
	if b.hostDirOf(ref).guestStopped() {
		_ = e.ContainerKill(ctx, x.id, "CONT") // otherwise the engine kills it after stopSeconds
	}
	if err := e.stop(ctx, x); err != nil {
		return sdk.Sandbox{}, err
	}
	b.relays.Forget(ref)
	x.state = container.StateExited
	return e.describe(ctx, x)
}

func (e *engine) stop(ctx context.Context, x containerInfo) error {
	if x.state == container.StatePaused {
		_ = e.ContainerUnpause(ctx, x.id) // if it stays paused, stopping says so
	}
	if err := e.eachService(ctx, servicesOf(x.ref()), e.removeServiceContainer); err != nil {
		return err
	}
	err := e.ContainerStop(ctx, x.id, container.StopOptions{Timeout: new(stopSeconds)})
	if dockerclient.IsContainerGone(err) {
		return notFound(x.labels[labelID])
	}
	return e.Wrap(err, "stopping container %.12s", x.id)
}
