//go:build linux

package trap

import (
	"errors"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandform/sandform/sandbox/helper/relay"
)

// Link is a connection to a sandbox's first process. Another of its processes could be
// there instead, so all that is taken from it is a socket of the kind that was asked for.
type Link struct {
	connection *net.UnixConn
	asking     sync.Mutex
	answers    chan []int
	ended      chan struct{}
}

// NewLink takes over a connection.
func NewLink(connection *net.UnixConn) *Link {
	l := &Link{connection: connection, answers: make(chan []int, 1), ended: make(chan struct{})}
	go func() {
		defer close(l.ended)
		for control := make([]byte, unix.CmsgSpace(4)); ; {
			_, size, _, _, err := connection.ReadMsgUnix(make([]byte, 1), control)
			if err != nil {
				return
			}
			passed := relay.Descriptors(control[:size])
			select {
			case l.answers <- passed:
			default: // nobody asked
				closeAll(passed)
			}
		}
	}()
	return l
}

// Ended is closed once the sandbox has ended, or the link is closed.
func (l *Link) Ended() <-chan struct{} { return l.ended }

// Close drops the link.
func (l *Link) Close() {
	l.connection.Close()
	<-l.ended
	select {
	case unused := <-l.answers:
		closeAll(unused)
	default:
	}
}

func closeAll(descriptors []int) {
	for _, fd := range descriptors {
		unix.Close(fd)
	}
}

// ErrEnded means that the sandbox ended while it was being set up.
var ErrEnded = errors.New("the sandbox has ended")

// socket returns a new socket of the sandbox's namespace, which does not block.
func (l *Link) socket(want byte) (int, error) {
	l.asking.Lock()
	defer l.asking.Unlock()
	if _, err := l.connection.Write([]byte{want}); err != nil {
		return -1, ErrEnded
	}
	limit := time.NewTimer(10 * time.Second)
	defer limit.Stop()
	select {
	case passed := <-l.answers:
		if len(passed) == 1 && relay.IsKind(passed[0], want) && unix.SetNonblock(passed[0], true) == nil {
			return passed[0], nil
		}
		closeAll(passed)
		return -1, errors.New("the sandbox could not make a socket")
	case <-l.ended:
		return -1, ErrEnded
	case <-limit.C:
		return -1, errors.New("the sandbox's first process does not answer")
	}
}
