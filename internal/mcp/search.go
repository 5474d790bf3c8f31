package mcp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

const maxMatchLine = 400

type scope struct {
	target
	Path           string `json:"path,omitempty" jsonschema:"The folder or file to search. Default: the workspace."`
	IncludeIgnored bool   `json:"include_ignored,omitempty" jsonschema:"Also search what .gitignore files leave out."`
}

type findArguments struct {
	scope
	Pattern string `json:"pattern" jsonschema:"A glob. With no slash it matches names at any depth, as *.{ts,tsx} does. Otherwise it matches paths below path, as src/**/*.go does."`
}

type searchArguments struct {
	scope
	Pattern    string `json:"pattern" jsonschema:"A regular expression, in RE2 syntax, to look for in each line."`
	Literal    bool   `json:"literal,omitempty" jsonschema:"Take the pattern as plain text."`
	IgnoreCase bool   `json:"ignore_case,omitempty" jsonschema:"Match upper and lower case alike."`
	Glob       string `json:"glob,omitempty" jsonschema:"Only the files that this matches, as in find_files."`
}

func (s *server) addSearchTools() error {
	offers := s.session.Offers
	return errors.Join(
		tool[findArguments]{
			name: "find_files", offers: offers, readOnly: true, call: s.findFiles,
			description: "Find a sandbox's files and folders by name. Skips .git and what .gitignore files leave out, and follows no link.",
		}.addTo(s),
		tool[searchArguments]{
			name: "search_files", offers: offers, readOnly: true, call: s.searchFiles,
			description: "Search the content of a sandbox's files, and get path:line:text for each line that matches. Skips binary files, and what find_files skips.",
		}.addTo(s),
	)
}

// listing is lines of a result, as many as fit.
type listing struct {
	lines []string
	size  int
	full  bool
}

func (l *listing) add(line string) bool {
	if l.full = l.full || len(l.lines) == maxEntries || l.size+len(line) > maxText; !l.full {
		l.lines, l.size = append(l.lines, line), l.size+len(line)
	}
	return !l.full
}

// finder returns the result's lines for one entry.
type finder func(ctx context.Context, runtime sdk.Runtime, name string, entry sdk.FileInfo) ([]string, error)

func (s *server) findFiles(ctx context.Context, address model.Address, in findArguments) (*mcp.CallToolResult, error) {
	return s.search(ctx, address, in.scope, in.Pattern, func(_ context.Context, _ sdk.Runtime, name string, entry sdk.FileInfo) ([]string, error) {
		return []string{entryLine(name, entry)}, nil
	})
}

func (s *server) searchFiles(ctx context.Context, address model.Address, in searchArguments) (*mcp.CallToolResult, error) {
	if in.Literal {
		in.Pattern = regexp.QuoteMeta(in.Pattern)
	}
	pattern, err := regexp.Compile(when(in.IgnoreCase, "(?i)") + in.Pattern)
	if err != nil {
		return nil, sdk.Errorf(sdk.CodeInvalid, "%w; to look for plain text, set literal", err)
	}
	return s.search(ctx, address, in.scope, in.Glob, func(ctx context.Context, runtime sdk.Runtime, name string, entry sdk.FileInfo) ([]string, error) {
		switch {
		case !entry.Mode.IsRegular():
			return nil, nil
		case entry.Size > maxFile:
			return nil, sdk.Errorf(sdk.CodeInvalid, "%s is too large", name)
		}
		content, err := load(ctx, runtime, name)
		if err != nil || bytes.IndexByte(content, 0) >= 0 {
			return nil, err
		}
		return matches(pattern, name, content), nil
	})
}

func matches(pattern *regexp.Regexp, name string, content []byte) (found []string) {
	number := 0
	for line := range bytes.Lines(bytes.TrimPrefix(content, []byte("\ufeff"))) {
		number++
		line = bytes.TrimRight(line, "\r\n")
		at := pattern.FindIndex(line)
		if at == nil {
			continue
		}
		shown := string(line)
		if len(shown) > maxMatchLine {
			before, after := ending(shown[:at[0]], maxMatchLine/4), beginning(shown[at[0]:], maxMatchLine*3/4)
			shown = when(len(before) < at[0], "…") + before + after + when(at[0]+len(after) < len(line), "…")
		}
		if found = append(found, fmt.Sprintf("%s:%d:%s\n", spell(name), number, strings.ToValidUTF8(shown, "\ufffd"))); len(found) > maxEntries {
			break
		}
	}
	return found
}

// search gives find each entry that matches a glob, until the result is full or the time is up.
func (s *server) search(ctx context.Context, address model.Address, in scope, glob string, find finder) (*mcp.CallToolResult, error) {
	if glob = strings.TrimPrefix(cmp.Or(glob, "*"), "./"); !doublestar.ValidatePattern(glob) {
		return nil, sdk.Errorf(sdk.CodeInvalid, `%q is not a valid glob; write \[ or \{ for the character itself`, glob)
	}
	searching, stop := context.WithCancel(ctx)
	defer stop()
	defer time.AfterFunc(defaultWait, stop).Stop()
	box, err := s.session.Open(ctx, address)
	if err != nil {
		return nil, err
	}
	top := path.Clean(in.Path)
	if relative, err := inWorkspace(box.Record.WorkspacePath, top); err == nil {
		top = relative
	}
	var found listing
	var skipped int
	err = box.Use(ctx, func(runtime engine.Runtime) error {
		visit := func(folder string, entries []sdk.FileInfo) (bool, error) {
			const atOnce = 8
			entries = slices.DeleteFunc(entries, func(entry sdk.FileInfo) bool { return !globMatches(glob, top, folder, entry.Name) })
			for batch := range slices.Chunk(entries, atOnce) {
				lines, errs := make([][]string, len(batch)), make([]error, len(batch))
				var finders sync.WaitGroup
				for i, entry := range batch {
					finders.Go(func() { lines[i], errs[i] = find(searching, runtime, path.Join(folder, entry.Name), entry) })
				}
				finders.Wait()
				for i, err := range errs {
					if aboutOneFile(err) {
						skipped++
					} else if err != nil || slices.ContainsFunc(lines[i], func(line string) bool { return !found.add(line) }) {
						return false, err
					}
				}
			}
			return true, nil
		}
		w := walker{runtime: runtime, includeIgnored: in.IncludeIgnored}
		info, err := runtime.Stat(searching, sdk.StatRequest{Path: top, FollowLink: true})
		if info.Name = path.Base(top); err == nil && info.Mode.IsDir() {
			err = w.walk(searching, top, visit)
		} else if err == nil {
			_, err = visit(path.Dir(top), []sdk.FileInfo{info})
		}
		if skipped += w.unreadable; searching.Err() != nil {
			return ctx.Err()
		}
		return err
	})
	result := strings.Join(found.lines, "")
	switch {
	case found.full:
		result += "There are more. Narrow the pattern or the path."
	case searching.Err() != nil:
		result += "The search ran out of time before it had seen everything. Narrow the path."
	case result == "":
		result = "Nothing matches." + when(!in.IncludeIgnored, " Ignored files were not searched.")
	}
	return text(result + when(skipped > 0, "\nSkipped as unreadable or larger than %d MiB: %d.", maxFile>>20, skipped)), err
}

// globMatches takes a path from top or, as results spell it, from the workspace.
func globMatches(glob, top, folder, name string) bool {
	if !strings.Contains(glob, "/") {
		return doublestar.MatchUnvalidated(glob, name)
	}
	name = path.Join(folder, name)
	return doublestar.MatchUnvalidated(glob, name) || doublestar.MatchUnvalidated(glob, strings.TrimPrefix(name, strings.TrimSuffix(top, "/")+"/"))
}
