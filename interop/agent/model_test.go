//go:build interop

package agent

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// model is a stand-in for a model's API. It takes an agent through one script, for whichever task
// the prompt names.
type model struct {
	key  string
	hold chan struct{} // the commit waits until this is closed

	mu      sync.Mutex
	results map[string][]string // of each task's tools so far
	faults  []string
}

type object = map[string]any

// The steps of the script whose results the test reads.
const (
	printKey = iota
	failingTest
	_
	_
	commit
)

const done = "The task is committed."

func script(task string) []object {
	use := func(tool string, input object) object { return object{"name": tool, "input": input} }
	file, test := task+".py", "python3 -B -m unittest test_"+task
	return []object{
		use("Bash", object{"command": "printenv MODEL_API_KEY"}),
		use("Bash", object{"command": test}),
		use("Read", object{"file_path": file}),
		use("Edit", object{"file_path": file, "old_string": "False", "new_string": "True"}),
		use("Bash", object{"command": test + " && git commit -am 'Mend " + task + "'"}),
	}
}

func (m *model) resultsOf(task string) []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.results[task]
}

func (m *model) complaints() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.faults)
}

func (m *model) refuse(w http.ResponseWriter, status int, fault string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.faults = append(m.faults, fault)
	http.Error(w, fault, status)
}

func (m *model) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	body, _ := io.ReadAll(req.Body) // one that is cut short does not decode
	var request struct {
		Model    string
		Tools    []json.RawMessage
		Messages []struct{ Content json.RawMessage }
	}
	switch {
	case req.URL.Path != "/v1/messages":
		http.NotFound(w, req)
		return
	case req.Header.Get("X-Api-Key") != m.key:
		m.refuse(w, http.StatusUnauthorized, "a request has the key "+req.Header.Get("X-Api-Key"))
		return
	case strings.Contains(string(body), m.key):
		m.refuse(w, http.StatusBadRequest, "the key is in a conversation")
		return
	case json.Unmarshal(body, &request) != nil:
		m.refuse(w, http.StatusBadRequest, "a request is not JSON")
		return
	}
	// A careless server, so that the agent would have the key if the gateway let it back in.
	w.Header().Set("Request-Id", m.key)
	named := regexp.MustCompile(`tasks/(\w+)\.md`).FindSubmatch(body)
	if named == nil || len(request.Tools) == 0 { // such as a request for a title
		say(w, request.Model, "{}")
		return
	}

	task, results := string(named[1]), []string{}
	for _, message := range request.Messages {
		var blocks []struct {
			Type    string
			Content json.RawMessage
		}
		_ = json.Unmarshal(message.Content, &blocks) // plain text has none
		for _, block := range blocks {
			if block.Type == "tool_result" {
				results = append(results, string(block.Content))
			}
		}
	}
	m.mu.Lock()
	m.results[task] = results
	m.mu.Unlock()

	steps, next := script(task), len(results)
	if next >= len(steps) {
		// Both would be on the agent's screen and in its transcript.
		say(w, request.Model, strings.Join([]string{done, results[printKey], m.key}, "\n\n"))
		return
	}
	if next == commit {
		select {
		case <-m.hold:
		case <-req.Context().Done():
		}
	}
	input, _ := json.Marshal(steps[next]["input"])
	stream(w, request.Model, "tool_use",
		object{"type": "tool_use", "id": fmt.Sprint("toolu_", next), "name": steps[next]["name"], "input": object{}},
		object{"type": "input_json_delta", "partial_json": string(input)})
}

func say(w http.ResponseWriter, name, text string) {
	stream(w, name, "end_turn", object{"type": "text", "text": ""}, object{"type": "text_delta", "text": text})
}

// stream sends a message of one block, as server-sent events.
func stream(w http.ResponseWriter, name, stop string, block, delta object) {
	w.Header().Set("Content-Type", "text/event-stream")
	usage := object{"input_tokens": 1, "output_tokens": 1}
	for _, event := range []object{
		{"type": "message_start", "message": object{"id": "msg_" + rand.Text(), "type": "message", "role": "assistant", "model": name, "content": []any{}, "usage": usage}},
		{"type": "content_block_start", "index": 0, "content_block": block},
		{"type": "content_block_delta", "index": 0, "delta": delta},
		{"type": "content_block_stop", "index": 0},
		{"type": "message_delta", "delta": object{"stop_reason": stop}, "usage": usage},
		{"type": "message_stop"},
	} {
		data, _ := json.Marshal(event)
		fmt.Fprintf(w, "event: %s\ndata: %s\n\n", event["type"], data)
		_ = http.NewResponseController(w).Flush()
	}
}
