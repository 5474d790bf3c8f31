package machine

import (
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

type verb int

const (
	verbDial verb = iota
	verbFreeze
	verbThaw
	verbSave
)

// A command is sent from the host to a machine's first process.
type command struct {
	Verb   verb
	Port   int
	Memory bool
}

// success is the answer to a command that worked. Any other answer is an error's text.
const success = "ok"

// A channel carries commands one way, and answers, each with at most one file, the other.
type channel struct{ *net.UnixConn }

func newChannel() (near channel, far *os.File, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return near, nil, err
	}
	if near, err = openChannel(pair[0]); err != nil {
		return near, nil, errors.Join(err, unix.Close(pair[1]))
	}
	return near, os.NewFile(uintptr(pair[1]), "control"), nil
}

func openChannel(fd int) (channel, error) {
	file := os.NewFile(uintptr(fd), "control")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return channel{}, err
	}
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return channel{}, errors.Join(errors.New("the control channel is not a Unix socket"), conn.Close())
	}
	return channel{socket}, nil
}

// answer hands the file over, and closes it.
func (c channel) answer(file *os.File, failure error) error {
	text, rights := success, []byte(nil)
	if file != nil {
		defer file.Close()
	}
	if failure != nil {
		text = failure.Error()
	} else if file != nil {
		rights = unix.UnixRights(int(file.Fd()))
	}
	_, _, err := c.WriteMsgUnix([]byte(text), rights, nil)
	return err
}

func (c channel) awaitAnswer() (*os.File, error) {
	text, rights := make([]byte, 4096), make([]byte, unix.CmsgSpace(4))
	n, rightsLen, _, _, err := c.ReadMsgUnix(text, rights)
	switch {
	case err != nil:
		return nil, fmt.Errorf("the sandbox has ended: %w", err)
	case string(text[:n]) != success:
		return nil, errors.New(string(text[:n]))
	case rightsLen == 0:
		return nil, nil
	}
	messages, err := unix.ParseSocketControlMessage(rights[:rightsLen])
	if err != nil {
		return nil, err
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fds[0]), "answer"), nil
}
