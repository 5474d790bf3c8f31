package sdk

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc"

	"github.com/sbx-provisioner/sbx/sdk/internal/journal"
	"github.com/sbx-provisioner/sbx/sdk/internal/pb"
)

// Both ends of the calls about jobs.

func jobRunner(r Runtime) JobRunner {
	if runner, ok := r.(JobRunner); ok {
		return runner
	}
	return shellJobs{r}
}

func checkJobID(id string) error {
	if !journal.ValidID(id) {
		return Errorf(CodeInvalid, "a job's id is 1 to 32 lower-case letters and digits, which %q is not", id)
	}
	return nil
}

func (r *runtimeClient) StartJob(ctx context.Context, req JobRequest) error {
	m := &pb.JobRequest{Target: r.target, Id: req.ID, Process: commandToWire(req.Process), OutputLimit: req.OutputLimit}
	if req.Process.Terminal != nil {
		_, err := r.service.StartTerminalJob(ctx, m)
		return r.failTerminalJob(ctx, err)
	}
	_, err := r.service.StartJob(ctx, m)
	return r.broken.fail(ctx, err)
}

func (s *runtimeServer) StartJob(ctx context.Context, m *pb.JobRequest) (*pb.Done, error) {
	if m.GetProcess().GetTerminal() != nil {
		return nil, Errorf(CodeInvalid, "a job with a terminal needs StartTerminalJob")
	}
	return s.startJob(ctx, m)
}

func (s *runtimeServer) startJob(ctx context.Context, m *pb.JobRequest, needs ...Capability) (*pb.Done, error) {
	req := JobRequest{ID: m.GetId(), Process: commandFromWire(m.GetProcess()), OutputLimit: m.GetOutputLimit()}
	switch err := cmp.Or(checkJobID(req.ID), req.Process.check()); {
	case err != nil:
		return nil, err
	case m.GetProcess().GetHasStdin():
		return nil, Errorf(CodeInvalid, "a job has no input")
	case req.Process.Service != "":
		return nil, Errorf(CodeInvalid, "a job cannot run in a service")
	case req.OutputLimit < 0:
		return nil, Errorf(CodeInvalid, "the output limit %d is negative", req.OutputLimit)
	}
	runtime, err := s.connectFor(ctx, m.GetTarget(), &req.Process, needs...)
	if err != nil {
		return nil, err
	}
	defer runtime.Close()
	return &pb.Done{}, jobRunner(runtime).StartJob(ctx, req)
}

func (r *runtimeClient) Jobs(ctx context.Context) ([]Job, error) {
	m, err := r.service.Jobs(ctx, cmp.Or(r.target, &pb.Target{}))
	if err != nil {
		return nil, r.broken.fail(ctx, err)
	}
	jobs := make([]Job, len(m.GetJobs()))
	for i, job := range m.GetJobs() {
		if jobs[i], err = r.job(job); err != nil {
			return nil, err
		}
	}
	return jobs, nil
}

func (s *runtimeServer) Jobs(ctx context.Context, m *pb.Target) (*pb.JobsResponse, error) {
	var jobs []Job
	err := s.with(ctx, m, nil, func(r Runtime) (err error) {
		jobs, err = jobRunner(r).Jobs(ctx)
		return err
	})
	return &pb.JobsResponse{Jobs: mapSlice(jobs, jobToWire)}, err
}

func (r *runtimeClient) ReadJob(ctx context.Context, req ReadJobRequest) (Job, error) {
	if req.Attach != nil {
		return r.attachJob(ctx, req)
	}
	if err := r.checkServiceControl(ctx, req.Service); err != nil {
		return Job{}, err
	}
	request := &pb.ReadJobRequest{Target: r.target, Id: req.ID, Service: req.Service, Offset: req.Offset, Follow: req.Follow, WantsOutput: req.Output != nil}
	var last *pb.Job
	err := receiveAll(ctx, r.broken, r.service.ReadJob, request, func(m *pb.ReadJobResponse) error {
		last = m.GetJob()
		if piece := m.GetOutput(); piece != nil && req.Output != nil {
			return req.Output(JobOutput{Offset: piece.GetOffset(), Stderr: piece.GetStderr(), Data: piece.GetData(), Dropped: piece.GetDropped()})
		}
		return nil
	})
	switch {
	case err != nil:
		return Job{}, err
	case last == nil || req.Follow && JobStatus(last.GetStatus()) == JobRunning:
		return Job{}, r.broken(ctx, errors.New("the job's stream ended early"))
	}
	return r.job(last)
}

func (s *runtimeServer) ReadJob(m *pb.ReadJobRequest, stream grpc.ServerStreamingServer[pb.ReadJobResponse]) error {
	req := ReadJobRequest{ID: m.GetId(), Service: m.GetService(), Offset: m.GetOffset(), Follow: m.GetFollow()}
	check := checkJobID
	if req.Service {
		check = checkServiceName
	}
	if err := check(req.ID); err != nil {
		return err
	}
	if req.Offset < 0 {
		return Errorf(CodeInvalid, "the offset %d is negative", req.Offset)
	}
	if m.GetWantsOutput() {
		req.Output = func(piece JobOutput) error { return sendJobOutput(stream, piece) }
	}
	return s.readJob(stream.Context(), m.GetTarget(), req, stream.Send)
}

func (s *runtimeServer) readJob(ctx context.Context, target *pb.Target, req ReadJobRequest, send func(*pb.ReadJobResponse) error, needs ...Capability) error {
	return s.with(ctx, target, nil, func(r Runtime) error {
		job, err := jobRunner(r).ReadJob(ctx, req)
		if err != nil {
			return err
		}
		return send(&pb.ReadJobResponse{Event: &pb.ReadJobResponse_Job{Job: jobToWire(job)}})
	}, needs...)
}

func sendJobOutput(stream grpc.ServerStreamingServer[pb.ReadJobResponse], piece JobOutput) error {
	send := func(chunk []byte) error {
		m := &pb.JobOutput{Offset: piece.Offset, Stderr: piece.Stderr, Data: chunk, Dropped: piece.Dropped}
		piece.Offset += int64(len(chunk))
		return stream.Send(&pb.ReadJobResponse{Event: &pb.ReadJobResponse_Output{Output: m}})
	}
	if piece.Dropped > 0 {
		return send(nil)
	}
	_, err := chunkWriter(send).Write(piece.Data)
	return err
}

func (r *runtimeClient) SignalJob(ctx context.Context, req SignalJobRequest) error {
	_, err := r.service.SignalJob(ctx, &pb.SignalJobRequest{Target: r.target, Id: req.ID, Signal: string(req.Signal)})
	return r.broken.fail(ctx, err)
}

func (s *runtimeServer) SignalJob(ctx context.Context, m *pb.SignalJobRequest) (*pb.Done, error) {
	req := SignalJobRequest{ID: m.GetId(), Signal: Signal(m.GetSignal())}
	if err := checkJobID(req.ID); err != nil {
		return nil, err
	}
	if !slices.Contains(Signals(), req.Signal) {
		return nil, Errorf(CodeInvalid, "the signal %q is not one of %s", req.Signal, Signals())
	}
	return &pb.Done{}, s.with(ctx, m.GetTarget(), nil, func(r Runtime) error { return jobRunner(r).SignalJob(ctx, req) })
}

func jobToWire(j Job) *pb.Job {
	return &pb.Job{
		Id: j.ID, Command: j.Command, Status: string(j.Status), Exit: exitToWire(j.Result), Terminal: j.Terminal,
		StartedAtMillis: timeToWire(j.StartedAt), EndedAtMillis: timeToWire(j.EndedAt),
	}
}

func (r *runtimeClient) job(m *pb.Job) (job Job, err error) {
	job = Job{ID: m.GetId(), Command: m.GetCommand(), Status: JobStatus(m.GetStatus()), Terminal: m.GetTerminal(), StartedAt: timeFromWire(m.GetStartedAtMillis())}
	switch job.Status {
	case JobRunning, JobLost:
	case JobEnded:
		job.EndedAt = timeFromWire(m.GetEndedAtMillis())
		job.Result, err = r.result(m.GetExit())
	default:
		err = Errorf(CodeInternal, "the job's status %q makes no sense", job.Status)
	}
	return job, err
}
