package changes

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/sbx-provisioner/sbx/internal/workspace"
)

// Notes are stored with the manifest of what a sandbox holds. They list the other
// versions of its files that sbx knows, which therefore do not count as work.
// The value is immutable.
type Notes struct {
	// setup has what setup or the image made, changed or deleted. An unsure
	// entry is one that could not be read.
	setup workspace.Manifest

	// image has the files that the workspace started with, and that no sync has replaced.
	image workspace.Manifest

	// SetupRefs are what the refs of its repositories led to when setup ended.
	SetupRefs []string

	// A path that is unsure may have its version in beforeSync, or any in unconfirmed,
	// which are those that an interrupted sync may have sent.
	beforeSync  workspace.Manifest
	unconfirmed layers

	// pulled has the sandbox's versions that the host took, and beforePull those that
	// they replaced. The host may yet undo that.
	pulled     workspace.Manifest
	beforePull layers
}

// layers hold several versions of each path, the oldest first.
type layers []workspace.Manifest

// versions lists those of one path, with nil for no file.
func (l layers) versions(at string) (found []*workspace.Entry) {
	for _, layer := range l {
		if e := layer.Find(at); e != nil {
			found = append(found, unlessAbsent(e))
		}
	}
	return found
}

func (l layers) has(at string, version *workspace.Entry) bool {
	return slices.ContainsFunc(l.versions(at), func(e *workspace.Entry) bool { return alike(e, version) })
}

// with adds a layer of the versions that are new.
func (l layers) with(versions []workspace.Entry) layers {
	versions = slices.DeleteFunc(versions, func(e workspace.Entry) bool { return l.has(e.Path, unlessAbsent(&e)) })
	if len(versions) == 0 {
		return l
	}
	return append(slices.Clip(l), workspace.NewManifest(versions))
}

func (l layers) without(drop func(path string) bool) (kept layers) {
	for _, layer := range l {
		if layer = layer.Without(drop); !layer.Empty() {
			kept = append(kept, layer)
		}
	}
	return kept
}

// versionAt describes what is at a path, which may be nothing or a folder. It has
// no times, so that sandboxes with the same files share one stored value.
func versionAt(at string, e *workspace.Entry) workspace.Entry {
	if e = unlessFolder(e); e == nil {
		return workspace.Entry{Path: at, Kind: workspace.KindAbsent}
	}
	return workspace.Entry{Path: at, Kind: e.Kind, Mode: e.Mode, Size: e.Size, Digest: e.Digest, Target: e.Target}
}

func unlessAbsent(e *workspace.Entry) *workspace.Entry {
	if e == nil || e.Kind == workspace.KindAbsent {
		return nil
	}
	return e
}

// bySetup reports whether a path is as setup or the image left it.
func (n Notes) bySetup(at string, now *workspace.Entry) bool {
	made := n.setup.Find(at)
	return made != nil && !made.Unsure && alike(unlessAbsent(made), now)
}

// Syncing returns the notes that go with [workspace.Interrupted].
func (n Notes) Syncing(from, to workspace.Manifest) Notes {
	old, sent := slices.Clone(n.beforeSync.Entries), []workspace.Entry(nil)
	for before, after := range workspace.Pairs(from, to) {
		if at, touched := workspace.Touches(before, after); touched {
			if sent = append(sent, versionAt(at, after)); before == nil || !before.Unsure {
				old = append(old, versionAt(at, before))
			}
		}
	}
	n.beforeSync, n.unconfirmed = workspace.NewManifest(old), n.unconfirmed.with(sent)
	return n
}

// Synced returns the notes once a sync has finished.
func (n Notes) Synced(from, to workspace.Manifest) Notes {
	sure := func(at string) bool { return !cmp.Or(to.Find(at), &workspace.Entry{}).Unsure }
	n.setup, n.image = n.setup.Without(touchedBySync(from, to)), n.image.Without(touchedBySync(from, to))
	n.beforeSync, n.unconfirmed = n.beforeSync.Without(sure), n.unconfirmed.without(sure)
	return n
}

// withPulls records changes that were pulled.
func (n Notes) withPulls(changes []Change) Notes {
	var taken, replaced, renamed []workspace.Entry
	for _, c := range changes {
		if taken = append(taken, versionAt(c.Path(), c.after)); c.Type() != Renamed {
			replaced = append(replaced, versionAt(c.Path(), c.before))
			continue
		}
		taken = append(taken, versionAt(c.OldPath(), nil))
		replaced = append(replaced, versionAt(c.OldPath(), c.before), versionAt(c.Path(), nil))
		renamed = append(renamed, versionAt(c.Path(), c.before)) // what the host's edits were merged from
	}
	n.pulled = n.pulled.Merged(workspace.NewManifest(taken))
	n.beforePull = n.beforePull.with(replaced).with(renamed)
	return n
}

func (n Notes) withoutPulls(drop func(path string) bool) Notes {
	n.pulled, n.beforePull = n.pulled.Without(drop), n.beforePull.without(drop)
	return n
}

// Discarding returns the notes for a sync that discards the work it overwrites.
func (n Notes) Discarding(from, to workspace.Manifest) Notes {
	return n.withoutPulls(touchedBySync(from, to))
}

func touchedBySync(from, to workspace.Manifest) func(path string) bool {
	return func(at string) bool {
		_, touched := workspace.Touches(from.Find(at), to.Find(at))
		return touched
	}
}

// OldVersions lists the versions whose content a baseline must keep for merges.
func (n Notes) OldVersions() []workspace.Manifest {
	return append([]workspace.Manifest{n.beforeSync, n.pulled, n.image}, n.beforePull...)
}

// Empty reports whether there is nothing to store.
func (n Notes) Empty() bool {
	return n.setup.Empty() && n.image.Empty() && n.beforeSync.Empty() && len(n.SetupRefs)+len(n.unconfirmed)+len(n.beforePull) == 0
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
	sectionImage
)

// Encode is the form in which state keeps a manifest and its notes.
func Encode(held workspace.Manifest, notes Notes) []byte {
	if notes.Empty() {
		return held.Encode()
	}
	parts := [][]byte{{notedFormat}}
	addSection := func(tag section, body []byte) {
		parts = append(parts, binary.AppendUvarint([]byte{byte(tag)}, uint64(len(body))), body)
	}
	add := func(tag section, manifests ...workspace.Manifest) {
		for _, m := range manifests {
			addSection(tag, m.Encode())
		}
	}
	add(sectionHeld, held)
	add(sectionSetup, notes.setup)
	add(sectionBeforeSync, notes.beforeSync)
	add(sectionOffered, notes.unconfirmed...)
	add(sectionPulled, notes.pulled)
	add(sectionBeforePull, notes.beforePull...)
	if !notes.image.Empty() {
		add(sectionImage, notes.image)
	}
	for _, ref := range notes.SetupRefs {
		addSection(sectionSetupRef, []byte(ref))
	}
	return slices.Concat(parts...)
}

// Decode reads what [Encode] wrote.
func Decode(data []byte) (held workspace.Manifest, notes Notes, err error) {
	if len(data) == 0 || data[0] != notedFormat {
		err = held.UnmarshalBinary(data)
		return held, notes, err
	}
	for rest := data[1:]; len(rest) > 0; {
		tag := section(rest[0])
		size, n := binary.Uvarint(rest[1:])
		if n <= 0 || size > uint64(len(rest)-1-n) {
			return held, notes, workspace.ErrDamaged
		}
		body := rest[1+n:][:size]
		rest = rest[1+n+len(body):]
		var m workspace.Manifest
		if tag != sectionSetupRef && m.UnmarshalBinary(body) != nil {
			return held, notes, workspace.ErrDamaged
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
			notes.unconfirmed = append(notes.unconfirmed, m)
		case sectionPulled:
			notes.pulled = m
		case sectionImage:
			notes.image = m
		case sectionBeforePull:
			notes.beforePull = append(notes.beforePull, m)
		default:
			return held, notes, workspace.ErrDamaged
		}
	}
	return held, notes, nil
}
