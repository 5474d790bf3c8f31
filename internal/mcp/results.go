package mcp

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sbx-provisioner/sbx/internal/engine/sandbox"
	"github.com/sbx-provisioner/sbx/internal/jsonout"
	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	recentBytes  = 2 << 10  // of each stream of a job that runs, which may be asked for many times
	partialBytes = 16 << 10 // of each stream of one that sbx stopped
)

// structured is a JSON object as a result. Some clients pass on only its structured
// form, so it must say everything.
func structured(object string) *mcp.CallToolResult {
	result := text(object)
	result.StructuredContent = json.RawMessage(object)
	return result
}

// outcome is the result of a command so far. If that is not whole, it has the job's id.
func outcome(state jobState, pieces []sdk.JobOutput) (result *mcp.CallToolResult, whole bool) {
	stdout, stderr, dropped := streams(pieces)
	var end int64
	if len(pieces) > 0 {
		end = pieces[len(pieces)-1].End()
	}
	if state.Status != sdk.JobEnded {
		note := "It is still running. Use wait_job for its result, read_job for its output, or kill_job."
		if state.failure != nil {
			note = explain(state.failure, recentBytes)
		}
		result = structured(jsonout.Object(state, struct {
			Stdout      string `json:"partial_stdout"`
			Stderr      string `json:"partial_stderr"`
			OutputBytes int64  `json:"output_bytes"`
			Note        string `json:"note"`
		}{ending(stdout, recentBytes), ending(stderr, recentBytes), end, note}))
		result.IsError = state.failure != nil
		return result, false
	}

	exit, images := withoutImages(state.exit)
	within := func(n int) string {
		shown := sandbox.Output{Exit: exit, Stdout: abridge(stdout, n), Stderr: abridge(stderr, n)}
		whole = shown.Stdout == stdout && shown.Stderr == stderr
		if exit.Truncated() {
			tail := min(n, partialBytes)
			shown = sandbox.Output{Exit: exit, Stderr: exit.Notice, PartialStdout: ending(stdout, tail), PartialStderr: ending(stderr, tail)}
			whole = max(len(stdout), len(stderr)) <= tail
		}
		shown.Snippet = abridgeSnippet(exit.Snippet, n)
		about := struct {
			Status      sdk.JobStatus `json:"status"`
			ID          string        `json:"id,omitempty"`
			OutputBytes int64         `json:"output_bytes,omitempty"`
			Note        string        `json:"note,omitempty"`
		}{Status: state.Status}
		if whole = whole && dropped == 0; !whole {
			about.ID, about.OutputBytes = state.ID, end
			about.Note = "The output is cut. Use read_job to page through it." + when(dropped > 0, " %d bytes of it are no longer kept.", dropped)
		}
		return jsonout.Object(jsonout.NewCommand(shown), about)
	}
	result = structured(fitting(within))
	if result.IsError = exit.Truncated(); len(images) > 0 {
		// A client that is given both would show its model no image.
		result.Content, result.StructuredContent = append(result.Content, images...), nil
	}
	return result, whole
}

// page is as much output as fits, from the offset that the pieces begin at.
func page(state jobState, pieces []sdk.JobOutput, offset int64) string {
	size := 0
	for _, piece := range pieces {
		size += len(piece.Data)
	}
	first := func(n int) string {
		shown, next := pieces, offset
		if n < size || state.Status == sdk.JobRunning {
			shown = firstBytes(pieces, n)
		}
		if len(shown) > 0 {
			next = shown[len(shown)-1].End()
		}
		stdout, stderr, dropped := streams(shown)
		return jsonout.Object(state, struct {
			Stdout  string `json:"stdout"`
			Stderr  string `json:"stderr"`
			Dropped int64  `json:"dropped_bytes,omitempty"`
			Next    int64  `json:"next_offset"`
			More    bool   `json:"more"`
		}{stdout, stderr, dropped, next, n < size})
	}
	return fitting(first)
}

// withoutImages takes them out of a snippet's results, where a model would get them as text.
func withoutImages(exit sandbox.Exit) (_ sandbox.Exit, images []mcp.Content) {
	if exit.Snippet == nil {
		return exit, nil
	}
	exit.Snippet = new(*exit.Snippet) // the job keeps its own, for the next call
	exit.Snippet.Results = slices.Clone(exit.Snippet.Results)
	for i := range exit.Snippet.Results {
		r := &exit.Snippet.Results[i]
		image := &mcp.ImageContent{MIMEType: "image/png", Data: r.PNG}
		if len(r.PNG) == 0 {
			image.MIMEType, image.Data = "image/jpeg", r.JPEG
		}
		switch {
		case len(image.Data) > maxImage:
			images = append(images, &mcp.TextContent{Text: fmt.Sprintf("Result %d is an image of more than %d MiB; make a smaller one.", i+1, maxImage>>20)})
		case len(image.Data) > 0:
			images = append(images, image)
		}
		r.PNG, r.JPEG, r.PDF = nil, nil, nil
	}
	return exit, images
}

// abridgeSnippet leaves about n bytes of a snippet's error, and as many of its results.
func abridgeSnippet(snippet *sandbox.SnippetResult, n int) *sandbox.SnippetResult {
	if snippet == nil {
		return nil
	}
	short := *snippet
	if e := snippet.Error; e != nil {
		short.Error = &sdk.Exception{Name: abridge(e.Name, n), Value: abridge(e.Value, n), Traceback: abridge(e.Traceback, n)}
	}
	short.Results = nil
	for i, r := range snippet.Results {
		if n <= 0 {
			short.Results = append(short.Results, sdk.Display{Text: fmt.Sprintf("[… %d results left out …]", len(snippet.Results)-i)})
			break
		}
		if len(jsonout.Inline(r)) > n {
			r = sdk.Display{Main: r.Main, Text: abridge(r.Text, n/2) + "\n[Too large to return whole. Print it, or write it to a file.]"}
		}
		short.Results, n = append(short.Results, r), n-len(jsonout.Inline(r))
	}
	return &short
}
