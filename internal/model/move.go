package model

import (
	"cmp"
	"slices"
)

// Move is a moved block. Both ends are sandboxes, or both are modules. If neither ends in
// a key, it moves every member or instance and keeps their keys; otherwise it moves one.
type Move struct{ From, To Path }

// Whole reports whether the move covers every key.
func (m Move) Whole() bool { return m.From.last().Kind == NoKey && m.To.last().Kind == NoKey }

func (p Path) last() Segment {
	if p.Sandbox.Name == "" {
		return p.Modules[len(p.Modules)-1]
	}
	return p.Sandbox
}

// Apply returns where the move takes a path, if it covers it.
func (m Move) Apply(path Path) (Path, bool) {
	from, to, have := m.From.segments(), m.To.segments(), append(slices.Clone(path.Modules), path.Sandbox)
	if ofModule := m.From.Sandbox.Name == ""; ofModule && len(from) >= len(have) || !ofModule && len(from) != len(have) {
		return path, false
	}
	if m.Whole() {
		key := have[len(from)-1]
		for _, last := range []*Segment{&from[len(from)-1], &to[len(to)-1]} {
			last.Kind, last.Index, last.Key = key.Kind, key.Index, key.Key
		}
	}
	if !slices.Equal(from, have[:len(from)]) {
		return path, false
	}
	to = append(to, have[len(from):]...)
	return Path{Modules: to[:len(to)-1], Sandbox: to[len(to)-1]}, true
}

// Moves are all the moved blocks of a configuration.
type Moves struct {
	byOrigin map[string][]Move // by From without its last key; those of one key come first
	count    int
}

func origin(from Path) string {
	segments := from.segments()
	segments[len(segments)-1] = Segment{Name: from.last().Name}
	return Path{Modules: segments}.Address().Block + from.Sandbox.Name
}

// Add takes in one more.
func (ms *Moves) Add(m Move) {
	if ms.byOrigin == nil {
		ms.byOrigin = map[string][]Move{}
	}
	at := origin(m.From)
	if ms.count++; m.Whole() {
		ms.byOrigin[at] = append(ms.byOrigin[at], m)
	} else {
		ms.byOrigin[at] = slices.Insert(ms.byOrigin[at], 0, m)
	}
}

// Empty reports whether there are none.
func (ms *Moves) Empty() bool { return ms.count == 0 }

// Follow returns where a path ends up, or false if the moves lead it round in a circle.
func (ms *Moves) Follow(path Path) (Path, bool) {
	for range ms.count + 1 {
		next, moved := ms.step(path)
		if !moved {
			return path, true
		}
		path = next
	}
	return path, false
}

// step takes the most specific move that covers a path.
func (ms *Moves) step(path Path) (Path, bool) {
	for from := path; from.Sandbox.Name != "" || len(from.Modules) > 0; {
		for _, m := range ms.byOrigin[origin(from)] {
			if next, ok := m.Apply(path); ok {
				return next, true
			}
		}
		if from.Sandbox.Name == "" {
			from.Modules = from.Modules[:len(from.Modules)-1]
		}
		from.Sandbox = Segment{}
	}
	return path, false
}

// Destination is the address that a sandbox has after the moves.
func (ms *Moves) Destination(a Address) (moved Address) {
	if ms.Empty() {
		return a
	}
	if path, ends := ms.Follow(a.Path()); ends {
		moved = path.Address()
	}
	return cmp.Or(moved, a)
}
