package view

import (
	"github.com/sbx-provisioner/sbx/sdk"
	"github.com/sbx-provisioner/sbx/sdk/screen"
)

// JobScreen shows the output of a job's terminal on the user's.
type JobScreen struct {
	view     *View
	answers  bool
	splitter screen.Splitter
	modes    screen.Modes
	midLine  bool
}

// JobScreen leaves out queries unless the job gets their answers, which would otherwise be typed
// into the user's shell.
func (v *View) JobScreen(answers bool) *JobScreen { return &JobScreen{view: v, answers: answers} }

// Show writes a piece of the output.
func (s *JobScreen) Show(piece sdk.JobOutput) error {
	var shown []byte
	s.splitter.Split(piece.Data, func(token []byte) {
		if s.answers || !screen.Transient(token) {
			s.modes.See(token)
			shown, s.midLine = append(shown, token...), token[len(token)-1] != '\n'
		}
	})
	piece.Data = shown
	return s.view.JobOutput(piece)
}

// Restore undoes the modes that the job left on, and ends its last line.
func (s *JobScreen) Restore() {
	text := s.modes.Leave()
	if s.midLine {
		text = append(text, "\r\n"...)
	}
	_, _ = s.view.Out.Write(text) // the stream remembers a failure
}
