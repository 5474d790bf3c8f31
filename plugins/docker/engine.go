package docker

import (
	"context"

	"github.com/sbx-provisioner/sbx/plugins/docker/internal/dockerclient"
)

// engine is the client, with the methods that know about sandboxes.
type engine struct{ *dockerclient.Client }

// engine connects on first use. A command over a shared socket never needs it.
func (b *backend) engine(ctx context.Context) (*engine, error) {
	b.connecting.Lock()
	defer b.connecting.Unlock()
	if b.connected != nil {
		return b.connected, nil
	}
	at, err := dockerclient.FindEndpoint(b.settings.Host, b.settings.TLSDir)
	if err != nil {
		return nil, err
	}
	client, err := dockerclient.Connect(ctx, at)
	if err == nil {
		b.connected = &engine{client}
	}
	return b.connected, err
}
