package sdk

import (
	"context"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

func bindingToWire(b Binding) *pb.Binding {
	return &pb.Binding{Name: b.Name, Hosts: b.Hosts, Methods: b.Methods, Paths: b.Paths}
}

func bindingFromWire(m *pb.Binding) Binding {
	return Binding{Name: m.GetName(), Hosts: m.GetHosts(), Methods: m.GetMethods(), Paths: m.GetPaths()}
}

func (s *pluginServer) SetCredentials(ctx context.Context, m *pb.SetCredentialsRequest) (*pb.SetCredentialsResponse, error) {
	b, ref, err := s.target(m.GetTarget())
	if err != nil {
		return nil, err
	}
	authorities, err := b.setCredentials(ctx, SetCredentialsRequest{Ref: ref, Credentials: mapSlice(m.GetCredentials(), func(c *pb.Credential) Credential {
		return Credential{Binding: bindingFromWire(c.GetBinding()), Placeholder: c.GetPlaceholder(), Value: c.GetValue()}
	})})
	return &pb.SetCredentialsResponse{Authorities: authorities}, err
}

func (b *backendClient) SetCredentials(ctx context.Context, req SetCredentialsRequest) (string, error) {
	m, err := b.client.plugin.SetCredentials(ctx, &pb.SetCredentialsRequest{
		Target: refToWire(b.handle, req.Ref),
		Credentials: mapSlice(req.Credentials, func(c Credential) *pb.Credential {
			return &pb.Credential{Binding: bindingToWire(c.Binding), Placeholder: c.Placeholder, Value: c.Value}
		}),
	})
	return m.GetAuthorities(), b.client.broken.fail(ctx, err)
}
