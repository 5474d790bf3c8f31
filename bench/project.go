package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// project is a folder with a state of its own.
type project struct {
	bin, sbx, dir string
	cleanups      [][]string
	inners        []*project
}

func newProject(bin string) (*project, error) {
	dir, err := os.MkdirTemp("", "sbx-bench")
	return &project{bin: bin, sbx: filepath.Join(bin, "sbx"), dir: dir}, err
}

func (p *project) path(name string) string { return filepath.Join(p.dir, name) }

func (p *project) write(name, text string) error {
	if err := os.MkdirAll(filepath.Dir(p.path(name)), 0o700); err != nil {
		return err
	}
	return os.WriteFile(p.path(name), []byte(text), 0o600)
}

func (p *project) command(argv ...string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = p.dir
	// The user's settings for git could speed it up or slow it down.
	cmd.Env = append(os.Environ(), "SBX_HOME="+p.path("home"), "SBX_INSTANCE=default", "SBX_STATE=", "SBX_PLUGIN_PATH="+p.bin,
		"GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1")
	return cmd
}

func (p *project) output(argv ...string) ([]byte, error) {
	out, err := p.command(argv...).Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, fmt.Errorf("%q: %w\n%s", argv, err, failed.Stderr)
	}
	return out, err
}

// inner returns a project in a subfolder, which is removed with this one. Its
// state is apart, so that neither's size slows the other.
func (p *project) inner(name string) *project {
	inner := &project{bin: p.bin, sbx: p.sbx, dir: p.path(name)}
	p.inners = append(p.inners, inner)
	return inner
}

// finally has a command run when the row ends, however it ends.
func (p *project) finally(argv ...string) {
	if !slices.ContainsFunc(p.cleanups, func(known []string) bool { return slices.Equal(known, argv) }) {
		p.cleanups = append(p.cleanups, argv)
	}
}

func (p *project) step(argv ...string) step { return step{in: p, argv: argv} }

func (p *project) applying(instance string) step {
	p.finally(p.destroying(instance).argv...)
	return p.step(p.sbx, "apply", "--auto-approve", "--instance", instance)
}

func (p *project) destroying(instance string) step {
	return p.step(p.sbx, "destroy", "--auto-approve", "--instance", instance)
}

// planning fails its row if the plan has changes.
func (p *project) planning() step { return p.step(p.sbx, "plan", "--detailed-exitcode") }

func (p *project) declare(config string) error { return p.write("sbx.hcl", config) }

func (p *project) apply(config string) error {
	err := p.declare(config)
	if err == nil {
		_, err = p.output(p.applying("default").argv...)
	}
	return err
}

type shownSandbox struct {
	ID        string `json:"id"`
	BackendID string `json:"backend_id"`
}

func (p *project) show(name string) (shownSandbox, error) {
	var shown struct{ Sandboxes [1]shownSandbox }
	output, err := p.output(p.sbx, "show", name, "--json")
	if err == nil {
		err = json.Unmarshal(output, &shown)
	}
	return shown.Sandboxes[0], err
}

// remove keeps the folder if a cleanup fails, since its state leads to what is left.
func (p *project) remove() (err error) {
	for _, inner := range p.inners {
		err = errors.Join(err, inner.remove())
	}
	for _, argv := range p.cleanups {
		_, failure := p.output(argv...)
		err = errors.Join(err, failure)
	}
	if err != nil {
		return fmt.Errorf("cleaning up %s: %w", p.dir, err)
	}
	return os.RemoveAll(p.dir)
}
