package main

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
)

const (
	transferSize = 1 << 30
	drain        = "cat >/dev/null"
)

// transferRows move one large file each way.
func transferRows() []row {
	return []row{{"transfer/docker", 3, docker.and(onLinux), transfers}}
}

func transfers(p *project, runs int) ([]figure, error) {
	container, err := p.container()
	if err == nil {
		err = p.writeNoise("big", transferSize)
	}
	if err != nil {
		return nil, err
	}
	feeding := func(s step) step {
		s.stdin = "big"
		return s
	}
	// Each copy makes a new file, as the first would.
	clearInside, clearHere := p.step(p.sbx, "exec", "box", "--", "rm", "-f", "big"), p.step("rm", "-f", "back")
	nothing := p.step("true")
	ways := []struct {
		work, peer           string
		before, ours, theirs step
	}{
		{
			"cp 1 GiB in", "docker cp", clearInside,
			p.step(p.sbx, "cp", "big", "box:big"), p.step("docker", "cp", "big", container+":/workspace/big"),
		},
		{
			"cp 1 GiB out", "docker cp", clearHere,
			p.step(p.sbx, "cp", "box:big", "back"), p.step("docker", "cp", container+":/workspace/big", "back"),
		},
		{
			"exec, 1 GiB in", "docker exec -i", nothing,
			feeding(p.step(p.sbx, "exec", "box", "--", "sh", "-c", drain)), feeding(p.step("docker", "exec", "-i", container, "sh", "-c", drain)),
		},
		{
			"exec, 1 GiB out", "docker exec", nothing,
			p.step(p.sbx, "exec", "box", "--", "cat", "big"), p.step("docker", "exec", container, "cat", "/workspace/big"),
		},
	}

	var figures []figure
	var peak int64
	for _, way := range ways {
		samples, err := repeat(0, runs, way.before, way.theirs.flushed(), way.before, way.ours.flushed())
		if err != nil {
			return nil, err
		}
		figures, peak = append(figures, timeBeside(way.work, samples[3], way.peer, samples[1], 1)), max(peak, samples[3].peak)
	}

	shown, err := p.show("box")
	if err != nil {
		return nil, err
	}
	guests := processesWith([]string{shown.ID})
	if len(guests) != 1 {
		return nil, fmt.Errorf("found %d processes in an idle sandbox", len(guests))
	}
	guestPeak, err := guests[0].total("status", "VmHWM")
	return append(figures, memoryUnder("memory: sbx or its plugin", peak, 64), memoryUnder("memory: the guest", guestPeak*1024, 64)), err
}

func (p *project) writeNoise(name string, size int64) error {
	file, err := os.Create(p.path(name))
	if err != nil {
		return err
	}
	_, err = io.CopyN(file, rand.NewChaCha8([32]byte{}), size)
	return errors.Join(err, file.Close())
}
