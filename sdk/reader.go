package sdk

import (
	"context"
	"sync"

	"google.golang.org/grpc/metadata"
)

var (
	errOnlyReads    = Errorf(CodeDenied, "the sandbox was opened only to read its files")
	errReaderClosed = Errorf(CodeInvalid, "the sandbox's files have been closed")
)

// fileReader wraps a [FileKeeper]'s Runtime. It allows only reads, and reconnects so
// that a lost connection is not reported as lost files.
type fileReader struct {
	onlyReads
	connect func() (Runtime, error)

	mu    sync.Mutex
	open  *readerConnection
	ended bool
}

// readerConnection makes a Runtime comparable, by pointer.
type readerConnection struct{ Runtime }

// current returns a connection other than lost.
func (f *fileReader) current(lost *readerConnection) (*readerConnection, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.ended:
		return nil, errReaderClosed
	case f.open != lost && f.open != nil:
		return f.open, nil
	case f.open != nil:
		_ = f.open.Close() // it has failed already
		f.open = nil
	}
	runtime, err := f.connect()
	if CodeOf(err) == CodeNotFound {
		err = notGone(err)
	}
	if err != nil {
		return nil, err
	}
	f.open = &readerConnection{runtime}
	return f.open, nil
}

func (f *fileReader) end() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ended = true; f.open == nil {
		return nil
	}
	return f.open.Close()
}

// notGone recodes an error that would wrongly tell sbx that the files are gone.
func notGone(err error) error {
	if code := CodeOf(err); code == CodeDied || code == CodeNotFound {
		return Errorf(CodeUnavailable, "%w", err)
	}
	return err
}

// readThrough makes a call. If the connection is lost before any data is delivered, it
// retries once on a new one.
func readThrough[Result any](ctx context.Context, f *fileReader, call func(context.Context, Runtime) (result Result, delivered bool, err error)) (result Result, err error) {
	ctx = metadata.AppendToOutgoingContext(ctx, passiveKey, "1")
	connection, err := f.current(nil)
	if err != nil {
		return result, err
	}
	for repeated := false; ; repeated = true {
		result, delivered, failure := call(ctx, connection.Runtime)
		if CodeOf(failure) != CodeDied {
			return result, failure
		}
		if connection, err = f.current(connection); err != nil {
			return result, err
		}
		if delivered || repeated {
			return result, notGone(failure)
		}
	}
}

// passiveKey marks a call to a guest that does not reset keep_alive.
const passiveKey = "sbx-passive"

func isPassive(ctx context.Context) bool {
	return len(metadata.ValueFromIncomingContext(ctx, passiveKey)) > 0
}

func (f *fileReader) Stat(ctx context.Context, req StatRequest) (FileInfo, error) {
	return readThrough(ctx, f, func(ctx context.Context, r Runtime) (FileInfo, bool, error) {
		info, err := r.Stat(ctx, req)
		return info, false, err
	})
}

func (f *fileReader) ReadDir(ctx context.Context, req PathRequest) ([]FileInfo, error) {
	return readThrough(ctx, f, func(ctx context.Context, r Runtime) ([]FileInfo, bool, error) {
		entries, err := r.ReadDir(ctx, req)
		return entries, false, err
	})
}

func (f *fileReader) Survey(ctx context.Context, req SurveyRequest) (Survey, error) {
	return readThrough(ctx, f, func(ctx context.Context, r Runtime) (Survey, bool, error) {
		survey, err := surveyOf(ctx, r, req)
		return survey, false, err
	})
}

func (f *fileReader) ReadFile(ctx context.Context, req ReadRequest) error {
	return f.stream(ctx, req, Runtime.ReadFile)
}

func (f *fileReader) Download(ctx context.Context, req ReadRequest) error {
	return f.stream(ctx, req, Runtime.Download)
}

func (f *fileReader) stream(ctx context.Context, req ReadRequest, call func(Runtime, context.Context, ReadRequest) error) error {
	delivered := false
	to := chunkWriter(func(chunk []byte) error {
		delivered = true
		_, err := req.To.Write(chunk)
		return err
	})
	_, err := readThrough(ctx, f, func(ctx context.Context, r Runtime) (struct{}, bool, error) {
		err := call(r, ctx, ReadRequest{Path: req.Path, To: to})
		return struct{}{}, delivered, err
	})
	return err
}

// Close does nothing, since a reader outlives each call.
func (*fileReader) Close() error { return nil }

// onlyReads refuses the rest of a Runtime.
type onlyReads struct{}

func (onlyReads) Exec(context.Context, ExecRequest) (ExecResult, error) {
	return ExecResult{}, errOnlyReads
}
func (onlyReads) SetSecrets(context.Context, SetSecretsRequest) error     { return errOnlyReads }
func (onlyReads) KillAll(context.Context) error                           { return errOnlyReads }
func (onlyReads) MakeDir(context.Context, PathRequest) error              { return errOnlyReads }
func (onlyReads) Move(context.Context, MoveRequest) error                 { return errOnlyReads }
func (onlyReads) Remove(context.Context, RemoveRequest) error             { return errOnlyReads }
func (onlyReads) WriteFile(context.Context, WriteRequest) error           { return errOnlyReads }
func (onlyReads) Upload(context.Context, UploadRequest) error             { return errOnlyReads }
func (onlyReads) Listen(context.Context, ListenRequest) (Listener, error) { return nil, errOnlyReads }
func (onlyReads) Dial(context.Context, DialRequest) (Conn, error)         { return nil, errOnlyReads }
func (onlyReads) StartService(context.Context, ServiceRequest) error      { return errOnlyReads }
func (onlyReads) StopService(context.Context, StopServiceRequest) error   { return errOnlyReads }
func (onlyReads) Services(context.Context) ([]ServiceStatus, error)       { return nil, errOnlyReads }
