package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"syscall"
	"time"
)

// A step is one command of a round. Its output is thrown away.
type step struct {
	in   *project
	argv []string

	stdin string // a file of the project

	// until, if set, is a line of output that stops the clock before the command ends.
	until string

	// flush writes out the disk cache first, so that the command does not pay for
	// what the one before it wrote.
	flush bool
}

func (s step) flushed() step {
	s.flush = true
	return s
}

// A sample is what a step took.
type sample struct {
	took time.Duration
	peak int64 // bytes resident in the largest of its processes
}

// repeat is rounds for steps that are the same each time.
func repeat(warmups, runs int, steps ...step) ([]sample, error) {
	return rounds(warmups, runs, func(int) []step { return steps })
}

// rounds takes each round's steps in order. For each place in a round, it
// returns the median time and the highest peak.
func rounds(warmups, runs int, round func(number int) []step) ([]sample, error) {
	var times [][]time.Duration
	var samples []sample
	for number := range warmups + runs {
		for i, s := range round(number) {
			if number == 0 {
				times, samples = append(times, nil), append(samples, sample{})
			}
			taken, err := s.take()
			if err != nil {
				return nil, fmt.Errorf("%q: %w", s.argv, err)
			}
			times[i], samples[i].peak = append(times[i], taken.took), max(samples[i].peak, taken.peak)
		}
	}
	for i := range samples {
		timed := slices.Sorted(slices.Values(times[i][warmups:]))
		samples[i].took = (timed[(runs-1)/2] + timed[runs/2]) / 2
	}
	return samples, nil
}

func (s step) take() (taken sample, err error) {
	cmd := s.in.command(s.argv...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	if s.stdin != "" {
		file, err := os.Open(s.in.path(s.stdin))
		if err != nil {
			return taken, err
		}
		defer file.Close()
		cmd.Stdin = file
	}
	var stdout io.Reader = &bytes.Reader{}
	if s.until != "" {
		if stdout, err = cmd.StdoutPipe(); err != nil {
			return taken, err
		}
	}
	if s.flush {
		syscall.Sync() //nolint:errcheck,nolintlint // Only macOS has an error to return.
	}

	began := time.Now()
	if err := cmd.Start(); err != nil {
		return taken, err
	}
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if lines.Text() == s.until {
			taken.took = time.Since(began)
		}
	}
	err = cmd.Wait()
	switch {
	case err != nil:
		return taken, fmt.Errorf("%w\n%s", err, &stderr)
	case s.until == "":
		taken.took = time.Since(began)
	case taken.took == 0:
		return taken, fmt.Errorf("it never printed %q\n%s", s.until, &stderr)
	}
	// This covers the children that it waited for, such as plugins.
	usage, ok := cmd.ProcessState.SysUsage().(*syscall.Rusage)
	if !ok {
		return taken, errors.New("this system does not report a process's peak memory")
	}
	if taken.peak = usage.Maxrss; runtime.GOOS == "linux" {
		taken.peak *= 1024
	}
	return taken, nil
}

// compare times one command beside one peer.
func compare(warmups, runs int, work string, ours step, peer string, theirs step, target float64) ([]figure, error) {
	samples, err := repeat(warmups, runs, theirs, ours)
	if err != nil {
		return nil, err
	}
	return []figure{timeBeside(work, samples[1], peer, samples[0], target)}, nil
}
