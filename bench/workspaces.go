package main

import (
	"errors"
	"fmt"
	"path/filepath"
)

const (
	// workspaceFiles is the size of the workspace that is planned and copied.
	workspaceFiles = 20_000

	workspace = `workspace { source = "repo/tree" }`
)

// workspaceRows plan, copy and set up a large workspace.
func workspaceRows() []row {
	return []row{
		{"workspace/plan/localproc", 50, localproc.needs, planWorkspace},
		{"workspace/copy/localproc", 7, localproc.needs, firstCopy(localproc, 2)},
		{"workspace/copy/docker", 7, docker.needs, firstCopy(docker, 0)},
		{"workspace/setup/localproc", 3, localproc.needs, cachedSetup(localproc)},
		{"workspace/setup/docker", 3, docker.needs, cachedSetup(docker)},
	}
}

func planWorkspace(p *project, runs int) ([]figure, error) {
	folders, err := p.repository(workspaceFiles)
	if err == nil {
		err = addBuildOutput(folders)
	}
	if err == nil {
		err = p.apply(localproc.sandbox("box", workspace))
	}
	if err != nil {
		return nil, err
	}
	return compare(5, runs, "plan, 20,000 files", p.planning(), "git status", p.step("git", "-C", "repo", "status"), 3)
}

// firstCopy has both copy the very same files: the tree holds neither .git nor
// anything ignored. Every copy stays to the end, since some file systems are
// slow to make files just after many were removed.
func firstCopy(b backend, target float64) func(*project, int) ([]figure, error) {
	return func(p *project, runs int) ([]figure, error) {
		_, err := p.repository(workspaceFiles)
		if err := errors.Join(err, p.declare(b.sandbox("box", workspace))); err != nil {
			return nil, err
		}
		samples, err := rounds(1, runs, func(number int) []step {
			name := fmt.Sprint("copy", number)
			return []step{p.step("cp", "-a", filepath.Join("repo", "tree"), name).flushed(), p.applying(name).flushed()}
		})
		if err != nil {
			return nil, err
		}
		return []figure{timeBeside("first copy, 20,000 files", samples[1], "cp -a", samples[0], target)}, nil
	}
}

// cachedSetup compares a run that finds its setup cached with the run that
// cached it. Each round has its own env, and so its own key.
func cachedSetup(b backend) func(*project, int) ([]figure, error) {
	const reached = "set up"
	config := `variable "round" {}` + "\n" + b.sandbox("box", workspace+`
		env = { ROUND = var.round }
		setup "slow" { run = "sleep 20 && mkdir deps && cp -R pkg* deps && echo `+reached+` > deps/done" }
		lifecycle { snapshot = "after_setup" }`)
	return func(p *project, runs int) ([]figure, error) {
		_, err := p.repository(1000)
		if err := errors.Join(err, p.declare(config)); err != nil {
			return nil, err
		}
		samples, err := rounds(0, runs, func(number int) []step {
			run := p.step(p.sbx, "run", "box", "--var", fmt.Sprint("round=", number), "--", "cat", "deps/done")
			run.until = reached
			return []step{run, run}
		})
		if err != nil {
			return nil, err
		}
		return []figure{timeBeside("run, with a cached 20 s setup", samples[1], "the first run", samples[0], 0.05)}, nil
	}
}
