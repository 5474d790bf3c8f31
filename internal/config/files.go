package config

import (
	"io/fs"
	"path"
	"strconv"
	"strings"

	"github.com/zclconf/go-cty/cty"

	"github.com/sbx-provisioner/sbx/internal/model"
)

func (s scope) decodeFiles(sandbox *block) (files, homeFiles map[string]File) {
	headers, homeHeaders := labelSet{}, labelSet{}
	for b := range s.instances(sandbox, "file") {
		file := b.decodeFile(b.block, existing("a regular file", fs.FileMode.IsRegular))
		if rest, inHome := strings.CutPrefix(b.label, model.HomePrefix); inHome {
			name, inside := workspacePath(rest)
			if name = model.HomePrefix + name; homeHeaders.add(b, name, inside, strconv.Quote(b.label)+" must name a file inside the home.") {
				put(&homeFiles, name, file)
			}
			continue
		}
		name, inside := workspacePath(b.label)
		if headers.add(b, name, inside, strconv.Quote(b.label)+" must name a file inside the workspace, by a relative path.") {
			put(&files, name, file)
		}
	}
	s.checkFileFolders(headers)
	s.checkFileFolders(homeHeaders)
	return files, homeFiles
}

func (s scope) checkFileFolders(headers labelSet) {
	for name, header := range headers {
		for folder := path.Dir(name); folder != "."; folder = path.Dir(folder) {
			if other, taken := headers[folder]; taken {
				s.errorf(header, "Invalid file path", "%q needs a folder where %s puts the file %q.", name, position(other), folder)
			}
		}
	}
}

func (s scope) decodeFile(b *block, readSource func(field, cty.Value) string) (file File) {
	content, source := b.attributes["content"], b.attributes["source"]
	failures := s.failures
	var hasContent, hasSource bool
	file.Content, hasContent = decode(s, content, field.text)
	file.Source, hasSource = decode(s, source, readSource)
	explained := b.hasUnexpected || s.failures > failures || s.isUnresolved(content) || s.isUnresolved(source)
	if hasContent == hasSource && !explained {
		s.errorf(b.header, "Invalid file block", "Set exactly one of content and source.")
	}
	file.Mode, _ = decode(s, b.attributes["mode"], field.fileMode)
	return file
}

func (f field) fileMode(value cty.Value) uint32 {
	mode, err := strconv.ParseUint(f.text(value), 8, 32)
	if err != nil || mode == 0 || mode > uint64(fs.ModePerm) {
		f.failf(`Write permissions in octal, from "0001" to "0777", as in "0755".`)
	}
	return uint32(mode)
}
