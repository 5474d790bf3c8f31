package sdk

import (
	"cmp"
	"context"
	"io/fs"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

// Both ends of the calls about services.

func (r *runtimeClient) StartService(ctx context.Context, req ServiceRequest) error {
	if err := r.checkServiceControl(ctx, req.needsControl()); err != nil {
		return err
	}
	_, err := r.service.StartService(ctx, &pb.ServiceRequest{
		Target: r.target, Name: req.Name, Revision: req.Revision, Process: commandToWire(req.Process), Settings: settingsToWire(req.Settings),
		Image: serviceImageToWire(req.Image), Secrets: req.Secrets, RestartOnFailure: req.RestartOnFailure,
	})
	return r.broken.fail(ctx, err)
}

// checkServiceControl keeps an older plugin or guest from ignoring the fields that it lacks.
func (r *runtimeClient) checkServiceControl(ctx context.Context, needed bool) error {
	if !needed {
		return nil
	}
	switch _, err := r.service.CheckServiceControl(ctx, cmp.Or(r.target, &pb.Target{})); {
	case !isUnserved(err):
		return r.broken.fail(ctx, err)
	case r.who == "":
		return Errorf(CodeUnsupported, "an older sbx started this sandbox, so it lacks %s; replace it", CapServiceControl)
	default:
		return Host{}.Require(CapServiceControl)
	}
}

func (s *runtimeServer) CheckServiceControl(ctx context.Context, m *pb.Target) (*pb.Done, error) {
	return &pb.Done{}, s.with(ctx, m, nil, func(Runtime) error { return nil }, CapServiceControl)
}

func (s *runtimeServer) StartService(ctx context.Context, m *pb.ServiceRequest) (*pb.Done, error) {
	req := ServiceRequest{
		Name: m.GetName(), Revision: m.GetRevision(), Process: commandFromWire(m.GetProcess()), Settings: settingsFromWire(m.GetSettings()),
		Image: serviceImageFromWire(m.GetImage()), Secrets: m.GetSecrets(), RestartOnFailure: m.GetRestartOnFailure(),
	}
	err, need := cmp.Or(checkServiceName(req.Name), checkVariables(req.Secrets)), CapServiceImages
	for _, cache := range req.Image.Caches {
		err = cmp.Or(err, checkName("cache key", cache.Key))
	}
	if err == nil && (req.Process.Line != "" || len(req.Process.Argv) > 0) {
		err, need = req.Process.check(), CapServices
	}
	if err != nil {
		return nil, err
	}
	runtime, err := s.connect(ctx, m.GetTarget(), need)
	if err != nil {
		return nil, err
	}
	defer runtime.Close()
	if s.prepare != nil {
		// A service gets the proxy variables, as a process or as a container.
		asImage := ExecRequest{Env: req.Image.Env}
		if err := s.prepare(ctx, m.GetTarget(), &req.Process, &asImage); err != nil {
			return nil, err
		}
		req.Image.Env = asImage.Env
	}
	return &pb.Done{}, runtime.StartService(ctx, req)
}

func checkServiceName(name string) error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
	if name == "" || len(name) > 63 || strings.Trim(name, allowed) != "" {
		return Errorf(CodeInvalid, "a service's name is 1 to 63 letters, digits, _ and -, which %q is not", name)
	}
	return nil
}

func (r *runtimeClient) StopService(ctx context.Context, req StopServiceRequest) error {
	_, err := r.service.StopService(ctx, &pb.StopServiceRequest{Target: r.target, Name: req.Name, Remove: req.Remove})
	return r.broken.failIfServed(ctx, err)
}

func (s *runtimeServer) StopService(ctx context.Context, m *pb.StopServiceRequest) (*pb.Done, error) {
	if err := checkServiceName(m.GetName()); err != nil {
		return nil, err
	}
	return &pb.Done{}, s.with(ctx, m.GetTarget(), nil, func(r Runtime) error {
		return r.StopService(ctx, StopServiceRequest{Name: m.GetName(), Remove: m.GetRemove()})
	})
}

func (r *runtimeClient) Services(ctx context.Context) ([]ServiceStatus, error) {
	m, err := r.service.Services(ctx, cmp.Or(r.target, &pb.Target{}))
	return mapSlice(m.GetServices(), func(m *pb.ServiceStatus) ServiceStatus {
		return ServiceStatus{Name: m.GetName(), Revision: m.GetRevision(), Running: m.GetRunning(), ExitCode: int(m.GetExitCode()), Output: m.GetOutput()}
	}), r.broken.failIfServed(ctx, err)
}

func (s *runtimeServer) Services(ctx context.Context, m *pb.Target) (*pb.ServicesResponse, error) {
	var services []ServiceStatus
	err := s.with(ctx, m, nil, func(r Runtime) (err error) {
		services, err = r.Services(ctx)
		return err
	})
	return &pb.ServicesResponse{Services: mapSlice(services, func(s ServiceStatus) *pb.ServiceStatus {
		return &pb.ServiceStatus{Name: s.Name, Revision: s.Revision, Running: s.Running, ExitCode: int32(s.ExitCode), Output: s.Output}
	})}, err
}

func serviceImageToWire(i ServiceImage) *pb.ServiceImage {
	return &pb.ServiceImage{
		Name: i.Name, Args: i.Args, Env: i.Env, Data: i.Data, Dir: i.Dir, SecretArgs: i.SecretArgs, DataPort: uint32(i.DataPort),
		Caches: mapSlice(i.Caches, func(c Cache) *pb.Cache { return &pb.Cache{Key: c.Key, Path: c.Path} }),
		Files: mapSlice(i.Files, func(f ServiceFile) *pb.ServiceFile {
			info := fileInfoToWire(FileInfo{Mode: f.Mode})
			return &pb.ServiceFile{Path: f.Path, Kind: info.GetKind(), Permissions: info.GetPermissions(), Source: f.Source, Content: f.Content}
		}),
	}
}

func serviceImageFromWire(m *pb.ServiceImage) ServiceImage {
	kinds := map[pb.FileKind]fs.FileMode{pb.FileKind_FILE_KIND_FOLDER: fs.ModeDir, pb.FileKind_FILE_KIND_LINK: fs.ModeSymlink}
	return ServiceImage{
		Name: m.GetName(), Args: m.GetArgs(), Env: m.GetEnv(), Data: m.GetData(), Dir: m.GetDir(), SecretArgs: m.GetSecretArgs(), DataPort: uint16(m.GetDataPort()),
		Caches: mapSlice(m.GetCaches(), func(c *pb.Cache) Cache { return Cache{Key: c.GetKey(), Path: c.GetPath()} }),
		Files: mapSlice(m.GetFiles(), func(f *pb.ServiceFile) ServiceFile {
			return ServiceFile{Path: f.GetPath(), Mode: kinds[f.GetKind()] | fs.FileMode(f.GetPermissions()).Perm(), Source: f.GetSource(), Content: f.GetContent()}
		}),
	}
}

func serviceSpecToWire(s ServiceSpec) *pb.ServiceSpec {
	return &pb.ServiceSpec{
		Name: s.Name, Image: s.Image, Settings: settingsToWire(s.Settings), Files: s.Files, Caches: s.Caches,
		HasSecrets: s.HasSecrets, RestartOnFailure: s.RestartOnFailure,
	}
}

func serviceSpecFromWire(m *pb.ServiceSpec) ServiceSpec {
	return ServiceSpec{
		Name: m.GetName(), Image: m.GetImage(), Settings: settingsFromWire(m.GetSettings()), Files: m.GetFiles(), Caches: m.GetCaches(),
		HasSecrets: m.GetHasSecrets(), RestartOnFailure: m.GetRestartOnFailure(),
	}
}
