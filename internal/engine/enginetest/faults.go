package enginetest

import (
	"context"
	"slices"
	"sync"

	"github.com/sbx-provisioner/sbx/sdk"
)

// ErrOutage is what a backend that cannot be reached answers.
var ErrOutage = sdk.Errorf(sdk.CodeUnavailable, "injected outage")

// Call is one call to a plugin, its backend or a runtime. Connect and Close are not
// calls: with a real plugin, neither leaves sbx's process.
type Call struct {
	Method  string // as in Go: "Configure", "Create", "Upload"
	ID      string // of the sandbox, if it is about one
	Request any    // such as an sdk.CreateRequest
}

// A Fault takes the place of a call. do carries the call out, and answer points to
// its result, which counts only if the Fault returns nil.
type Fault func(ctx context.Context, do func() error, answer any) error

// FailBefore fails a call, which has no effect.
func FailBefore(err error) Fault {
	return func(context.Context, func() error, any) error { return err }
}

// FailAfter lets a call take effect and then fails it, as when the answer is lost.
func FailAfter(err error) Fault {
	return func(_ context.Context, do func() error, _ any) error {
		_ = do()
		return err
	}
}

// CancelBefore calls cancel just before a call. The call goes ahead if that does not end its context.
func CancelBefore(cancel func()) Fault {
	return func(ctx context.Context, do func() error, _ any) error {
		if cancel(); ctx.Err() != nil {
			return ctx.Err()
		}
		return do()
	}
}

// CancelAfter calls cancel once a call has taken effect. The answer is lost if that ends its context.
func CancelAfter(cancel func()) Fault {
	return func(ctx context.Context, do func() error, _ any) error {
		err := do()
		if cancel(); ctx.Err() != nil {
			return ctx.Err()
		}
		return err
	}
}

// Block holds calls up until release is called or their context ends. blocked is
// closed when the first one arrives.
func Block() (fault Fault, blocked <-chan struct{}, release func()) {
	arrived, released := make(chan struct{}), make(chan struct{})
	arrive := sync.OnceFunc(func() { close(arrived) })
	return func(ctx context.Context, do func() error, _ any) error {
		arrive()
		select {
		case <-released:
			return do()
		case <-ctx.Done():
			return ctx.Err()
		}
	}, arrived, sync.OnceFunc(func() { close(released) })
}

// Rewrite edits the answers of one type, such as the [sdk.Host] of Probe, the
// [sdk.Review] of Review or the [sdk.Sandbox] of Inspect.
func Rewrite[Answer any](edit func(*Answer)) Fault {
	return func(_ context.Context, do func() error, answer any) error {
		err := do()
		if answer, ok := answer.(*Answer); ok && err == nil {
			edit(answer)
		}
		return err
	}
}

// A Match selects calls. It sees each call once, one at a time.
type Match func(Call) bool

// Every selects the calls of these methods, or with none, all calls.
func Every(methods ...string) Match {
	return func(c Call) bool { return len(methods) == 0 || slices.Contains(methods, c.Method) }
}

// Nth selects the nth of the calls that [Every] would. The first after Inject is 1.
func Nth(n int, methods ...string) Match {
	return func(c Call) bool {
		if !Every(methods...)(c) {
			return false
		}
		n--
		return n == 0
	}
}

type injection struct {
	match Match
	fault Fault
}

// callLog records calls and holds the faults. It has its own lock, so that a Fault can use the backend.
type callLog struct {
	mu         sync.Mutex
	calls      []Call
	injections []*injection
}

// Inject applies a fault to the calls that match, until remove is called. Where
// several match, the later wraps the earlier.
func (b *Backend) Inject(match Match, fault Fault) (remove func()) {
	added := &injection{match, fault}
	b.log.mu.Lock()
	defer b.log.mu.Unlock()
	b.log.injections = append(b.log.injections, added)
	return func() {
		b.log.mu.Lock()
		defer b.log.mu.Unlock()
		b.log.injections = slices.DeleteFunc(b.log.injections, func(i *injection) bool { return i == added })
	}
}

// Calls returns the calls of these methods so far, or with none, all calls.
func (b *Backend) Calls(methods ...string) []Call {
	b.log.mu.Lock()
	defer b.log.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(b.log.calls), func(c Call) bool { return !Every(methods...)(c) })
}

// record returns the faults that apply to the call.
func (l *callLog) record(c Call) (faults []Fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calls = append(l.calls, c)
	for _, i := range l.injections {
		if i.match(c) {
			faults = append(faults, i.fault)
		}
	}
	return faults
}

// call is the path of every call. It treats an ended context as the SDK's client does.
func call[Answer any](ctx context.Context, b *Backend, method, id string, request any, effect func() (Answer, error)) (Answer, error) {
	var answer, none Answer
	if ctx.Err() != nil {
		return none, context.Cause(ctx)
	}
	do := func() (err error) {
		answer, err = effect()
		return err
	}
	for _, fault := range b.log.record(Call{Method: method, ID: id, Request: request}) {
		inner := do
		do = func() error { return fault(ctx, inner, &answer) }
	}
	switch err := do(); {
	case err == nil:
		return answer, nil
	case ctx.Err() != nil:
		return none, context.Cause(ctx)
	default:
		return none, err
	}
}

// run is call for a method with no answer.
func run(ctx context.Context, b *Backend, method, id string, request any, effect func() error) error {
	_, err := call(ctx, b, method, id, request, func() (struct{}, error) { return struct{}{}, effect() })
	return err
}
