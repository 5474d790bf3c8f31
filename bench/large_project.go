package main

import (
	"errors"
	"fmt"
)

// largeProjectRows compare a workspace with one of ten times the files.
func largeProjectRows() []row {
	return []row{{"large/localproc", 1, localproc.needs, func(p *project, runs int) ([]figure, error) {
		small, err := dayOfWork(p.inner("small"), workspaceFiles, runs)
		if err != nil {
			return nil, err
		}
		large, err := dayOfWork(p.inner("large"), 10*workspaceFiles, runs)
		if err != nil {
			return nil, err
		}
		var figures []figure
		for i, work := range []string{"apply", "plan", "run", "diff", "pull of a tenth"} {
			figures = append(figures, timeBeside(work+", 200,000 files", large[i], "20,000", small[i], 12), memoryUnder(work+": memory", large[i].peak, 300))
		}
		return figures, nil
	}}}
}

// dayOfWork returns what an apply, a plan, a run, a diff and a pull of a tenth of the files take.
func dayOfWork(p *project, files, runs int) ([]sample, error) {
	_, err := p.repository(files)
	if err := errors.Join(err, p.declare(localproc.sandbox("box", workspace))); err != nil {
		return nil, err
	}
	samples, err := rounds(0, runs, func(number int) []step {
		edit := fmt.Sprint(`find . -type f -name '*3.*' -exec sh -c 'for f; do echo `, number, ` >>$f; done' sh {} +`)
		return []step{
			p.applying("default").flushed(), p.planning(), p.doingNothing("run").flushed(), p.step(p.sbx, "diff", "box"),
			p.step(p.sbx, "exec", "box", "-c", edit), p.step(p.sbx, "pull", "box").flushed(), p.destroying("default"),
		}
	})
	if err != nil {
		return nil, err
	}
	return append(samples[:4], samples[5]), nil
}
