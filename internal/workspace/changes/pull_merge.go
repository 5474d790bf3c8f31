package changes

import (
	"context"
	"crypto/sha256"
	"os"

	"github.com/sbx-provisioner/sbx/internal/patch"
	"github.com/sbx-provisioner/sbx/internal/workspace"
)

const createdTwice = "the host has a different file there"

// combine returns what the host should have, or else the reason for a conflict.
func (p *Pull) combine(ctx context.Context, base, ours, theirs *workspace.Entry) (want *workspace.Entry, conflict string, err error) {
	switch {
	case sameContent(ours, theirs), sameContent(base, ours):
		want = theirs
	case sameContent(base, theirs) && workspace.IsFile(ours):
		want = ours
		if _, err := p.work.contents.findLocal(ctx, ours); err != nil { // it may be about to move
			return nil, "", err
		}
	case base == nil:
		return nil, createdTwice, nil
	case ours == nil:
		return nil, "the sandbox changed it, and the host deleted it", nil
	case theirs == nil:
		return nil, "the sandbox deleted it, and the host changed it", nil
	case !workspace.IsFile(base) || !workspace.IsFile(ours) || !workspace.IsFile(theirs):
		return nil, "both changed it, and a link cannot be merged", nil
	default:
		if want, conflict, err = p.merge(ctx, base, ours, theirs); want == nil {
			return nil, conflict, err
		}
	}
	if !workspace.IsFile(want) || !workspace.IsFile(ours) {
		return want, "", nil
	}
	// The host's permissions stay, unless the sandbox changed whether it is executable.
	result := *want
	if result.Mode = ours.Mode; gitMode(base) != gitMode(theirs) && gitMode(ours) != gitMode(theirs) {
		if result.Mode &^= 0o111; gitMode(theirs) == patch.Executable {
			result.Mode |= 0o100 | ours.Mode&0o044>>2
		}
	}
	return &result, "", nil
}

func (p *Pull) merge(ctx context.Context, base, ours, theirs *workspace.Entry) (merged *workspace.Entry, conflict string, err error) {
	v := p.work.contents
	if found, err := v.findLocal(ctx, base); !found || err != nil {
		return nil, "both changed it, and its old content is not kept on this machine", err
	}
	var texts [3]string
	for i, e := range []*workspace.Entry{base, ours, theirs} {
		var isText bool
		if texts[i], isText, err = v.text(ctx, e); !isText {
			return nil, "both changed it, and it is binary or too large to merge", err
		}
	}
	text, ok := patch.Merge(texts[0], texts[1], texts[2])
	if !ok {
		return nil, "both changed the same lines", nil
	}
	merged = &workspace.Entry{Kind: workspace.KindFile, Size: int64(len(text)), Digest: sha256.Sum256([]byte(text))}
	return merged, "", os.WriteFile(v.file(merged.Digest), []byte(text), 0o600)
}
