package engine

import (
	"time"

	"github.com/sbx-provisioner/sbx/internal/model"
	"github.com/sbx-provisioner/sbx/internal/plan"
)

// EventType is what an Event reports.
type EventType string

// The types of event. A replacement is a delete and then a create, each with
// its own started and done.
const (
	EventStarted  EventType = "started"
	EventProgress EventType = "progress" // Message names the stage that has begun
	EventOutput   EventType = "output"   // Message is a line that a setup step wrote
	EventDone     EventType = "done"
	EventFailed   EventType = "failed"
	EventSkipped  EventType = "skipped" // Message says why
	EventNotice   EventType = "notice"  // Message is for the user; there may be no Address
)

// Event is one moment of an operation.
type Event struct {
	Type    EventType
	Time    time.Time
	Address model.Address
	Action  plan.Action
	ID      string
	Message string
	Elapsed time.Duration // for done and failed
}
