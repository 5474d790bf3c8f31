package workspace

import (
	"context"
	"crypto/rand"
	"errors"
	"math"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// timestamper gives an entry that is sent its modification time.
type timestamper func(*Entry) time.Time

// hostTimes keeps the host's times.
func hostTimes() timestamper {
	now := time.Now()
	return func(e *Entry) time.Time {
		if !e.hasModTime() {
			return now
		}
		return time.Unix(0, e.ModTime)
	}
}

// sandboxTimes makes entries newer than all that the sandbox has built, and no newer
// than what it builds next. Among themselves they keep the host's order, so a
// generated file is no more out of date than it is there.
func sandboxTimes(ctx context.Context, rt sdk.Runtime, entries []*Entry) timestamper {
	before, after, err := fileClock(ctx, rt)
	if err != nil {
		// Without a /tmp to ask, fall back to this machine's clock.
		after = time.Now()
		before = after.Add(-time.Millisecond)
	}
	hostTime := func(e *Entry) int64 {
		if !e.hasModTime() {
			return math.MaxInt64
		}
		return e.ModTime
	}
	order := make([]int64, len(entries))
	for i, e := range entries {
		order[i] = hostTime(e)
	}
	slices.Sort(order)
	order = slices.Compact(order)
	step := after.Sub(before) / time.Duration(len(order))
	if after.Nanosecond() == 0 {
		step = 0 // it keeps whole seconds, and would round them down to before
	}
	return func(e *Entry) time.Time {
		rank, _ := slices.BinarySearch(order, hostTime(e))
		return after.Add(-step * time.Duration(max(len(order)-1-rank, 0)))
	}
}

// fileClock returns a time that no file of the sandbox is newer than, and a
// later one that no file written from now on is older than. It asks the file
// system, whose clock is coarse and need not be this machine's.
func fileClock(ctx context.Context, rt sdk.Runtime) (before, after time.Time, err error) {
	probe := "/tmp/.sbx-" + rand.Text()
	read := func() (time.Time, error) {
		if err := rt.WriteFile(ctx, sdk.WriteRequest{Path: probe, Content: strings.NewReader("\n")}); err != nil {
			return time.Time{}, err
		}
		info, err := rt.Stat(ctx, sdk.StatRequest{Path: probe})
		return info.ModTime, err
	}
	if before, err = read(); err != nil {
		return before, after, err
	}
	defer rt.Remove(ctx, sdk.RemoveRequest{Paths: []string{probe}}) //nolint:errcheck // it holds one byte
	const maxTick = 2 * time.Second
	for pause := time.Millisecond; pause < 2*maxTick; pause *= 2 {
		if after, err = read(); err != nil || after.After(before) {
			return before, after, err
		}
		if err := sdk.Sleep(ctx, pause); err != nil {
			return before, after, err
		}
	}
	return before, after, errors.New("the sandbox's clock does not advance")
}

// Mistimed lists what a sync from m leaves with another time than it has in to: each entry
// that differs in its time alone, and each folder that something is removed from.
func (m Manifest) Mistimed(to Manifest) (paths []string) {
	for before, after := range Pairs(m, to) {
		switch {
		case after == nil:
			if parent := path.Dir(before.Path); m.Find(parent) != nil {
				paths = append(paths, parent)
			}
		case before != nil && before.sameAs(after) && before.ModTime != after.ModTime:
			paths = append(paths, after.Path)
		}
	}
	return paths
}

// Resending returns m, which a workspace holds, such that a sync from it sends
// these files again. It leaves out those that the sandbox has changed.
func (m Manifest) Resending(ctx context.Context, rt sdk.Runtime, paths []string) (Manifest, error) {
	if len(paths) == 0 {
		return m, nil
	}
	survey, err := Survey(ctx, rt, sdk.SurveyRequest{Files: paths})
	return m.Doubting(slices.DeleteFunc(slices.Clone(paths), func(at string) bool { return survey.Digests[at] != m.Find(at).Digest })), err
}

// Doubting returns m with these paths unsure, so that a sync from it sends them.
func (m Manifest) Doubting(paths []string) Manifest {
	if len(paths) > 0 {
		m.Entries = slices.Clone(m.Entries)
	}
	for _, at := range paths {
		m.Find(at).Unsure = true
	}
	return m
}
