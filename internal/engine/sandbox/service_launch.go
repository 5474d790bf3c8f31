package sandbox

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/config"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/service"
	"github.com/sbx-provisioner/sbx/sdk"
)

// launch is a service with what state does not keep of it.
type launch struct {
	model.Service
	secrets map[string]string
	files   []sdk.ServiceFile
}

// ReadServiceFile expands one of a service's file blocks.
func ReadServiceFile(label string, file config.File) ([]sdk.ServiceFile, model.File, error) {
	files, recorded, err := service.ReadFiles(sdk.ServiceFile{Path: label, Source: file.Source, Content: file.Content, Mode: fs.FileMode(file.Mode)})
	if err != nil {
		err = sdk.Errorf(sdk.CodeInvalid, "reading file %q: %w", label, err)
	}
	return files, recorded, err
}

// unstored returns a service's secrets, files and scripts, from the configuration.
func (m *serviceManager) unstored(ctx context.Context, s model.Service) (rest config.Service, err error) {
	if m.declared == nil {
		var declared config.Sandbox
		if declared, err = m.box.declaration(ctx); err == nil {
			m.declared = &declared
		}
	}
	if err == nil {
		rest = m.declared.Services[s.Name]
		err = m.box.checkSameSecrets(s.Secrets, rest.Secrets)
	}
	if err != nil {
		return rest, append(diag.Errorf(sdk.CodeInvalid, fmt.Sprintf("Service %q of %s needs its configuration", s.Name, m.box.Record.Address),
			"Its secrets, files and scripts are not stored, so sbx reads them again, with the variables that `sbx apply` takes."), diag.From(err)...)
	}
	return rest, nil
}

// withPassword fills in a password that is a secret.
func (m *serviceManager) withPassword(ctx context.Context, s model.Service) (model.Service, error) {
	if !s.HasSecretPassword() {
		return s, nil
	}
	rest, err := m.unstored(ctx, s)
	s.Password = rest.Secrets[model.PasswordSecret]
	return s, err
}

func (m *serviceManager) prepare(ctx context.Context, s model.Service) (*launch, error) {
	l := &launch{Service: s}
	labels := slices.DeleteFunc(slices.Sorted(maps.Keys(s.Files)), func(label string) bool { return !path.IsAbs(label) })
	if len(s.Secrets)+len(labels) == 0 {
		return l, nil
	}
	rest, err := m.unstored(ctx, s)
	if err != nil {
		return nil, err
	}
	l.secrets, l.Files = maps.Clone(rest.Secrets), maps.Clone(s.Files)
	maps.DeleteFunc(l.secrets, func(name, _ string) bool { return s.Secrets[name] == "" })
	for _, label := range labels {
		declared, found := rest.Files[label]
		if !found || declared.Content == model.Unknown {
			return nil, sdk.Errorf(sdk.CodeInvalid, "the configuration no longer gives service %q its file %q; run `sbx apply`", s.Name, label)
		}
		files, recorded, err := ReadServiceFile(label, declared)
		if err != nil {
			return nil, fmt.Errorf("in service %q, %w", s.Name, err)
		}
		l.files, l.Files[label] = append(l.files, files...), recorded
	}
	return l, nil
}

func (m *serviceManager) launch(ctx context.Context, l *launch) error {
	m.progress(fmt.Sprintf("service %q", l.Name))
	// Otherwise the readiness probe would succeed against that other listener.
	if l.Port != 0 && service.Taken(ctx, m.runtime, l.Port) {
		return sdk.Errorf(sdk.CodeInvalid, "service %q cannot have port %d: something already listens there on the sandbox's loopback; give it another", l.Name, l.Port)
	}
	// Its files may have changed since they were applied, and the next plan must know which it has.
	record := &m.box.Record
	record.Spec.Services = slices.Clone(record.Spec.Services)
	record.Spec.Services[m.box.ServiceIndex(l.Name)] = l.Service

	s, err := m.withPassword(ctx, l.Service)
	if err != nil {
		return err
	}
	process := m.box.request(Command{Command: s.Command, Env: s.Env}, record.Spec, Input{}, nil, nil)
	process.Timeout = 0 // exec.timeout is for commands that are meant to end
	req := service.Request(s, *record, process)
	req.Revision, req.Secrets, req.Image.Files = record.Spec.Revision(l.Service), model.Merge(l.secrets, req.Secrets), l.files
	if len(s.Caches) > 0 {
		switch contained, err := m.inContainer(ctx, s); {
		case err != nil:
			return err
		case contained:
			req.Image.Caches = service.ImageCaches(s)
		case s.CachesData():
			req.Process.Env[sdk.ServiceDataVariable] = service.CachedData(s)
		}
	}
	if err := m.box.useWithSecrets(ctx, func(runtime engine.Runtime) error { return runtime.StartService(ctx, req) }); err != nil {
		return fmt.Errorf("starting service %q: %w", s.Name, err)
	}
	return nil
}

func (m *serviceManager) inContainer(ctx context.Context, s model.Service) (bool, error) {
	host, err := m.box.Backend.Host(ctx)
	return s.InContainer(host), err
}
