package config

import (
	"fmt"
	"strings"

	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/config/ctyval"
	"github.com/sbx-provisioner/sbx/internal/diag"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

// verifyPlugin checks a plugin's program before it is started, for whatever purpose,
// against every backend block that names it. It reports a mismatch only if told to.
func (r *run) verifyPlugin(plugin string, catalog Catalog, report bool) bool {
	failures := r.failures
	for _, n := range r.declared[kindBackend] {
		e, s := n.block.attributes["sha256"], r.scopeOf(n)
		if e == nil {
			continue
		}
		if name, _ := s.pluginName(); name != plugin {
			continue
		}
		digests, ok := decode(s, e, field.digests)
		if !ok && s.isUnresolved(e) {
			return false
		}
		// A plugin that is not installed is reported where it is used.
		if err := catalog.CheckDigest(plugin, digests); err != nil && sdk.CodeOf(err) != sdk.CodeNotFound {
			if !report {
				return false
			}
			s.reportPin(e, plugin, err)
		}
	}
	return r.failures == failures
}

// decodePin is for a backend whose plugin has been verified.
func (s scope) decodePin(p *plugin) (pin model.Pin) {
	pin.Release = p.release
	version := s.node.block.attributes["version"]
	pin.SHA256, _ = decode(s, s.node.block.attributes["sha256"], field.digests)
	pin.Version, _ = decode(s, version, field.word)
	s.reportPin(version, p.Name, p.catalog.CheckVersion(s.ctx, p.Name, pin.Version))
	return pin
}

func (s scope) reportPin(e *expr, plugin string, err error) {
	if err != nil {
		summary := fmt.Sprintf("Plugin %q is not what backend %q asks for", plugin, s.node.name)
		s.report(e.Range(), diag.Errorf(sdk.CodeOf(err), summary, "%s", diag.Sentence(err.Error()))[0])
	}
}

// digests reads one digest, or a list with one for each platform.
func (f field) digests(value cty.Value) []string {
	const digits = 64
	var digests []string
	if ctyval.IsSequence(value.Type()) {
		digests = f.words(value)
	} else {
		digests = []string{f.word(value)}
	}
	if len(digests) == 0 {
		f.failf("An empty list would allow no program. Give a digest, or leave sha256 out.")
	}
	for i, digest := range digests {
		if digests[i] = strings.ToLower(digest); len(digest) != digits || strings.Trim(digests[i], "0123456789abcdef") != "" {
			f.failf("Give the 64 hexadecimal digits that sha256sum prints.")
		}
	}
	return digests
}
