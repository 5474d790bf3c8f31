// Package journal is what a job leaves on its sandbox's disk. Each job has a
// folder, named by its id:
//
//	job       JSON: the command line, and when it started
//	exit      "CODE REASON OUTPUT-BYTES UNIX-MILLISECONDS [LIMIT]", once it has ended
//	N.log     records of "STREAM LENGTH\n" and so many bytes, from offset N on
//
// The guest writes that with a [Writer], and jobs.sh does the same in a shell.
// Any command in the sandbox can change these files, so reading trusts nothing.
package journal

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The names in a journal.
const (
	Folder   = "jobs" // in sdk.OwnFolder
	HeadFile = "job"
	ExitFile = "exit"
)

// The bounds of journals.
const (
	SegmentSize  = 1 << 20 // a segment that has reached this takes no more
	KeptSegments = 8
	keptJobs     = 32 // that no longer run

	// LargestSegment and LargestNote are the most to read of a file.
	LargestSegment = 4 * SegmentSize
	LargestNote    = 8 << 10

	longestCommand = 1 << 10
)

// ValidID reports whether text can name a job.
func ValidID(text string) bool {
	return text != "" && len(text) <= 32 && strings.Trim(text, "abcdefghijklmnopqrstuvwxyz0123456789") == ""
}

// Head is what is known of a job when it starts.
type Head struct {
	Command   string    `json:"command"`
	StartedAt time.Time `json:"started_at"`
	Terminal  bool      `json:"terminal,omitempty"`
}

// NewHead describes an argv or a line that starts now.
func NewHead(argv []string, line string) Head {
	words := slices.Clone(argv)
	for i, word := range words {
		if word == "" || strings.ContainsAny(word, " \t\n'\"\\$`|&;<>()*?#") {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return Head{Command: shorten(line + strings.Join(words, " ")), StartedAt: time.Now()}
}

func shorten(command string) string {
	if len(command) > longestCommand {
		command = command[:longestCommand-len("...")] + "..."
	}
	return strings.ToValidUTF8(command, "?")
}

// Encode returns the content of [HeadFile].
func (h Head) Encode() string {
	encoded, _ := json.Marshal(h) // a string and the present always encode
	return string(encoded)
}

// Exit is how a job ended.
type Exit struct {
	Code          int
	Reason, Limit string
	Output        int64 // in bytes, dropped ones included
	EndedAt       time.Time
}

// Encode returns the content of [ExitFile].
func (e Exit) Encode() string {
	return fmt.Sprintf("%d %s %d %d %s\n", e.Code, e.Reason, e.Output, e.EndedAt.UnixMilli(), e.Limit)
}

// parseExit returns nil for a file that is truncated or malformed.
func parseExit(text string) *Exit {
	fields := strings.Fields(text)
	if len(fields) < 4 || !strings.HasSuffix(text, "\n") || !slices.Contains([]string{"exited", "signal", "timeout", "output_limit"}, fields[1]) {
		return nil
	}
	code, codeErr := strconv.ParseUint(fields[0], 10, 8)
	output, outputErr := strconv.ParseUint(fields[2], 10, 62)
	ended, endedErr := strconv.ParseUint(fields[3], 10, 46)
	if cmp.Or(codeErr, outputErr, endedErr) != nil {
		return nil
	}
	return &Exit{Code: int(code), Reason: fields[1], Output: int64(output), EndedAt: time.UnixMilli(int64(ended)), Limit: strings.Join(fields[4:], " ")}
}

// Entry is a job. One that is not running and has no Exit is lost.
type Entry struct {
	ID string
	Head
	Running bool
	Exit    *Exit
}

// Status is spelled as sdk.JobStatus is.
func (e Entry) Status() string {
	switch {
	case e.Exit != nil:
		return "ended"
	case e.Running:
		return "running"
	default:
		return "lost"
	}
}

// Parse reads a job's files, ignoring what is malformed. An exit status overrides alive.
func Parse(id, head, exit string, alive bool) Entry {
	e := Entry{ID: id, Exit: parseExit(exit)}
	if json.Unmarshal([]byte(head), &e.Head) != nil {
		e.Head = Head{}
	}
	e.Command, e.Running = shorten(e.Command), alive && e.Exit == nil
	return e
}

// Sort puts the oldest first.
func Sort(entries []Entry) {
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Or(a.StartedAt.Compare(b.StartedAt), cmp.Compare(a.ID, b.ID)) })
}

// Surplus names the jobs beyond keptJobs: those that ended longest ago.
func Surplus(entries []Entry) (ids []string) {
	last := func(e Entry) time.Time {
		if e.Exit != nil {
			return e.Exit.EndedAt
		}
		return e.StartedAt
	}
	over := slices.DeleteFunc(slices.Clone(entries), func(e Entry) bool { return e.Running })
	Sort(over)
	slices.SortStableFunc(over, func(a, b Entry) int { return last(a).Compare(last(b)) })
	for _, e := range over[:max(0, len(over)-keptJobs)] {
		ids = append(ids, e.ID)
	}
	return ids
}
