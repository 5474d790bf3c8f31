package sdk

import (
	"cmp"
	"context"
	"strings"

	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

// Both ends of the calls about services.

func (r *runtimeClient) StartService(ctx context.Context, req ServiceRequest) error {
	_, err := r.service.StartService(ctx, &pb.ServiceRequest{
		Target: r.target, Name: req.Name, Revision: req.Revision, Process: commandToWire(req.Process), Settings: settingsToWire(req.Settings),
		Image: &pb.ServiceImage{Name: req.Image.Name, Args: req.Image.Args, Env: req.Image.Env, Data: req.Image.Data},
	})
	return r.broken.fail(ctx, err)
}

func (s *runtimeServer) StartService(ctx context.Context, m *pb.ServiceRequest) (*pb.Done, error) {
	image := m.GetImage()
	req := ServiceRequest{
		Name: m.GetName(), Revision: m.GetRevision(), Process: commandFromWire(m.GetProcess()), Settings: settingsFromWire(m.GetSettings()),
		Image: ServiceImage{Name: image.GetName(), Args: image.GetArgs(), Env: image.GetEnv(), Data: image.GetData()},
	}
	err, need := checkServiceName(req.Name), CapServiceImages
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
