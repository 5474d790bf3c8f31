package workspace

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// Notes go with the manifest of what a sandbox holds. They list the other
// versions of its files that sbx knows, and so tell work from what is not.
// The value is immutable.
type Notes struct {
	// setup has what setup or the image made, changed or deleted. An unsure
	// entry is one that could not be read.
	setup Manifest

	// SetupRefs are what the refs of its repositories led to when setup ended.
	SetupRefs []string

	// A path that is unsure may have its version in beforeSync, or any in offered.
	beforeSync Manifest
	offered    layers

	// pulled has the sandbox's versions that the host took, and beforePull those that
	// they replaced. The host may yet undo that.
	pulled     Manifest
	beforePull layers
}

// layers hold several versions of each path, the oldest first.
type layers []Manifest

// versions lists those of one path, with nil for no file.
func (l layers) versions(at string) (found []*entry) {
	for _, layer := range l {
		if e := layer.find(at); e != nil {
			found = append(found, unlessAbsent(e))
		}
	}
	return found
}

func (l layers) has(at string, version *entry) bool {
	return slices.ContainsFunc(l.versions(at), func(e *entry) bool { return alike(e, version) })
}

// with adds a layer of the versions that are new.
func (l layers) with(versions []entry) layers {
	versions = slices.DeleteFunc(versions, func(e entry) bool { return l.has(e.path, unlessAbsent(&e)) })
	if len(versions) == 0 {
		return l
	}
	return append(slices.Clip(l), manifestOf(versions))
}

func (l layers) without(drop func(path string) bool) (kept layers) {
	for _, layer := range l {
		if layer = layer.without(drop); !layer.Empty() {
			kept = append(kept, layer)
		}
	}
	return kept
}

func manifestOf(entries []entry) Manifest {
	sortEntries(entries)
	return Manifest{entries: slices.CompactFunc(entries, func(a, b entry) bool { return a.path == b.path })}
}

func (m Manifest) has(at string) bool { return m.find(at) != nil }

func (m Manifest) without(drop func(path string) bool) Manifest {
	return Manifest{entries: slices.DeleteFunc(slices.Clone(m.entries), func(e entry) bool { return drop(e.path) })}
}

// versionAt describes what is at a path, which may be nothing or a folder. It has
// no times, so that sandboxes with the same files share one stored value.
func versionAt(at string, e *entry) entry {
	if e = unlessFolder(e); e == nil {
		return entry{path: at, kind: kindAbsent}
	}
	return entry{path: at, kind: e.kind, mode: e.mode, size: e.size, digest: e.digest, target: e.target}
}

func unlessAbsent(e *entry) *entry {
	if e == nil || e.kind == kindAbsent {
		return nil
	}
	return e
}

// bySetup reports whether a path is as setup or the image left it.
func (n Notes) bySetup(at string, now *entry) bool {
	made := n.setup.find(at)
	return made != nil && !made.unsure && alike(unlessAbsent(made), now)
}

// Syncing returns the notes that go with [Interrupted].
func (n Notes) Syncing(from, to Manifest) Notes {
	old, offered := slices.Clone(n.beforeSync.entries), []entry(nil)
	for before, after := range pairs(from, to) {
		if at, touched := touches(before, after); touched {
			if offered = append(offered, versionAt(at, after)); before == nil || !before.unsure {
				old = append(old, versionAt(at, before))
			}
		}
	}
	n.beforeSync, n.offered = manifestOf(old), n.offered.with(offered)
	return n
}

// Synced returns the notes once a sync has finished.
func (n Notes) Synced(from, to Manifest) Notes {
	touched := func(at string) bool {
		_, touched := touches(from.find(at), to.find(at))
		return touched
	}
	sure := func(at string) bool { return !cmp.Or(to.find(at), &entry{}).unsure }
	n.setup = n.setup.without(touched)
	n.beforeSync, n.offered = n.beforeSync.without(sure), n.offered.without(sure)
	return n
}

// withPulls notes changes that the host has taken.
func (n Notes) withPulls(changes []Change) Notes {
	var taken, replaced, renamed []entry
	for _, c := range changes {
		if taken = append(taken, versionAt(c.Path(), c.after)); c.Type() != Renamed {
			replaced = append(replaced, versionAt(c.Path(), c.before))
			continue
		}
		taken = append(taken, versionAt(c.OldPath(), nil))
		replaced = append(replaced, versionAt(c.OldPath(), c.before), versionAt(c.Path(), nil))
		renamed = append(renamed, versionAt(c.Path(), c.before)) // what the host's edits were merged from
	}
	latest := manifestOf(taken)
	n.pulled = manifestOf(append(n.pulled.without(latest.has).entries, latest.entries...))
	n.beforePull = n.beforePull.with(replaced).with(renamed)
	return n
}

func (n Notes) withoutPulls(drop func(path string) bool) Notes {
	n.pulled, n.beforePull = n.pulled.without(drop), n.beforePull.without(drop)
	return n
}

// Discarding returns the notes for a sync that saves nothing.
func (n Notes) Discarding(from, to Manifest) Notes {
	return n.withoutPulls(func(at string) bool {
		_, touched := touches(from.find(at), to.find(at))
		return touched
	})
}

// Empty reports whether there is nothing to store.
func (n Notes) Empty() bool {
	return n.setup.Empty() && n.beforeSync.Empty() && len(n.SetupRefs)+len(n.offered)+len(n.beforePull) == 0
}

// A manifest with no notes is stored as it encodes itself. With notes, the form is
// notedFormat and then sections, each a tag and a string.
const notedFormat = 2

// section is stored, so its values never change.
type section byte

const (
	sectionHeld section = iota + 1
	sectionSetup
	sectionSetupRef
	sectionBeforeSync
	sectionOffered
	sectionBeforePull
	sectionPulled
)

// Encode is the form in which state keeps a manifest and its notes.
func Encode(held Manifest, notes Notes) []byte {
	if notes.Empty() {
		return held.encode()
	}
	out := []byte{notedFormat}
	add := func(tag section, manifests ...Manifest) {
		for _, m := range manifests {
			data := m.encode()
			out = append(binary.AppendUvarint(append(out, byte(tag)), uint64(len(data))), data...)
		}
	}
	add(sectionHeld, held)
	add(sectionSetup, notes.setup)
	add(sectionBeforeSync, notes.beforeSync)
	add(sectionOffered, notes.offered...)
	add(sectionPulled, notes.pulled)
	add(sectionBeforePull, notes.beforePull...)
	for _, ref := range notes.SetupRefs {
		out = appendString(append(out, byte(sectionSetupRef)), ref)
	}
	return out
}

// Decode reads what [Encode] wrote.
func Decode(data []byte) (held Manifest, notes Notes, err error) {
	if len(data) == 0 || data[0] != notedFormat {
		err = held.UnmarshalBinary(data)
		return held, notes, err
	}
	for d := (decoder{rest: data[1:]}); len(d.rest) > 0; {
		tag := section(d.bytes(1)[0])
		body := d.bytes(d.number(len(d.rest)))
		var m Manifest
		if d.damaged || tag != sectionSetupRef && m.UnmarshalBinary(body) != nil {
			return held, notes, errDamaged
		}
		switch tag {
		case sectionHeld:
			held = m
		case sectionSetup:
			notes.setup = m
		case sectionSetupRef:
			notes.SetupRefs = append(notes.SetupRefs, string(body))
		case sectionBeforeSync:
			notes.beforeSync = m
		case sectionOffered:
			notes.offered = append(notes.offered, m)
		case sectionPulled:
			notes.pulled = m
		case sectionBeforePull:
			notes.beforePull = append(notes.beforePull, m)
		default:
			return held, notes, errDamaged
		}
	}
	return held, notes, nil
}
