package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

// copyingSetup stands for installed dependencies: three times the project, in a folder that git ignores.
const copyingSetup = `
	setup "deps" {
		run    = "mkdir deps && for n in 1 2 3; do cp -R src deps/$n; done"
		inputs = ["repo/tree/.gitignore"]
	}
	lifecycle { snapshot = "after_setup" }`

// realProjectRows work on the sources and tests of the installed Go.
func realProjectRows() (rows []row) {
	for _, variant := range [][2]string{{"plain", ""}, {"setup", copyingSetup}} {
		name, setup := variant[0], variant[1]
		rows = append(rows,
			row{"real/run/localproc/" + name, 5, localproc.and(installed("srt")), runAfterEdit(localproc, setup, "srt true", 0.8, func(*project) []string {
				return []string{"srt", "true"}
			})},
			row{"real/run/docker/" + name, 5, docker.needs, runAfterEdit(docker, setup, "docker run --rm -v", 2, func(p *project) []string {
				return []string{"docker", "run", "--rm", "--network", "none", "-v", p.path("repo/tree") + ":/workspace", rig.Busybox, "true"}
			})},
			row{"real/diff/" + name, 20, localproc.needs, diffUnchanged(setup)},
		)
	}
	return rows
}

// goSources commits Go's src and test folders at repo/tree.
func (p *project) goSources() error {
	root, err := p.output("go", "env", "GOROOT")
	if err := errors.Join(err, p.write("repo/tree/.gitignore", "/deps/\n")); err != nil {
		return err
	}
	in := func(folder string) string { return filepath.Join(strings.TrimSpace(string(root)), folder) }
	if _, err := p.output("cp", "-RL", in("src"), in("test"), "repo/tree"); err != nil {
		return err
	}
	if _, err := p.output("chmod", "-R", "u+w", "repo/tree"); err != nil { // a downloaded toolchain is read-only
		return err
	}
	return p.commit()
}

func runAfterEdit(b backend, setup, peer string, target float64, peerArgv func(*project) []string) func(*project, int) ([]figure, error) {
	return func(p *project, runs int) ([]figure, error) {
		p.finally(p.sbx, "destroy", "--auto-approve", "--caches")
		if err := errors.Join(p.goSources(), p.declare(b.sandbox("box", workspace+setup))); err != nil {
			return nil, err
		}
		samples, err := rounds(1, runs, func(number int) []step {
			edit := p.step("sh", "-c", fmt.Sprint("echo // ", number, " >>repo/tree/src/fmt/print.go"))
			return []step{edit, p.step(peerArgv(p)...), p.doingNothing("run")}
		})
		if err != nil {
			return nil, err
		}
		return []figure{timeBeside("run true, after one edit", samples[2], peer, samples[1], target)}, nil
	}
}

func diffUnchanged(setup string) func(*project, int) ([]figure, error) {
	return func(p *project, runs int) ([]figure, error) {
		err := p.goSources()
		if err == nil {
			err = p.apply(localproc.sandbox("box", workspace+setup))
		}
		if err != nil {
			return nil, err
		}
		return compare(2, runs, "diff, with no change", p.step(p.sbx, "diff", "box"), "git status", p.step("git", "-C", "repo", "status"), 4)
	}
}
