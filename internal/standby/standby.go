// Package standby hides the start of a built-in plugin behind sbx's own. Each
// takes milliseconds to initialise the executable's libraries, so a brief command
// starts a second process at once, and tells it later which plugin to be.
package standby

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sbx-provisioner/sbx/internal/standby/early"
)

// waiting is the process that stands by.
type waiting struct {
	process *os.Process
	orders  *os.File
}

var taken atomic.Bool

// take gives the process, if there is one, to its first caller.
func take() (w waiting, ok bool) {
	if early.Process.Pid == 0 || taken.Swap(true) {
		return w, false
	}
	w.process, _ = os.FindProcess(early.Process.Pid) // on Unix it cannot fail
	w.orders = os.NewFile(uintptr(early.Process.Orders), "orders")
	return w, true
}

// Start is [exec.Cmd.Start] for a plugin, which has a session of its own and
// pipes as its three streams. The first call takes the process that stands by if
// it is for this executable, and otherwise ends that.
func Start(cmd *exec.Cmd) error {
	if cmd.Path != early.Process.Path {
		go Dismiss()
		return cmd.Start()
	}
	w, ok := take()
	if !ok {
		return cmd.Start()
	}
	streams, err := order(w.orders, cmd)
	if err != nil {
		w.dismiss()
		return cmd.Start()
	}
	cmd.Process = w.process
	for _, file := range append(streams, w.orders) {
		_ = file.Close() // the process has its own now
	}
	return nil
}

// Dismiss ends the process that stands by, if nobody has taken it.
func Dismiss() {
	if w, ok := take(); ok {
		w.dismiss()
	}
}

func (w waiting) dismiss() {
	_ = w.process.Kill() // it may have died already
	_, _ = w.process.Wait()
	_ = w.orders.Close()
}

// order sends the streams, and then the folder, the number of arguments, those
// and the environment, with NUL between them.
func order(socket *os.File, cmd *exec.Cmd) (streams []*os.File, err error) {
	var descriptors []int
	for _, stream := range []any{cmd.Stdin, cmd.Stdout, cmd.Stderr} {
		file, ok := stream.(*os.File)
		if !ok {
			return nil, errors.New("a stream is not a file")
		}
		streams, descriptors = append(streams, file), append(descriptors, int(file.Fd()))
	}
	dir, err := filepath.Abs(cmd.Dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Sendmsg(int(socket.Fd()), []byte{0}, unix.UnixRights(descriptors...), nil, unix.MSG_NOSIGNAL); err != nil {
		return nil, err
	}
	_, err = socket.WriteString(strings.Join(slices.Concat([]string{dir, strconv.Itoa(len(cmd.Args))}, cmd.Args, cmd.Environ()), "\x00"))
	return streams, err
}

// AwaitIfRequested returns at once, unless this process stands by. Then it
// returns as though the process had been started by the command given to Start.
func AwaitIfRequested() {
	if len(os.Args) != 2 || os.Args[1] != early.Mode {
		return
	}
	if err := obey(os.NewFile(early.OrdersFD, "orders")); err != nil {
		fmt.Fprintln(os.Stderr, "sbx: standing by:", err)
		os.Exit(1)
	}
}

func obey(socket *os.File) error {
	defer socket.Close()
	if err := takeStreams(int(socket.Fd())); err != nil {
		return err
	}
	text, err := io.ReadAll(socket)
	if err != nil {
		return err
	}
	words := strings.Split(string(text), "\x00")
	if len(words) < 2 {
		return io.ErrUnexpectedEOF
	}
	count, err := strconv.Atoi(words[1])
	if err != nil || count > len(words[2:]) {
		return io.ErrUnexpectedEOF
	}
	os.Args = words[2 : 2+count]
	os.Clearenv()
	for _, variable := range words[2+count:] {
		name, value, _ := strings.Cut(variable, "=")
		_ = os.Setenv(name, value) // one with no name cannot be read either
	}
	return os.Chdir(words[0])
}

func takeStreams(socket int) error {
	const count, descriptorSize = 3, 4
	control := make([]byte, unix.CmsgSpace(count*descriptorSize))
	_, length, _, _, err := unix.Recvmsg(socket, make([]byte, 1), control, 0)
	if err != nil {
		return err
	}
	messages, err := unix.ParseSocketControlMessage(control[:length])
	if err != nil || len(messages) == 0 {
		return io.ErrUnexpectedEOF
	}
	descriptors, err := unix.ParseUnixRights(&messages[0])
	for stream, descriptor := range descriptors {
		err = errors.Join(err, unix.Dup2(descriptor, stream), unix.Close(descriptor))
	}
	return err
}
