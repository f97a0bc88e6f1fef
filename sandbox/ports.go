package sandbox

import (
	"context"
	"errors"
	"io"
	"net"
	"syscall"

	"github.com/sandform/sandform/schema"
)

// PortInUse reports whether something on this machine has the host's side of a port.
func PortInUse(ctx context.Context, port schema.Port) bool {
	host, _, protocol := port.Split()
	var listener io.Closer
	var err error
	if config := new(net.ListenConfig); protocol == "udp" {
		listener, err = config.ListenPacket(ctx, protocol, host.String())
	} else {
		listener, err = config.Listen(ctx, protocol, host.String())
	}
	if err == nil {
		listener.Close()
	}
	return errors.Is(err, syscall.EADDRINUSE)
}
