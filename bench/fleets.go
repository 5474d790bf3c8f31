package main

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

// linear is the most that ten times the sandboxes may take.
const linear = 12

// fleetRows plan, apply and destroy many sandboxes.
func fleetRows() []row {
	return []row{
		{"apply/docker", 7, docker.and(composeInstalled), besideCompose},
		{"plan/localproc", 15, localproc.and(installed("tofu")), planLive},
		{"plan/idle", 3, idle.and(installed("tofu")), planIdle},
		{"growth/localproc/flat", 1, localproc.needs, growth(localproc.flat, 100)},
		{"growth/localproc/chained", 3, localproc.needs, growth(localproc.chained, 100)},
		{"growth/idle/flat", 3, idle.needs, growth(idle.flat, 1000)},
		{"growth/idle/chained", 3, idle.needs, growth(idle.chained, 1000)},
	}
}

func (b backend) flat(count int) string { return b.sandbox("box", fmt.Sprint("count = ", count)) }

// chained has each sandbox refer to the one before it.
func (b backend) chained(count int) string {
	var config strings.Builder
	config.WriteString(b.sandbox("box0", ""))
	for i := 1; i < count; i++ {
		config.WriteString(b.sandbox(fmt.Sprint("box", i), fmt.Sprintf("env = { BEFORE = sandbox.box%d.id }", i-1)))
	}
	return config.String()
}

// compose is how Compose is called here: as Docker's plugin, or by itself.
func compose() []string {
	if exec.Command("docker", "compose", "version").Run() == nil {
		return []string{"docker", "compose"}
	}
	return []string{"docker-compose"}
}

func composeInstalled() string { return installed(compose()[0])() }

func besideCompose(p *project, runs int) ([]figure, error) {
	const count = 20
	services := []byte("name: sbx-bench\nservices:\n")
	for i := range count {
		services = fmt.Appendf(services, "  box%d: {image: %s, command: [sleep, '86400'], init: true, network_mode: none}\n", i, rig.Busybox)
	}
	if err := errors.Join(p.declare(docker.flat(count)), p.write("compose.yaml", string(services))); err != nil {
		return nil, err
	}
	program := slices.Clip(compose())
	up, down := p.step(append(program, "up", "-d")...), p.step(append(program, "down", "-t", "0")...)
	p.finally(down.argv...)
	samples, err := repeat(1, runs, up, down, p.applying("default"), p.destroying("default"))
	if err != nil {
		return nil, err
	}
	return []figure{
		timeBeside("apply 20", samples[2], "compose up -d", samples[0], 0.6),
		timeBeside("destroy 20", samples[3], "compose down -t 0", samples[1], 1),
	}, nil
}

func planLive(p *project, runs int) ([]figure, error) {
	const count = 1000
	theirs, err := p.inner("tofu").tofuPlan(count)
	if err == nil {
		err = p.apply(localproc.flat(count))
	}
	if err != nil {
		return nil, err
	}
	return compare(1, runs, "plan 1,000", p.planning(), "tofu plan", theirs, 0.2)
}

func planIdle(p *project, runs int) ([]figure, error) {
	const count = 10_000
	few, many := p.inner("few"), p.inner("many")
	theirs, err := p.inner("tofu").tofuPlan(count)
	if err := errors.Join(err, few.apply(idle.flat(count/10)), many.apply(idle.flat(count))); err != nil {
		return nil, err
	}
	samples, err := repeat(0, runs, theirs, many.planning(), few.planning())
	if err != nil {
		return nil, err
	}
	return []figure{
		timeBeside("plan 10,000", samples[1], "tofu plan", samples[0], 0.03),
		timeBeside("plan 10,000", samples[1], "plan 1,000", samples[2], linear),
		memoryUnder("plan 10,000: memory", samples[1].peak, 200),
		memoryUnder("tofu plan: memory", samples[0].peak, 0),
	}, nil
}

// growth compares a number of sandboxes with ten times as many.
func growth(config func(count int) string, count int) func(*project, int) ([]figure, error) {
	return func(p *project, runs int) ([]figure, error) {
		few, many := p.inner("few"), p.inner("many")
		if err := errors.Join(few.declare(config(count)), many.declare(config(10*count))); err != nil {
			return nil, err
		}
		samples, err := repeat(0, runs,
			few.applying("default").flushed(), few.destroying("default").flushed(),
			many.applying("default").flushed(), many.destroying("default").flushed())
		if err != nil {
			return nil, err
		}
		var figures []figure
		for i, verb := range []string{"apply ", "destroy "} {
			figures = append(figures, timeBeside(fmt.Sprint(verb, 10*count), samples[2+i], fmt.Sprint(verb, count), samples[i], linear))
		}
		return figures, nil
	}
}
