package main

import (
	"context"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

func (b *backend) Connect(ctx context.Context, ref sdk.Ref) (sdk.Runtime, error) {
	r, err := b.relayTo(ctx, ref)
	if err != nil {
		return nil, err
	}
	return withServices{Guest: connection{b, ref, r}, backend: b, ref: ref}, nil
}

// relayTo asks the cluster nothing if the pool has a relay.
func (b *backend) relayTo(ctx context.Context, ref sdk.Ref) (*relay, error) {
	return b.relays.get(ctx, ref, func() (*relay, error) {
		c, x, err := b.findRunning(ctx, ref)
		if err != nil {
			return nil, err
		}
		return c.relay(ctx, x, x.active())
	})
}

func (b *backend) guestOf(ctx context.Context, c *cluster, x sandboxPod) (sdk.Guest, error) {
	r, err := b.relays.get(ctx, x.ref(), func() (*relay, error) { return c.relay(ctx, x, x.active()) })
	if err != nil {
		return nil, err
	}
	return connection{b, x.ref(), r}, nil
}

// connection is one user's share of a pooled relay. It embeds no guest, so that
// no call can pass by explain.
type connection struct {
	backend *backend
	ref     sdk.Ref
	relay   *relay
}

// explain tells a cut stream from the sandbox's death, which look alike to a
// guest's client, by trying to open another.
func (c connection) explain(ctx context.Context, err error) error {
	if sdk.CodeOf(err) != sdk.CodeDied || c.relay.alive() {
		return err
	}
	switch _, again := c.backend.relayTo(ctx, c.ref); {
	case again == nil:
		return sdk.Errorf(sdk.CodeUnavailable, "the stream to the pod of %s was cut, and the sandbox runs on", c.ref.ID)
	case sdk.CodeOf(c.relay.failure) == sdk.CodeDied:
		return err // the cluster saw the relay end
	default:
		return again
	}
}

func ask[Request, Answer any](ctx context.Context, c connection, call func(context.Context, Request) (Answer, error), req Request) (Answer, error) {
	answer, err := call(ctx, req)
	return answer, c.explain(ctx, err)
}

func (connection) Close() error { return nil }

func (c connection) Exec(ctx context.Context, req sdk.ExecRequest) (sdk.ExecResult, error) {
	return ask(ctx, c, c.relay.Exec, req)
}

func (c connection) SetSecrets(ctx context.Context, req sdk.SetSecretsRequest) error {
	return c.explain(ctx, c.relay.SetSecrets(ctx, req))
}

func (c connection) KillAll(ctx context.Context) error {
	return c.explain(ctx, c.relay.KillAll(ctx))
}

func (c connection) Stat(ctx context.Context, req sdk.StatRequest) (sdk.FileInfo, error) {
	return ask(ctx, c, c.relay.Stat, req)
}

func (c connection) ReadDir(ctx context.Context, req sdk.PathRequest) ([]sdk.FileInfo, error) {
	return ask(ctx, c, c.relay.ReadDir, req)
}

func (c connection) MakeDir(ctx context.Context, req sdk.PathRequest) error {
	return c.explain(ctx, c.relay.MakeDir(ctx, req))
}

func (c connection) Move(ctx context.Context, req sdk.MoveRequest) error {
	return c.explain(ctx, c.relay.Move(ctx, req))
}

func (c connection) Remove(ctx context.Context, req sdk.RemoveRequest) error {
	return c.explain(ctx, c.relay.Remove(ctx, req))
}

func (c connection) ReadFile(ctx context.Context, req sdk.ReadRequest) error {
	return c.explain(ctx, c.relay.ReadFile(ctx, req))
}

func (c connection) WriteFile(ctx context.Context, req sdk.WriteRequest) error {
	return c.explain(ctx, c.relay.WriteFile(ctx, req))
}

func (c connection) Download(ctx context.Context, req sdk.ReadRequest) error {
	return c.explain(ctx, c.relay.Download(ctx, req))
}

func (c connection) Upload(ctx context.Context, req sdk.UploadRequest) error {
	return c.explain(ctx, c.relay.Upload(ctx, req))
}

func (c connection) Survey(ctx context.Context, req sdk.SurveyRequest) (sdk.Survey, error) {
	return ask(ctx, c, c.relay.Survey, req)
}

func (c connection) Listen(ctx context.Context, req sdk.ListenRequest) (sdk.Listener, error) {
	return ask(ctx, c, c.relay.Listen, req)
}

func (c connection) Dial(ctx context.Context, req sdk.DialRequest) (sdk.Conn, error) {
	return ask(ctx, c, c.relay.Dial, req)
}

func (c connection) StartService(ctx context.Context, req sdk.ServiceRequest) error {
	return c.explain(ctx, c.relay.StartService(ctx, req))
}

func (c connection) StopService(ctx context.Context, req sdk.StopServiceRequest) error {
	return c.explain(ctx, c.relay.StopService(ctx, req))
}

func (c connection) Services(ctx context.Context) ([]sdk.ServiceStatus, error) {
	answer, err := c.relay.Services(ctx)
	return answer, c.explain(ctx, err)
}

func (c connection) StartJob(ctx context.Context, req sdk.JobRequest) error {
	return c.explain(ctx, c.relay.StartJob(ctx, req))
}

func (c connection) Jobs(ctx context.Context) ([]sdk.Job, error) {
	answer, err := c.relay.Jobs(ctx)
	return answer, c.explain(ctx, err)
}

func (c connection) ReadJob(ctx context.Context, req sdk.ReadJobRequest) (sdk.Job, error) {
	return ask(ctx, c, c.relay.ReadJob, req)
}

func (c connection) SignalJob(ctx context.Context, req sdk.SignalJobRequest) error {
	return c.explain(ctx, c.relay.SignalJob(ctx, req))
}

func (c connection) SetExpiry(ctx context.Context, req sdk.Expiry) error {
	return c.explain(ctx, c.relay.SetExpiry(ctx, req))
}

func (c connection) Deadline(ctx context.Context) (time.Time, error) {
	answer, err := c.relay.Deadline(ctx)
	return answer, c.explain(ctx, err)
}

func (c connection) Hold(ctx context.Context) error {
	return c.explain(ctx, c.relay.Hold(ctx))
}
