// Package agent is the far end of package remote: the program that each of its command
// lines runs. A process handles one [Request], and prints one [Reply].
package agent

import (
	"bytes"
	"encoding/base64"
	"encoding/gob"
	"fmt"
	"io"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

const (
	// ModeArg is the agent's first argument. The others are the root and an encoded request.
	ModeArg = "__remote"

	// Marker begins the line that holds a reply, which sets it apart from whatever a login
	// shell prints.
	Marker = "sbx-reply "

	// Answered follows the agent's [Marker], and the encoded reply follows that.
	Answered = "answered"
)

// The folders of a root.
const (
	SandboxesDir = "sandboxes"
	ProgramsDir  = "programs" // builds of the agent, and the drafts of those that are being sent
	ticketsDir   = "tickets"
	tunnelsDir   = "tunnels"
)

// Op is what a request asks for.
type Op string

// The operations.
const (
	OpInstall Op = "install" // move the agent's own file to Program
	OpReserve Op = "reserve" // issue the Ticket that OpCreate needs
	OpCreate  Op = "create"
	OpInspect Op = "inspect"
	OpList    Op = "list" // every owner's, if Owner is empty
	OpStop    Op = "stop"
	OpStart   Op = "start"
	OpUpdate  Op = "update"
	OpDestroy Op = "destroy"

	OpRelay Op = "relay" // after the reply, join the standard streams to the guest

	OpTunnel  Op = "tunnel" // leave a process that does OpBridge
	OpBridge  Op = "bridge" // hold a connection to the guest, for the three below
	OpSend    Op = "send"
	OpReceive Op = "receive"
	OpHangUp  Op = "hang-up"
)

// Request has the arguments of every operation.
type Request struct {
	Op        Op
	ID, Owner string

	Program  string
	Ticket   string
	Lifetime sdk.Lifetime
	ReadOnly bool // connect to a guest that only reads files

	Tunnel    string
	PublicKey []byte
	Offset    int64 // in the tunnel's stream: of Data, or of the first byte that is wanted
	Data      []byte
	Limit     int // of the reply's Data
}

// Reply has the results of every operation.
type Reply struct {
	Code    sdk.Code // empty for success
	Message string

	Ticket    string
	Sandboxes []Sandbox
	GuestPID  int // of the guest that a connection leads to

	Tunnel    string
	PublicKey []byte
	Offset    int64 // how much of the stream has arrived
	Data      []byte
	Closed    bool // nothing more will pass
}

// Sandbox is the state of one sandbox.
type Sandbox struct {
	ID, Owner, Workspace string
	GuestPID             int // zero unless it is running
	Running, Expired     bool
	CreatedAt, ExpiresAt time.Time
}

// Err returns the failure that the reply reports.
func (r Reply) Err() error {
	if r.Code == "" {
		return nil
	}
	return sdk.Errorf(r.Code, "%s", r.Message)
}

// Encode returns a word that needs no quoting. Gob keeps a tunnel's data as it is, and lets
// builds with other fields understand each other.
func Encode[Message Request | Reply](m Message) string {
	var encoded bytes.Buffer
	_ = gob.NewEncoder(&encoded).Encode(m) // these types always encode
	return base64.StdEncoding.EncodeToString(encoded.Bytes())
}

// Decode is the reverse of [Encode]. It fails on a word that was cut short.
func Decode[Message Request | Reply](word string) (m Message, err error) {
	encoded, err := base64.StdEncoding.DecodeString(word)
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(encoded)).Decode(&m)
	}
	return m, err
}

func answer(to io.Writer, reply Reply, failure error) error {
	if failure != nil {
		reply = Reply{Code: sdk.CodeOf(failure), Message: failure.Error()}
	}
	_, err := fmt.Fprintf(to, "\n%s%s %s\n", Marker, Answered, Encode(reply))
	return err
}
