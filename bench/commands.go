package main

import (
	"path/filepath"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

// commandRows time a command that does nothing.
func commandRows() []row {
	const warmups = 5
	return []row{
		{"exec/localproc", 200, localproc.needs, func(p *project, runs int) ([]figure, error) {
			if err := p.apply(localproc.sandbox("box", "")); err != nil {
				return nil, err
			}
			ping := p.step(filepath.Join(p.bin, "sbx-plugin-idle"), "ping")
			return compare(warmups, runs, "exec true", p.doingNothing("exec"), "start a plugin and ping it", ping, 2)
		}},
		{"exec/docker", 200, docker.needs, func(p *project, runs int) ([]figure, error) {
			container, err := p.container()
			if err != nil {
				return nil, err
			}
			return compare(warmups, runs, "exec true", p.doingNothing("exec"), "docker exec", p.step("docker", "exec", container, "true"), 0.5)
		}},
		{"run/localproc", 40, localproc.and(installed("srt")), func(p *project, runs int) ([]figure, error) {
			if err := p.declare(localproc.sandbox("box", "")); err != nil {
				return nil, err
			}
			return compare(warmups, runs, "run true", p.doingNothing("run"), "srt true", p.step("srt", "true"), 0.25)
		}},
		{"run/docker", 40, docker.needs, func(p *project, runs int) ([]figure, error) {
			if err := p.declare(docker.sandbox("box", "")); err != nil {
				return nil, err
			}
			theirs := p.step("docker", "run", "--rm", "--network", "none", rig.Busybox, "true")
			return compare(warmups, runs, "run true", p.doingNothing("run"), "docker run --rm", theirs, 1.25)
		}},
	}
}

func (p *project) doingNothing(verb string) step { return p.step(p.sbx, verb, "box", "--", "true") }

// container applies a Docker sandbox named box, and returns the engine's id for it.
func (p *project) container() (string, error) {
	if err := p.apply(docker.sandbox("box", "")); err != nil {
		return "", err
	}
	shown, err := p.show("box")
	return shown.BackendID, err
}
