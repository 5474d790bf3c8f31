package mcp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sbx-provisioner/sbx/internal/engine"
	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	maxFile    = 16 << 20 // that is read or edited
	maxImage   = 4 << 20  // as models take no more
	maxEntries = 1000
)

type fileArguments struct {
	target
	Path string `json:"path" jsonschema:"Relative to the workspace, or absolute."`
}

type readArguments struct {
	fileArguments
	StartLine uint `json:"start_line,omitempty" jsonschema:"The first line to return, counting from 1."`
	LineCount uint `json:"line_count,omitempty" jsonschema:"How many lines to return. Default: all that fit."`
}

type writeArguments struct {
	fileArguments
	Content string `json:"content" jsonschema:"The file's whole content."`
}

type editArguments struct {
	fileArguments
	OldText    string `json:"old_text" jsonschema:"The exact text to replace. It must occur once, unless replace_all is set."`
	NewText    string `json:"new_text" jsonschema:"What takes its place."`
	ReplaceAll bool   `json:"replace_all,omitempty" jsonschema:"Replace every occurrence."`
}

type listArguments struct {
	target
	Path  string `json:"path,omitempty" jsonschema:"A folder. Default: the workspace."`
	Depth uint   `json:"depth,omitempty" jsonschema:"How many levels to list. Default: 1."`
}

func (s *server) addFileTools() error {
	offers := s.session.Offers
	return errors.Join(
		tool[readArguments]{
			name: "read_file", offers: offers, readOnly: true, call: onFiles(s, (*sandbox.Sandbox).Use, readFile),
			description: "Read a text file of a sandbox, or look at a PNG, JPEG, GIF or WebP image.",
		}.addTo(s),
		tool[writeArguments]{
			name: "write_file", offers: offers, call: onFiles(s, (*sandbox.Sandbox).Edit, writeFile),
			description: "Create or replace a text file in a sandbox, with any folders that it needs. A file that exists keeps its mode.",
		}.addTo(s),
		tool[editArguments]{
			name: "edit_file", offers: offers, call: onFiles(s, (*sandbox.Sandbox).Edit, editFile),
			description: "Replace text in a file of a sandbox.",
		}.addTo(s),
		tool[listArguments]{
			name: "list_files", offers: offers, readOnly: true, call: onFiles(s, (*sandbox.Sandbox).Use, listFiles),
			description: "List a folder of a sandbox, with the files' sizes. Folders end in a slash, and .git is not entered.",
		}.addTo(s),
	)
}

// access is a way to reach a sandbox's files.
type access func(*sandbox.Sandbox, context.Context, func(engine.Runtime) error) error

// onFiles makes a tool's call from one that needs the sandbox's files.
func onFiles[In any](s *server, use access, call func(context.Context, sdk.Runtime, In) (*mcp.CallToolResult, error)) handler[In] {
	return func(ctx context.Context, address model.Address, in In) (result *mcp.CallToolResult, err error) {
		box, err := s.session.Open(ctx, address)
		if err != nil {
			return nil, err
		}
		err = use(box, ctx, func(runtime engine.Runtime) (err error) {
			result, err = call(ctx, runtime, in)
			return err
		})
		return result, err
	}
}

// capped holds up to a limit, and fails the write that would pass it.
type capped struct {
	held  bytes.Buffer
	limit int
	full  bool
}

func (c *capped) Write(p []byte) (int, error) {
	if c.full = c.full || c.held.Len()+len(p) > c.limit; c.full {
		return 0, errors.New("it is too large")
	}
	return c.held.Write(p)
}

func load(ctx context.Context, runtime sdk.Runtime, name string) ([]byte, error) {
	content := capped{limit: maxFile}
	err := runtime.ReadFile(ctx, sdk.ReadRequest{Path: name, To: &content})
	if content.full {
		err = sdk.Errorf(sdk.CodeInvalid, "%s is larger than %d MiB; use run_command, with head, sed or grep", name, maxFile>>20)
	}
	return content.held.Bytes(), err
}

func readFile(ctx context.Context, runtime sdk.Runtime, in readArguments) (*mcp.CallToolResult, error) {
	content, err := load(ctx, runtime, in.Path)
	if err != nil {
		return nil, err
	}
	kind := http.DetectContentType(content)
	switch isImage := slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, kind); {
	case isImage && len(content) <= maxImage:
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.ImageContent{MIMEType: kind, Data: content}}}, nil
	case isImage:
		return nil, sdk.Errorf(sdk.CodeInvalid, "%s is an image of more than %d MiB; make a smaller one", in.Path, maxImage>>20)
	case !utf8.Valid(content) || bytes.IndexByte(content, 0) >= 0:
		return nil, sdk.Errorf(sdk.CodeInvalid, "%s is not UTF-8 text; use run_command, with file, iconv or od", in.Path)
	}
	return someLines(content, in.Path, in.StartLine, in.LineCount)
}

// someLines returns as many lines as fit, and says where to go on. A count of zero is no limit.
func someLines(content []byte, name string, start, count uint) (*mcp.CallToolResult, error) {
	first, total, next := max(start, 1), uint(0), uint(0)
	var part bytes.Buffer
	for line := range bytes.Lines(content) {
		switch total++; {
		case total < first || next > 0:
		case count > 0 && total-first >= count || part.Len()+len(line) > maxText:
			next = total
		default:
			part.Write(line)
		}
	}
	switch {
	case first > max(total, 1):
		return nil, sdk.Errorf(sdk.CodeInvalid, "%s has only %d lines", name, total)
	case next == first:
		return nil, sdk.Errorf(sdk.CodeInvalid, "line %d of %s is too long to return; use run_command, with cut", first, name)
	}
	result := text(part.String())
	if next > 0 {
		result.Content = append(result.Content, &mcp.TextContent{Text: fmt.Sprintf("That was lines %d to %d of %d. Go on with start_line %d.", first, next-1, total, next)})
	}
	return result, nil
}

func writeFile(ctx context.Context, runtime sdk.Runtime, in writeArguments) (*mcp.CallToolResult, error) {
	err := runtime.WriteFile(ctx, sdk.WriteRequest{Path: in.Path, Content: strings.NewReader(in.Content)})
	return text(fmt.Sprintf("Wrote %d bytes to %s.", len(in.Content), in.Path)), err
}

func editFile(ctx context.Context, runtime sdk.Runtime, in editArguments) (*mcp.CallToolResult, error) {
	if in.OldText == "" {
		return nil, sdk.Errorf(sdk.CodeInvalid, "old_text is empty; to make a file, use write_file")
	}
	content, err := load(ctx, runtime, in.Path)
	if err != nil {
		return nil, err
	}
	count := bytes.Count(content, []byte(in.OldText))
	switch {
	case count == 0 && bytes.Contains(content, []byte(strings.ReplaceAll(in.OldText, "\n", "\r\n"))):
		return nil, sdk.Errorf(sdk.CodeInvalid, `the lines of %s end in \r\n, so those of old_text and new_text must too`, in.Path)
	case count == 0:
		return nil, sdk.Errorf(sdk.CodeInvalid, "old_text is not in %s; read the file, and copy the text exactly, with its spaces", in.Path)
	case count > 1 && !in.ReplaceAll:
		return nil, sdk.Errorf(sdk.CodeInvalid, "old_text is in %s %d times; give more of the text around it, or set replace_all", in.Path, count)
	case len(content)+count*(len(in.NewText)-len(in.OldText)) > maxFile:
		return nil, sdk.Errorf(sdk.CodeInvalid, "%s would be larger than %d MiB; use run_command", in.Path, maxFile>>20)
	}
	edited := bytes.ReplaceAll(content, []byte(in.OldText), []byte(in.NewText))
	err = runtime.WriteFile(ctx, sdk.WriteRequest{Path: in.Path, Content: bytes.NewReader(edited)})
	return text(fmt.Sprintf("Edited %s. Replacements: %d.", in.Path, count)), err
}

// listFiles goes a level at a time, so that a listing which is cut has the top ones.
func listFiles(ctx context.Context, runtime sdk.Runtime, in listArguments) (*mcp.CallToolResult, error) {
	top := cmp.Or(in.Path, ".")
	var found listing
	for level, folders := uint(0), []string{"."}; level < max(in.Depth, 1) && len(folders) > 0; level++ {
		var below []string
		for _, folder := range folders {
			entries, err := runtime.ReadDir(ctx, sdk.PathRequest{Path: top + "/" + folder})
			if code := sdk.CodeOf(err); err != nil && (level == 0 || code != sdk.CodeDenied && code != sdk.CodeNotFound) {
				return nil, err
			}
			for _, entry := range entries {
				name := path.Join(folder, entry.Name)
				if !found.add(entryLine(name, entry)) {
					slices.Sort(found.lines)
					return text(strings.Join(found.lines, "") + "There are more. List one folder, or fewer levels."), nil
				}
				if entry.Mode.IsDir() && entry.Name != ".git" {
					below = append(below, name)
				}
			}
		}
		folders = below
	}
	slices.Sort(found.lines)
	return text(cmp.Or(strings.Join(found.lines, ""), "The folder is empty.")), nil
}

func entryLine(name string, entry sdk.FileInfo) string {
	switch name = spell(name); entry.Mode.Type() {
	case fs.ModeDir:
		return name + "/\n"
	case fs.ModeSymlink:
		return name + " -> " + spell(entry.LinkTarget) + "\n"
	default:
		return fmt.Sprintf("%s\t%d\n", name, entry.Size)
	}
}

// spell gives a path as a model has to write it in a call, and so quotes only
// one that would not show as it is.
func spell(name string) string {
	if quoted := strconv.Quote(name); quoted[1:len(quoted)-1] != name {
		return quoted
	}
	return name
}
