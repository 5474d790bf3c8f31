package interpreter

import (
	"bufio"
	"bytes"
	"context"
	_ "embed" // the drivers
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"
)

const (
	keepaliveInterval = 5 * time.Second
	outputInterval    = 10 * time.Millisecond
	// interruptGrace is how long a cell may ignore an interrupt before its kernel is killed.
	interruptGrace = 3 * time.Second
)

// These are the names of the errors that a client is told.
var (
	errRestarting = errors.New("ContextRestarting")
	errDied       = errors.New("UnexpectedEndOfExecution")
)

var (
	//go:embed driver.py
	pythonDriver string
	//go:embed driver.js
	nodeDriver string
	//go:embed driver.bash
	bashDriver string
)

// A driver reads cells from descriptor 3. On descriptor 4 it writes result and
// error lines as the client gets them, then an empty line.
type driver struct {
	argv   []string
	encode func(code string) []byte

	set, unset string // formats of a line of code about one variable
}

var drivers = map[string]driver{
	"python":     {[]string{"python3", "-u", "-c", pythonDriver}, asJSON, "import os; os.environ['%s'] = '%s'", "import os; del os.environ['%s']"},
	"javascript": {[]string{"node", "-e", nodeDriver}, asJSON, "process.env['%s'] = '%s'", "delete process.env['%s']"},
	"bash":       {[]string{"bash", "-c", bashDriver, "bash"}, asShell, "export %s='%s'", "unset %s"},
}

func asJSON(code string) []byte {
	encoded, _ := json.Marshal(code)
	return append(encoded, '\n')
}

func asShell(code string) []byte { return []byte(strings.ReplaceAll(code, "\x00", "") + "\x00") }

// assignments escapes nothing, as the service does not.
func (d driver) assignments(env map[string]string) (code string) {
	for name, value := range env {
		code += fmt.Sprintf(d.set+"\n", name, value)
	}
	return code
}

// A kernel is one running driver.
type kernel struct {
	driver
	life       context.Context
	end        context.CancelCauseFunc
	pid        int
	cells      *os.File
	reports    chan json.RawMessage
	outputs    [2]*output
	executions int
}

func startKernel(language, dir string, env []string) (*kernel, error) {
	d, known := drivers[language]
	if !known {
		return nil, errors.New("no kernel for " + language)
	}
	stdout, err1 := newOutput("stdout")
	stderr, err2 := newOutput("stderr")
	cellsFar, cells, err3 := os.Pipe()
	reports, reportsFar, err4 := os.Pipe()
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		return nil, err
	}
	defer cellsFar.Close()
	defer reportsFar.Close()
	k := &kernel{driver: d, cells: cells, reports: make(chan json.RawMessage), outputs: [2]*output{stdout, stderr}}
	k.life, k.end = context.WithCancelCause(context.Background())
	context.AfterFunc(k.life, func() { _ = errors.Join(cells.Close(), reports.Close()) })

	cmd := exec.CommandContext(k.life, "/usr/bin/env", d.argv...) // which searches the PATH in env
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, env, stdout.file, stderr.file
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{cellsFar, reportsFar}, &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		k.end(err)
		return nil, fmt.Errorf("starting the %s kernel: %w", language, err)
	}
	k.pid = cmd.Process.Pid
	go func() {
		_ = cmd.Wait()
		k.end(errDied)
	}()
	go k.readReports(bufio.NewReader(reports))
	select {
	case <-k.reports: // a driver says that it is ready as it ends a cell
		return k, nil
	case <-k.life.Done():
		return nil, fmt.Errorf("starting the %s kernel: %s", language, stderr.take())
	}
}

func (k *kernel) readReports(lines *bufio.Reader) {
	for {
		report, err := lines.ReadBytes('\n')
		if err != nil {
			return
		}
		select {
		case k.reports <- bytes.TrimSpace(report):
		case <-k.life.Done():
		}
	}
}

type line = map[string]any

type cell struct {
	Code string            `json:"code"`
	Env  map[string]string `json:"env_vars"`
}

// execute pastes the cell's variables before its code, and in a kernel's first
// cell the sandbox's too. Unless the caller has gone, it then removes the cell's.
func (k *kernel) execute(ctx context.Context, c cell, sandbox map[string]string, send func(any)) {
	code := k.assignments(c.Env) + c.Code
	if k.executions++; k.executions == 1 {
		code = k.assignments(sandbox) + code
	}
	send(line{"type": "number_of_executions", "execution_count": k.executions})
	k.run(ctx, code, send)
	var cleanup strings.Builder
	for name := range c.Env {
		if value, ok := sandbox[name]; ok {
			fmt.Fprintf(&cleanup, k.set+"\n", name, value)
		} else {
			fmt.Fprintf(&cleanup, k.unset+"\n", name)
		}
	}
	if cleanup.String() != "" && ctx.Err() == nil {
		k.run(context.WithoutCancel(ctx), cleanup.String(), func(any) {})
	}
	send(line{"type": "end_of_execution"})
}

// run interrupts the code when ctx ends.
func (k *kernel) run(ctx context.Context, code string, send func(any)) {
	silence := time.NewTicker(keepaliveInterval)
	emit := func(l any) {
		send(l)
		silence.Reset(keepaliveInterval)
	}
	emitOutput := func() {
		for _, o := range k.outputs {
			if text := o.take(); text != "" {
				emit(line{"type": o.name, "text": text, "timestamp": time.Now().UTC().Format("2006-01-02T15:04:05.000000Z")})
			}
		}
	}
	for _, o := range k.outputs {
		o.discard()
	}
	_, _ = k.cells.Write(k.encode(code)) // fails only for a kernel that has ended

	hungUp, poll := ctx.Done(), time.Tick(outputInterval)
	var overdue <-chan time.Time
	for {
		select {
		case report := <-k.reports:
			if emitOutput(); len(report) == 0 {
				return
			}
			emit(report)
		case <-poll:
			emitOutput()
		case <-silence.C:
			emit(line{"type": "keepalive"})
		case <-hungUp:
			_ = syscall.Kill(-k.pid, syscall.SIGINT)
			hungUp, overdue = nil, time.After(interruptGrace)
		case <-overdue:
			k.end(errDied)
		case <-k.life.Done():
			emitOutput()
			emit(line{"type": "error", "name": context.Cause(k.life).Error(), "value": "The kernel ended before the code did", "traceback": ""})
			return
		}
	}
}

// An output is a file and not a pipe, so all that was written before a report
// can be read without waiting.
type output struct {
	name   string
	file   *os.File
	offset int64
}

func newOutput(name string) (*output, error) {
	created, err := os.CreateTemp("", name)
	if err != nil {
		return nil, err
	}
	defer created.Close()
	file, err := os.OpenFile(created.Name(), os.O_RDWR|os.O_APPEND, 0)
	return &output{name: name, file: file}, errors.Join(err, os.Remove(created.Name()))
}

// take returns what is new, up to the last whole character.
func (o *output) take() string {
	info, err := o.file.Stat()
	if err != nil {
		return ""
	}
	text := make([]byte, max(0, info.Size()-o.offset))
	n, _ := o.file.ReadAt(text, o.offset)
	for start := max(0, n-utf8.UTFMax+1); start < n; start++ {
		if !utf8.FullRune(text[start:n]) {
			n = start
		}
	}
	o.offset += int64(n)
	return string(text[:n])
}

func (o *output) discard() {
	if o.file.Truncate(0) == nil {
		o.offset = 0
	}
}
